/* The bytes of a file from its first write until they are committed. Not thread-safe, except that
 * reads may run beside each other. After a failure a draft can only be freed.
 *
 * A small draft waits in memory and is placed exactly. One that grows from front to back goes
 * straight to where it will stay, compressed on the way if that is on. Any other write makes it
 * a plain range of the container, which is compressed when it is sealed.
 *
 * The draft of a log stays raw, and grows into room that its commits reserve for later mounts too.
 * So does that of a tensor which is appended to in a later mount than the one that wrote it.
 */
#pragma once

#include "base/timer.h"
#include "store/store.h"

/* What all the files being written to one container share. */
struct tmt_editor {
	struct tmt_store *store;
	struct tmt_runtime *runtime;
	bool compress;
	int compress_level;
	bool planes;
	bool base_is_remote;	 /* copying from an overlay's base waits for a server */
	atomic_uint fill_pauses; /* while above 0, every commit has a digest */

	struct tmt_timer row_timer; /* armed when a log has rows to commit; the tree runs it */

	/* These keep memory bounded however many files are open. */
	_Atomic uint64_t buffered_bytes;
	atomic_uint streaming_compressors;
	pthread_mutex_t late_compression; /* held while compressing what is complete already */
};

struct tmt_draft;

/* An empty draft. */
int tmt_draft_new(struct tmt_editor *editor, struct tmt_draft **out, struct tmt_error *err);

/* A draft of the first `len` bytes of a committed part, which `stream` reads. With `grow_to` above
 * zero it is about to be appended to, up to that size: it then uses the part where it lies if it
 * can, and stays raw until tmt_draft_seal() is told otherwise. `row_size` is as below. A raw part
 * of the same file is copied by the kernel, and so shares its blocks where the filesystem can. */
int tmt_draft_from(struct tmt_editor *editor, const struct tmt_part *part,
		   struct tmt_stream *stream, uint64_t len, uint64_t grow_to, uint64_t row_size,
		   struct tmt_draft **out, struct tmt_error *err);

/* Gives back all the room that was not committed. Takes NULL too. */
void tmt_draft_free(struct tmt_draft *draft);

uint64_t tmt_draft_size(const struct tmt_draft *draft);

/* The range must lie within the draft. */
int tmt_draft_read(struct tmt_draft *draft, void *out, size_t len, uint64_t offset,
		   struct tmt_error *err);
int tmt_draft_write(struct tmt_draft *draft, struct tmt_span bytes, uint64_t offset,
		    struct tmt_error *err);

/* Whether a write at `offset` would meet committed bytes, and so copy them all. */
bool tmt_draft_is_committed_at(const struct tmt_draft *draft, uint64_t offset);

/* A write that changes only bytes that were never written. After TMT_SEAL_UNFINISHED it is made in
 * place, even among committed bytes. */
int tmt_draft_fill(struct tmt_draft *draft, struct tmt_span bytes, uint64_t offset,
		   struct tmt_error *err);

/* Call it once the committed bytes have got a digest in some other way than by sealing. */
void tmt_draft_end_fill(struct tmt_draft *draft);

int tmt_draft_resize(struct tmt_draft *draft, uint64_t size, struct tmt_error *err);

/* Says how large it will probably be, so that other writers leave it room. */
void tmt_draft_expect(struct tmt_draft *draft, uint64_t size);

/* Makes it the draft of a log with rows of this size, or with 0 an ordinary one. */
void tmt_draft_set_row_size(struct tmt_draft *draft, uint64_t row_size);

/* Claims disk space for all of it, unless it will be compressed. */
int tmt_draft_allocate(struct tmt_draft *draft, struct tmt_error *err);

enum tmt_seal_kind {
	TMT_SEAL_UNFINISHED, /* it stays raw and gets no digest, so that it can be filled */
	TMT_SEAL_ORDINARY,
	TMT_SEAL_FINAL, /* a draft that has been growing is compressed too */
};

/* Whether TMT_SEAL_FINAL might compress it. */
bool tmt_draft_may_compress(const struct tmt_draft *draft);

/* Puts all its bytes in the container, and sets the size, place, encoding and digest of `part`.
 * The digest's text lasts as long as the draft. */
int tmt_draft_seal(struct tmt_draft *draft, enum tmt_seal_kind kind, struct tmt_part *part,
		   struct tmt_error *err);

/* The same for the first `len` bytes of a log, which must include all that is committed. The rest
 * stays in the draft. */
int tmt_draft_seal_start(struct tmt_draft *draft, uint64_t len, struct tmt_part *part,
			 struct tmt_error *err);

/* Call it once the sealed part is committed. Returns whether the draft should be kept for further
 * appends or fills; if not, it can only be freed. */
bool tmt_draft_committed(struct tmt_draft *draft, const struct tmt_part *part);

/* For a kept draft that nobody has open: gives back spare room that it has not yet needed. */
void tmt_draft_rest(struct tmt_draft *draft);
