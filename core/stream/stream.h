/* A stream is a tensor's decoded bytes, readable at any offset by any number of threads.
 * Streams stack: each but the lowest reads from others, its inputs, and keeps them alive. */
#pragma once

#include "base/digest.h"
#include "source/source.h"
#include "stream/runtime.h"

struct tmt_stream;

/* Bytes that a stream lends without copying them: in a local file, or in a cached block. The slice
 * holds on to either, so it may outlive the stream. */
struct tmt_slice {
	size_t len;
	/* In source->fd. After taking the bytes from there, call tmt_source_check(). */
	struct tmt_source *source;
	uint64_t source_offset;
	/* Or, if `source` is NULL, in a block of the cache. */
	const void *bytes;
	struct tmt_block *block;
	bool spends_block; /* releasing the slice marks the block as spent; see cache.h */
};

/* A range of a source. */
struct tmt_source_range {
	struct tmt_source *source; /* borrowed */
	uint64_t offset, size;
};

struct tmt_stream_ops {
	int (*read)(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err);
	/* Optional. */
	int (*borrow)(struct tmt_stream *stream, size_t len, uint64_t offset, struct tmt_slice *out,
		      struct tmt_error *err);
	/* Optional. */
	bool (*locate)(struct tmt_stream *stream, struct tmt_source_range *out);
	/* Optional. Releases what the stream holds, other than its inputs and its own memory. */
	void (*release)(struct tmt_stream *stream);
};

enum { TMT_STREAM_INPUTS = 3 };

struct tmt_stream {
	const struct tmt_stream_ops *ops;
	struct tmt_runtime *runtime;
	uint64_t size;
	atomic_uint references;
	struct tmt_stream *inputs[TMT_STREAM_INPUTS];
};

/* For implementations: starts a stream with one reference, at the start of zeroed memory from the
 * heap. The last tmt_stream_unref() frees that memory. */
void tmt_stream_init(struct tmt_stream *stream, const struct tmt_stream_ops *ops,
		     struct tmt_runtime *runtime, uint64_t size);

/* For implementations: keeps `input`, which may be NULL, as long as `stream`, and returns it. */
struct tmt_stream *tmt_stream_add_input(struct tmt_stream *stream, struct tmt_stream *input);

struct tmt_stream *tmt_stream_ref(struct tmt_stream *stream);
void tmt_stream_unref(struct tmt_stream *stream); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_stream_unref, struct tmt_stream)
#define TMT_AUTOSTREAM TMT_CLEANUP(tmt_stream_unref_at)

/* Reads exactly `len` bytes, which must lie within the stream. -EBADMSG for damaged data. */
int tmt_stream_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err);

/* Lends the first bytes of a non-empty range, at least one, until tmt_slice_release().
 * -ENOTSUP if the stream can only be read. */
int tmt_stream_borrow(struct tmt_stream *stream, size_t len, uint64_t offset, struct tmt_slice *out,
		      struct tmt_error *err);
void tmt_slice_release(struct tmt_slice *slice);

/* Whether the stream is just a range of a source, with no check left to pass. Reads nothing. */
bool tmt_stream_locate(struct tmt_stream *stream, struct tmt_source_range *out);

/* Passes the first `len` bytes to `visit` in order, in pieces that are multiples of 16 bytes but
 * for the last. Stops at its first failure. */
typedef int tmt_stream_visitor(void *context, const void *bytes, size_t len, uint64_t offset,
			       struct tmt_error *err);
int tmt_stream_scan(struct tmt_stream *stream, uint64_t len, tmt_stream_visitor *visit,
		    void *context, struct tmt_error *err);

/* Like a scan of the whole stream by a visitor that writes it to the start of `fd`, except that
 * ranges of local files are copied there by the kernel. For those, the visitor gets a length with
 * NULL for the bytes. Pieces may have any length. */
int tmt_stream_copy(struct tmt_stream *stream, int fd, tmt_stream_visitor *visit, void *context,
		    struct tmt_error *err);

/* Progress reporting. Bytes that the calling thread scans are added to `*done`, up to `left` in
 * all. Setting another meter, or NULL, adds whatever is still left of the previous one. */
struct tmt_scan_meter {
	_Atomic uint64_t *done;
	uint64_t left;
};
void tmt_stream_meter_scans(struct tmt_scan_meter *from_now_on);
void tmt_stream_count_scanned(size_t len); /* for a pass that tmt_stream_scan() does not make */

int tmt_stream_add_to_digest(struct tmt_stream *stream, struct tmt_digest *digest,
			     struct tmt_error *err);

/* A range of a source. Its reads fail once the source has changed. */
int tmt_range_open(struct tmt_runtime *runtime, struct tmt_source *source, uint64_t offset,
		   uint64_t size, struct tmt_stream **out, struct tmt_error *err);

/* A range of another stream. */
int tmt_window_open(struct tmt_stream *inner, uint64_t start, uint64_t size,
		    struct tmt_stream **out, struct tmt_error *err);

/* A byte swap, a change of sign, or both, for each word of a stream. */
struct tmt_word_change {
	uint8_t width;
	bool reverses;	 /* the order of the word's bytes */
	bool negates[2]; /* then flips the top bit of the even words, and of the odd ones */
};

static inline bool tmt_changes_words(struct tmt_word_change change)
{
	return change.reverses || change.negates[0] || change.negates[1];
}

/* `inner` with its words changed. Its size is a multiple of their width. */
int tmt_swap_open(struct tmt_stream *inner, struct tmt_word_change change, struct tmt_stream **out,
		  struct tmt_error *err);

/* Writes a stream into a temporary file that the caller has opened, from `offset` on. */
int tmt_stream_write_temporary(struct tmt_stream *stream, int fd, uint64_t offset,
			       struct tmt_error *err);

/* Copies a stream into a new temporary file, and gives a stream of that. */
int tmt_stream_spill(struct tmt_stream *stream, struct tmt_stream **out, struct tmt_error *err);
