/* Decodes data that can only be read from front to back, in any number of frames. Not thread-safe.
 *
 * All of a codec's state lives in one mapping that we own, so a copy of that memory is a checkpoint
 * from which decoding can be resumed. */
#pragma once

#include "stream/stream.h"

struct tmt_decoder;

/* One call's input and output. The codec advances both. */
struct tmt_codec_io {
	struct tmt_span input; /* at least TMT_CODEC_LOOKAHEAD bytes, or all that are left */
	bool is_last_input;
	char *output;
	size_t room;
};

enum { TMT_CODEC_LOOKAHEAD = 32 };

struct tmt_codec {
	const char *name;
	/* Calls tmt_decoder_claim(), and readies the state for the frame at `input`. */
	int (*start_frame)(struct tmt_decoder *decoder, struct tmt_span input,
			   struct tmt_error *err);
	/* Returns 1 at the end of the frame, else 0. */
	int (*step)(struct tmt_decoder *decoder, struct tmt_codec_io *io, struct tmt_error *err);
};

extern const struct tmt_codec tmt_codec_zstd, tmt_codec_gzip, tmt_codec_deflate;

/* The numbers of one repeated field of a protobuf message, each cut to so many bytes. */
extern const struct tmt_codec tmt_codec_protobuf;
#define TMT_PROTOBUF_PARAMETER(field, wire_type, width)                                            \
	((uint64_t)(field) << 16 | (uint64_t)(wire_type) << 8 | (width))

/* How far decoding has come. A checkpoint is this and a copy of the state. */
struct tmt_decoder_position {
	uint64_t consumed, produced;
	bool in_frame;
};

/* Set the first three, and zero the rest. */
struct tmt_decoder {
	struct tmt_stream *stored; /* borrowed */
	const struct tmt_codec *codec;
	uint64_t parameter;

	struct tmt_decoder_position at;
	bool saw_checksum; /* a frame has one, which is checked only at its end */

	/* Mapped when a frame needs it. Checkpoints are invalid once `state_size` has changed. */
	void *state;
	size_t state_size;

	size_t charged; /* the memory that it holds, which counts against the cache's bound */
	char *input;
	uint64_t input_start;
	size_t input_len;
};

void tmt_decoder_free(struct tmt_decoder *decoder);

/* For codecs: makes `state` at least `size` bytes large. */
int tmt_decoder_claim(struct tmt_decoder *decoder, size_t size, struct tmt_error *err);

/* Decodes up to `len` bytes; fewer only at the end of the data. After a failure, rewind. */
int tmt_decoder_read(struct tmt_decoder *decoder, void *out, size_t len, size_t *got,
		     struct tmt_error *err);

/* Goes back to the start, and gives up the state's memory until it is next used. */
void tmt_decoder_rewind(struct tmt_decoder *decoder);

/* Continues from `position`, once the caller has put back the state that went with it. */
void tmt_decoder_resume(struct tmt_decoder *decoder, struct tmt_decoder_position position);

/* The decoded size, found by decoding everything with a copy of `unused`, a new decoder. */
int tmt_decoder_measure(struct tmt_decoder unused, uint64_t *size, struct tmt_error *err);

/* Random access to what a new `decoder` gives. If the first frame has a checksum, everything is
 * decoded once before this returns: it can be checked only at the frame's end. */
int tmt_unseekable_open(struct tmt_decoder decoder, uint64_t size, struct tmt_stream **out,
			struct tmt_error *err);

/* The same for data of unknown size, which is always decoded once. */
int tmt_unseekable_open_unsized(struct tmt_decoder decoder, struct tmt_stream **out,
				struct tmt_error *err);
