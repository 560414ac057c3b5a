/* How a part's entry in a zTensor 2 manifest names its encoding, and the bases of a delta. */
#pragma once

#include "base/cbor_write.h"
#include "format/format.h"

#define TMT_ZT_DELTA_KEY "tensormount.delta"

/* Sets the encoding of a part whose place and size are set. `delta` is the value under
 * TMT_ZT_DELTA_KEY, or absent. An unknown encoding or a lost base is the part's fault. */
int tmt_zt_read_encoding(const struct tmt_format_input *input, struct tmt_span id,
			 struct tmt_span delta, struct tmt_part *part, struct tmt_error *err);

/* Adds nothing for a raw part. */
void tmt_zt_add_encoding(struct tmt_cbor_map *map, const struct tmt_part *part);
