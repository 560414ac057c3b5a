/* Random access to data that has no seek table, such as deflate or one large zstd frame. */
#pragma once

#include "stream/codec/decoder.h"

/* `decoder` is a new one that says what to decode and how. If the first frame has a checksum,
 * everything is decoded once before this returns: it can be checked only at the frame's end. */
int tmt_unseekable_open(struct tmt_decoder decoder, uint64_t size, struct tmt_stream **out,
			struct tmt_error *err);

/* The same for data of unknown size, which is always decoded once. */
int tmt_unseekable_open_unsized(struct tmt_decoder decoder, struct tmt_stream **out,
				struct tmt_error *err);
