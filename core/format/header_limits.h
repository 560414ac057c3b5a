/* Counts the entries of a long header without loading it, so that one with more tensors than the
 * limit is refused, with -EFBIG, at little cost. Whether the header is valid is left to its parser.
 * Both take a range within the input, and do nothing if it is too short to hold so many. */
#pragma once

#include "format/format.h"

/* The members of each JSON object, but for safetensors' "__metadata__". */
int tmt_header_limits_check_json(const struct tmt_format_input *input, uint64_t offset,
				 uint64_t len, struct tmt_error *err);

/* The tensors in a manifest of any zTensor version. */
int tmt_header_limits_check_cbor(const struct tmt_format_input *input, uint64_t offset,
				 uint64_t len, struct tmt_error *err);
