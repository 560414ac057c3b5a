/* The ways in which a part's bytes can be stored. */
#pragma once

#include "stream/codec/decoder.h"
#include "stream/codec/seekable.h"

struct tmt_encoding {
	const char *name;		 /* as user.tensor.encoding shows it */
	tmt_frame_decoder *decode_frame; /* for data with a seek table; NULL if it never has one */
	tmt_frame_decoder *decode_unchecked; /* the same, for when checksums are ignored */
	const struct tmt_codec *codec;	     /* for data without one; NULL if that is an error */
	const char *id;			     /* in a zTensor 2 manifest; NULL if it has none */
};

extern const struct tmt_encoding tmt_encoding_raw, tmt_encoding_seekable_zstd, tmt_encoding_zstd,
	tmt_encoding_planes, tmt_encoding_deflate, tmt_encoding_protobuf;

/* This one needs its base, so tmt_seekable_open_on() opens it. */
extern const struct tmt_encoding tmt_encoding_delta;

/* NULL for an unknown one. */
const struct tmt_encoding *tmt_encoding_of_id(struct tmt_span id);

/* Stacks a stream of `size` decoded bytes on the stored ones. `parameter` is the codec's. */
int tmt_encoding_open(const struct tmt_encoding *encoding, uint64_t parameter,
		      struct tmt_stream *stored, uint64_t size, struct tmt_stream **out,
		      struct tmt_error *err);
