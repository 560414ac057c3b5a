/* The end of a file that is being written: three slots for manifests, then a page that ends in
 * the footer. Data grows towards it, and it moves further out when it is in the way.
 *
 *     | as mounted | new blobs | free ... | slot | slot | slot | footer |
 *
 * One slot holds the current manifest, which the footer points to. One holds the durable
 * manifest, from the last sync, with a footer of its own right behind it. The third is free for
 * the next of either, so neither is ever overwritten, and a commit is one write of a footer within
 * a sector. The rest of the current manifest's slot takes records. tensormount-store(5) explains
 * why that survives a crash.
 *
 * Not thread-safe. When a call fails the file is as it was, or else `is_broken` is set; it is also
 * set if a sync has failed. No call writes to a file that another program has changed. */
#pragma once

#include "format/zt/zt.h"
#include "source/monitor.h"

/* The bytes of a manifest, counted by references. */
struct tmt_encoded_manifest {
	struct tmt_buffer bytes;
	struct tmt_buffer records; /* those that follow it in the file */
	bool takes_records;
	uint64_t checksum; /* of the last record, or else of the journal */
	unsigned references;
};

struct tmt_encoded_manifest *tmt_encoded_manifest_ref(struct tmt_encoded_manifest *encoded);
void tmt_encoded_manifest_unref(struct tmt_encoded_manifest *encoded); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_encoded_manifest_unref, struct tmt_encoded_manifest)
#define TMT_AUTO_ENCODED_MANIFEST TMT_CLEANUP(tmt_encoded_manifest_unref_at)

struct tmt_slots {
	int fd;
	struct tmt_monitor *monitor;
	const struct tmt_zt_version *version;
	uint64_t file_size;
	bool is_broken;

	/* Set these before the first move, which writes them. `durable` stays NULL for as long as
	 * the durable state is that of the file as mounted, whose own footer is never touched. */
	struct tmt_encoded_manifest *current, *durable;
	uint64_t start; /* of the first slot; before the first move, of the file's unused end */

	uint64_t slot_size; /* 0 before the first move */
	int current_slot, durable_slot;
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	uint64_t current_offset; /* of the manifest that the footer points to */
};

/* Whether a slot holds a manifest of `len` bytes, and records in proportion to it. */
bool tmt_slots_fits(const struct tmt_slots *slots, uint64_t len);

/* Moves to `start` or beyond, with slots for manifests of `len` bytes and more. */
int tmt_slots_move(struct tmt_slots *slots, uint64_t start, uint64_t len, struct tmt_error *err);

/* Makes `encoded`, which must fit, the file's state. */
int tmt_slots_publish(struct tmt_slots *slots, struct tmt_encoded_manifest *encoded,
		      struct tmt_error *err);

/* How many more bytes of records the current manifest takes. */
uint64_t tmt_slots_record_room(const struct tmt_slots *slots);

/* Adds a record, which must fit, to the file's state. */
int tmt_slots_add_record(struct tmt_slots *slots, struct tmt_span record, uint64_t checksum,
			 struct tmt_error *err);

/* Makes `encoded`, less its records, the durable state. It must have been published, and its blobs
 * synced. */
int tmt_slots_set_durable(struct tmt_slots *slots, struct tmt_encoded_manifest *encoded,
			  struct tmt_error *err);

/* Ends the file with `manifest` at `offset`, below the slots, and cuts those off. */
int tmt_slots_finish(struct tmt_slots *slots, struct tmt_span manifest, uint64_t offset,
		     struct tmt_error *err);

/* Cuts the file to `size`, where a footer must end, and syncs it. */
int tmt_slots_cut(struct tmt_slots *slots, uint64_t size, struct tmt_error *err);
