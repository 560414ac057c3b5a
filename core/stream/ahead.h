/* Computes a stream ahead of its sequential readers, on the worker threads. */
#pragma once

#include "stream/stream.h"

/* The same bytes and failures as `inner`, which is read from several threads at once. Only
 * borrowing goes through the cache; a plain read costs no more than the bytes that it asks for. */
int tmt_ahead_open(struct tmt_stream *inner, struct tmt_stream **out, struct tmt_error *err);

/* The same for a stream of which only some ranges are computed. The others are borrowed from
 * `inner`, so the slices of one read may be of both kinds. Releasing the result waits until no
 * worker reads `inner`, which may therefore use memory that it does not own. */
typedef bool tmt_ahead_test(const struct tmt_stream *inner, uint64_t offset, size_t len);
int tmt_ahead_open_where(struct tmt_stream *inner, tmt_ahead_test *is_computed,
			 struct tmt_stream **out, struct tmt_error *err);

/* Whether borrowing from a stream has it computed ahead. */
bool tmt_stream_runs_ahead(const struct tmt_stream *stream);
