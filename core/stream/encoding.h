/* The ways in which a part's bytes can be stored. */
#pragma once

#include "stream/stream.h"

struct tmt_encoding {
	const char *name; /* as user.tensor.encoding shows it */
	/* Stacks a stream of `size` decoded bytes on the stored ones. */
	int (*open)(struct tmt_stream *stored, uint64_t size, struct tmt_stream **out,
		    struct tmt_error *err);
};

extern const struct tmt_encoding tmt_encoding_raw;
extern const struct tmt_encoding tmt_encoding_seekable_zstd; /* must have a seek table */
extern const struct tmt_encoding tmt_encoding_zstd;	     /* may have one */
