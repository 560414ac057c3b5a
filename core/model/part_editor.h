/* Makes the versions of a tensor in which one part changes at a time, without copying the other
 * parts.
 *
 * It keeps the last two versions, which have room to grow. Once nobody else refers to the older
 * one, that catches up with the newer and becomes the next. Not thread-safe. */
#pragma once

#include "model/tensor.h"

/* Start it zeroed. */
struct tmt_part_editor {
	struct tmt_part_version {
		const struct tmt_tensor *tensor; /* a reference, or NULL */
		size_t capacity;		 /* for parts; 0 unless the editor made it */
	} older, newer;
	size_t index; /* of the part in which they differ */
};

void tmt_part_editor_free(struct tmt_part_editor *editor);

/* Gives a reference to a tensor like `from`, but with a copy of `part` at `index`, which may be the
 * number of parts. If `part` is NULL, it lacks that part. NULL without memory. */
struct tmt_tensor *tmt_part_editor_make(struct tmt_part_editor *editor,
					const struct tmt_tensor *from, size_t index,
					const struct tmt_part *part);
