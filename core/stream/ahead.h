/* Computes a stream ahead of its sequential readers, on the worker threads. */
#pragma once

#include "stream/stream.h"

/* The same bytes and failures as `inner`, which is read from several threads at once. Only
 * borrowing goes through the cache; a plain read costs no more than the bytes that it asks for. */
int tmt_ahead_open(struct tmt_stream *inner, struct tmt_stream **out, struct tmt_error *err);
