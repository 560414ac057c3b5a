/* A stream as a source, so that a format can read a file that lies within another. */
#pragma once

#include "stream/stream.h"

/* Has the time, audience and remoteness of `within`, whose changes it notices, and a copy of
 * `name`. Its siblings are those of `name` in `directory`, or for NULL none. Release it before the
 * runtime. */
int tmt_stream_as_source(struct tmt_stream *stream, struct tmt_source *within, const char *name,
			 struct tmt_source *directory, struct tmt_source **out,
			 struct tmt_error *err);
