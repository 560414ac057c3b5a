/* Where an open file's bytes lie on a local disk, so that the kernel can serve them by itself. */
#pragma once

#include "tree/tree.h"

enum tmt_backing {
	TMT_NO_BACKING,
	TMT_WHOLE_FILE,	  /* the file stands for a local one, whatever becomes of that */
	TMT_TENSOR_BYTES, /* they have passed every check, and the file must keep them */
};

/* The tree must be read-only. Reads nothing. The range's source lasts as long as the handle. */
enum tmt_backing tmt_handle_backing(const struct tmt_handle *handle, struct tmt_source_range *out);
