/* What the readers of formats share: limits, loading a header, and common failures. */
#pragma once

#include "format/format.h"

/* These refuse, with -EFBIG, what is over the limit. */
int tmt_format_check_header_size(uint64_t size, struct tmt_error *err);
int tmt_format_check_rank(uint64_t rank, struct tmt_error *err);

/* Reads a header into the model's arena, if it is within the limit. */
int tmt_format_load(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
		    struct tmt_span *out, struct tmt_error *err);

/* Reads JSON as a CBOR item in the model's arena. */
int tmt_format_load_json(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
			 struct tmt_span *out, struct tmt_error *err);

/* For a file whose tensors lie in files beside it: gives those as a set, which the model holds. */
int tmt_format_siblings(const struct tmt_format_input *input, struct tmt_fileset **out,
			struct tmt_error *err);

/* Lets a failure cost only the entry `name`, if it is -EBADMSG for one that is damaged
 * or -ENOTSUP for one that we do not serve. Returns any other `rc` as it is. */
int tmt_format_skip(struct tmt_model *model, struct tmt_span name, int rc, struct tmt_error *err);

/* The failure for a file of `size` bytes that should have `expected`. */
int tmt_format_cut_short(uint64_t size, uint64_t expected, struct tmt_error *err);

/* These count the entries of a long header without loading it, and refuse one with more tensors
 * than the limit, with -EFBIG. Whether it is valid is left to its parser. The range is within the
 * input. They count the members of each JSON object, but for safetensors' "__metadata__", or the
 * tensors in a manifest of any zTensor version. */
int tmt_header_limits_check_json(const struct tmt_format_input *input, uint64_t offset,
				 uint64_t len, struct tmt_error *err);
int tmt_header_limits_check_cbor(const struct tmt_format_input *input, uint64_t offset,
				 uint64_t len, struct tmt_error *err);

/* Skips a range that the format gives no meaning to, under the name of its offsets. Text counts as
 * an object and a short run of zeros as padding; anything else may hold an array, and is lost. */
int tmt_unread_range(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
		     struct tmt_error *err);
