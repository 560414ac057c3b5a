/* Checks of stored chunks against the digests and CRCs that their containers record.
 *
 * All checks of one chunk share a running hash and its verdict, passed or failed, which the runtime
 * remembers. Any thread may advance the hash, so none has to wait for a job that is still queued.
 * All calls are thread-safe. */
#pragma once

#include "stream/stream.h"

/* A range of a source that one checksum covers. */
struct tmt_chunk {
	struct tmt_source *source;
	uint64_t offset, stored_size;
	uint64_t size; /* decoded */
	/* The decoded bytes, if the checksum is of those and they differ from the stored ones. */
	struct tmt_stream *decoded;
	enum tmt_digest_kind kind;
	struct tmt_span digest;
	struct tmt_span shard; /* its name, if it is a whole shard; must last while it is read */
};

/* A handle on the check of a chunk. It must not be moved in memory while it is open. */
struct tmt_check {
	struct tmt_runtime *runtime;
	struct tmt_chunk chunk;
	struct tmt_check_state *state;
	char digest[TMT_DIGEST_TEXT_MAX];
};

void tmt_verdicts_free(struct tmt_table *verdicts);

/* Forgets the verdict on each chunk that has no open check and that `is_needed` rejects. */
typedef bool tmt_chunk_filter(void *context, uint64_t source_id, uint64_t offset,
			      uint64_t stored_size);
void tmt_verdicts_forget(struct tmt_runtime *runtime, tmt_chunk_filter *is_needed, void *context);

/* Copies the chunk, and takes references to its source and stream. Reads nothing. */
int tmt_check_open(struct tmt_check *check, struct tmt_runtime *runtime,
		   const struct tmt_chunk *chunk, struct tmt_error *err);
void tmt_check_close(struct tmt_check *check);

/* 1 if the chunk has passed, -EBADMSG if it has failed, and 0 while that is not known. */
int tmt_check_verdict(const struct tmt_check *check, struct tmt_error *err);

/* Hashes all that is left, and returns 0 if the chunk passes or -EBADMSG if it fails. Any other
 * error, such as a failed read, leaves the verdict open. */
int tmt_check_finish(struct tmt_check *check, struct tmt_error *err);

/* Opens, finishes and closes a check. */
int tmt_chunk_check(struct tmt_runtime *runtime, const struct tmt_chunk *chunk,
		    struct tmt_error *err);

/* How many bytes have been hashed. */
uint64_t tmt_check_position(const struct tmt_check *check);

/* Reads and hashes one more piece before `end`. False if there is none, or on any failure. */
bool tmt_check_step(struct tmt_check *check, uint64_t end);

/* Hashes bytes of the chunk that a reader has at hand, if the hash is at or just behind them. */
void tmt_check_offer(struct tmt_check *check, struct tmt_span bytes, uint64_t offset);

/* Passes a chunk whose digest the caller has checked by itself. */
void tmt_check_pass(struct tmt_check *check);

/* Fails the chunk because it does not decode, with that explanation. */
void tmt_check_fail(struct tmt_check *check, const struct tmt_error *why);

/* Marks a non-empty range of the decoded bytes as read. Ranges are rounded outwards,
 * to 64 KiB or in a chunk of over 64 GiB to more. */
void tmt_check_mark_read(struct tmt_check *check, uint64_t offset, uint64_t len);

/* The first byte of [from, to) that has not been marked as read, or `to`. */
uint64_t tmt_check_first_unread(const struct tmt_check *check, uint64_t from, uint64_t to);
