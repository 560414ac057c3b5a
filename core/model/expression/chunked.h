/* The expression for a part that is put together from chunks in the files of a checkpoint. */
#pragma once

#include "model/array.h"
#include "source/fileset.h"
#include "stream/layout/chunks.h"

/* Makes a part of `dtype`, to be added with tmt_model_add_file(); the tensor's shape need not be
 * that of `chunks`. Copies `chunks` with its shapes, its fill and its array of boxes into the set's
 * arena, where `context` and all that the boxes point to must lie already. `element_size` may be
 * left 0 for the dtype's. Arranges the boxes, and fails with -EBADMSG as that does, or for sizes
 * that overflow. The part's `stored_size` is its size, which a caller that knows better corrects.
 */
int tmt_chunked_part(struct tmt_fileset *files, const struct tmt_dtype *dtype,
		     struct tmt_chunks chunks, struct tmt_part *out, struct tmt_error *err);
/* The chunks of a part, or NULL if it is not such a part. */
const struct tmt_chunks *tmt_part_chunks(const struct tmt_part *part);
