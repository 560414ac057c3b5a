/* The mapping behind -o only=GLOB and -o except=GLOB. */
#pragma once

#include "model/model.h"
#include "open/options.h"

/* The globs are numbered: first those of `only`, then those of `except`. */
size_t tmt_selection_glob_count(const struct tmt_options *options);

/* Keeps the tensors and skipped entries that the globs select, and adds the other tensors to
 * `left_out`, a buffer of tmt_tensor. An attribute whose key is a path is selected like a tensor,
 * but follows the tensor or directory that it belongs to. `file` is the container's path in a
 * directory source, or absent. Sets has_matched[i] for each glob that matches anything. */
int tmt_selection_apply(struct tmt_model *model, const struct tmt_options *options,
			struct tmt_span file, struct tmt_buffer *left_out, bool *has_matched,
			struct tmt_error *err);

/* Fails with -ENOENT, naming the glob of that number. */
int tmt_selection_fail_unmatched(const struct tmt_options *options, size_t glob,
				 struct tmt_error *err);
