/* The ways in which a part's bytes can be stored. */
#pragma once

#include "stream/decoder.h"

struct tmt_encoding {
	const char *name; /* as user.tensor.encoding shows it */
	bool has_seek_table;
	const struct tmt_codec *codec; /* for data without one; NULL if that is an error */
};

extern const struct tmt_encoding tmt_encoding_raw, tmt_encoding_seekable_zstd, tmt_encoding_zstd,
	tmt_encoding_deflate, tmt_encoding_protobuf;

/* Stacks a stream of `size` decoded bytes on the stored ones. `parameter` is the codec's. */
int tmt_encoding_open(const struct tmt_encoding *encoding, uint64_t parameter,
		      struct tmt_stream *stored, uint64_t size, struct tmt_stream **out,
		      struct tmt_error *err);
