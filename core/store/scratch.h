/* The end of a file that is being written: three slots for manifests, then a page that ends in
 * the footer. Data grows towards it, and it moves further out when it is in the way.
 *
 *     | as mounted | new blobs | free ... | slot | slot | slot | footer |
 *
 * One slot holds the current manifest, which the footer points to. One holds the durable
 * manifest, from the last sync, with a footer of its own right behind it. The third is free for
 * the next of either, so neither is ever overwritten, and a commit is one write of a footer within
 * a sector. tensormount-store(5) explains why that survives a crash.
 *
 * Not thread-safe. When a call fails the file is as it was, or else `is_broken` is set; it is also
 * set if a sync has failed. No call writes to a file that another program has changed. */
#pragma once

#include "format/zt.h"
#include "source/monitor.h"

/* A rendered manifest. */
struct tmt_image {
	struct tmt_buffer bytes;
	unsigned references;
};

struct tmt_image *tmt_image_ref(struct tmt_image *image);
void tmt_image_unref(struct tmt_image *image); /* takes NULL too */

static inline void tmt_image_unref_at(struct tmt_image **image)
{
	tmt_image_unref(*image);
}
#define TMT_AUTOIMAGE TMT_CLEANUP(tmt_image_unref_at)

struct tmt_scratch {
	int fd;
	struct tmt_monitor *monitor;
	const struct tmt_zt_version *version;
	uint64_t file_size;
	bool is_broken;

	/* Set these before the first move, which writes them. `durable` stays NULL for as long as
	 * the durable state is that of the file as mounted, whose own footer is never touched. */
	struct tmt_image *current, *durable;
	/* Where the scratch starts. Before the first move: where bytes that it may drop start. */
	uint64_t start;

	uint64_t slot_size; /* 0 before the first move */
	int current_slot, durable_slot;
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	uint64_t current_offset; /* of the manifest that the footer points to */
};

void tmt_scratch_free(struct tmt_scratch *scratch);

/* Whether a slot holds a manifest of `len` bytes. */
bool tmt_scratch_fits(const struct tmt_scratch *scratch, uint64_t len);

/* Moves to `start` or beyond, with slots for manifests of `len` bytes and more. */
int tmt_scratch_move(struct tmt_scratch *scratch, uint64_t start, uint64_t len,
		     struct tmt_error *err);

/* Makes `image`, which must fit, the file's state. */
int tmt_scratch_publish(struct tmt_scratch *scratch, struct tmt_image *image,
			struct tmt_error *err);

/* Makes `image` the durable state. It must have been published, and its blobs synced. */
int tmt_scratch_keep(struct tmt_scratch *scratch, struct tmt_image *image, struct tmt_error *err);

/* Ends the file with `manifest` at `offset`, below the scratch, and cuts the scratch off. */
int tmt_scratch_finish(struct tmt_scratch *scratch, struct tmt_span manifest, uint64_t offset,
		       struct tmt_error *err);

/* Cuts the file to `size`, where a footer must end, and syncs it. */
int tmt_scratch_cut(struct tmt_scratch *scratch, uint64_t size, struct tmt_error *err);
