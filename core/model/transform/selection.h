/* The transform behind -o only=GLOB and -o except=GLOB. It keeps the tensors and skipped entries
 * that the globs select. An attribute whose key is a path is selected like a tensor, but follows
 * the tensor or directory that it belongs to. */
#pragma once

#include "model/transform/transform.h"

/* The transform's state. */
struct tmt_selection {
	bool *has_matched; /* for each glob: first those of `only`, then those of `except` */
};

static inline bool tmt_selection_has_globs(const struct tmt_transform_options *options)
{
	return options->only.len + options->except.len > 0;
}

/* Fails with -ENOENT for a glob that has matched nothing in any of the selections, which were all
 * made with `options`. */
int tmt_selection_check_globs(const struct tmt_transform_options *options,
			      const struct tmt_selection *selections, size_t count,
			      struct tmt_error *err);
