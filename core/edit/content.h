/* The bytes of one open file: a committed part, and the draft that is replacing it or the patch
 * that is changing it, if any. All who have the file open share one content, so each sees the
 * others' writes at once.
 *
 * A file that was sized first may be committed again and again while its gaps (edit/gaps.h) are
 * being written. After the first commit of some data it is being filled: it is committed without a
 * digest, and its gaps are written in place. */
#pragma once

#include "edit/draft.h"
#include "edit/reading.h"

struct tmt_content;

/* One open of the file for writing. Start it zeroed. Guarded by the content's lock. */
struct tmt_writer {
	struct tmt_writer *next;
	/* Since the last commit. A change that is not a write is a bare truncation. */
	bool has_changed, has_written;
	/* Once changes of this writer's have been thrown away, the reason, as a negative errno. */
	int failure;
	bool knows_failure;	 /* a call of its own has returned it */
	bool is_mapped;		 /* its writes may be whole pages of a mapping */
	_Atomic uint64_t thread; /* that wrote last; needs no lock */
};

enum tmt_commit_trigger { TMT_AT_CLOSE, TMT_AT_SYNC, TMT_AT_RELEASE };

/* A bare truncation is not committed by a close, because shells and dd close a duplicate of the
 * descriptor before they write: the old bytes would be gone before the new ones had come. */
static inline bool tmt_writer_commits_at(const struct tmt_writer *writer,
					 enum tmt_commit_trigger trigger)
{
	return !writer->failure && (trigger == TMT_AT_SYNC || writer->has_written ||
				    (trigger == TMT_AT_RELEASE && writer->has_changed));
}

/* What a close, sync or release returns if it commits nothing. Nobody hears from a release. */
static inline int tmt_writer_result(const struct tmt_writer *writer,
				    enum tmt_commit_trigger trigger)
{
	return trigger == TMT_AT_RELEASE ? 0 : writer->failure;
}

struct tmt_content_setup {
	struct tmt_runtime *runtime;
	struct tmt_editor *editor;     /* NULL if it is read-only */
	const struct tmt_tensor *file; /* its only part is the content; copied */
	/* If set, this tensor is verified before a byte is served, and `*verified` then set. */
	const struct tmt_tensor *to_verify;
	atomic_bool *verified;
	/* Starts empty, and belongs to the file's contents, one after another. */
	struct tmt_buffer *gaps;
	/* If set, changes may be committed as patches, whose parts are kept in this arena. The
	 * store's lock guards it. */
	struct tmt_arena *patch_arena;
};

/* NULL without memory. */
struct tmt_content *tmt_content_new(const struct tmt_content_setup *setup);

/* Throws away what is not committed. Takes NULL too. */
void tmt_content_free(struct tmt_content *content);

/* These are thread-safe, and called without the lock. */
uint64_t tmt_content_size(const struct tmt_content *content);
int tmt_content_read(struct tmt_content *content, size_t len, uint64_t offset,
		     struct tmt_read_result *out, struct tmt_error *err);

/* If the first `len` committed bytes are on a server, copies them for a change that keeps them
 * and cannot be a patch. Call it as a writer, before taking the lock, so that nobody waits for the
 * lock behind a download. It can be interrupted, and a failure changes nothing. */
int tmt_content_fetch(struct tmt_content *content, uint64_t len, struct tmt_error *err);

/* Whether freeing it would lose the means to append cheaply, and to compress it in the end. */
bool tmt_content_is_growing(const struct tmt_content *content);

/* Whether tmt_content_seal_rows() has anything to seal. Without the lock, that is only a hint. */
bool tmt_content_has_pending_rows(const struct tmt_content *content);

struct tmt_content *tmt_content_lock(struct tmt_content *content);
void tmt_content_unlock_at(struct tmt_content **content);

/* Holds the content's lock until the end of the enclosing block. All of the rest need it. */
#define TMT_CONTENT_LOCKED(content)                                                                \
	TMT_CLEANUP(tmt_content_unlock_at)                                                         \
	__attribute__((unused)) struct tmt_content *locked_ = tmt_content_lock(content)

void tmt_content_add_writer(struct tmt_content *content, struct tmt_writer *writer);
void tmt_content_remove_writer(struct tmt_content *content, struct tmt_writer *writer);

bool tmt_content_is_dirty(const struct tmt_content *content);
bool tmt_content_has_writes(const struct tmt_content *content); /* not just a truncation */

/* Makes it a log with rows of this size, or with 0 an ordinary file. A write that completes a row
 * of a log arms the editor's `row_timer`, unless committed bytes have been overwritten or a gap has
 * been left since the last commit: such a file is not known to be whole until it is closed. */
void tmt_content_set_row_size(struct tmt_content *content, uint64_t row_size);

/* Whether it is a log whose rows are committed in that way, and whose last row is incomplete. */
bool tmt_content_ends_within_row(const struct tmt_content *content);

/* When one of these fails, or a commit does, the content goes back to what was last committed,
 * and each writer that loses a change fails from then on. -EFBIG for an absurd size, and
 * -EINTR, change nothing. */
int tmt_content_write(struct tmt_content *content, struct tmt_writer *writer, struct tmt_span bytes,
		      uint64_t offset, struct tmt_error *err);
int tmt_content_resize(struct tmt_content *content, struct tmt_writer *writer, uint64_t size,
		       struct tmt_error *err);

/* Replaces all of the file by the committed bytes of another, without copying them. That file has
 * had tmt_content_share(). As after a write, the change waits for a commit. */
int tmt_content_copy(struct tmt_content *content, struct tmt_writer *writer,
		     const struct tmt_part *part, struct tmt_error *err);

/* Extends the file to at least `size`, and claims disk space for it. */
int tmt_content_allocate(struct tmt_content *content, struct tmt_writer *writer, uint64_t size,
			 struct tmt_error *err);

/* A hint of the size that the file will have. */
void tmt_content_expect(struct tmt_content *content, uint64_t size);

/* Makes a new file dirty, so that it is committed even if it stays empty. */
int tmt_content_create(struct tmt_content *content, struct tmt_writer *writer,
		       struct tmt_error *err);

/* Whether there is anything to seal. With `final`, a draft that has been growing counts too, since
 * it is still to be compressed. So do patches on bytes of this mount, which are then applied, since
 * what they replace is in no state. */
bool tmt_content_needs_commit(const struct tmt_content *content, bool final);

/* The first step of a commit: puts all of the draft in the container, and describes it as a part
 * without name or type. Follow it with tmt_content_accept(), or after any failure with
 * tmt_content_discard(). */
int tmt_content_seal(struct tmt_content *content, bool final, struct tmt_part *out,
		     struct tmt_error *err);

/* The same for the whole rows of a log. A row that is incomplete stays pending. */
int tmt_content_seal_rows(struct tmt_content *content, struct tmt_part *out, struct tmt_error *err);

/* The second step, once a transaction has given a tensor the sealed part. */
void tmt_content_accept(struct tmt_content *content);

/* If the committed bytes are being filled, ends that: has `commit` store their part with a digest.
 * Pending changes stay pending, and a failure changes nothing. */
int tmt_content_end_fill(struct tmt_content *content,
			 int (*commit)(void *context, const struct tmt_part *, struct tmt_error *),
			 void *context, struct tmt_error *err);

/* Whether they are being filled, though no writer is left. */
bool tmt_content_fill_is_over(const struct tmt_content *content);

/* Goes back to what was last committed, as after a failure with this negative errno. */
void tmt_content_discard(struct tmt_content *content, int failure);

/* Call it, while it is neither dirty nor being filled, before a second tensor refers to the
 * committed bytes. */
void tmt_content_share(struct tmt_content *content);
