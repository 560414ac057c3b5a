/* TensorFlow's tensor bundle: PREFIX.index, and data files PREFIX.data-00000-of-00002 and so on.
 *
 * The index maps each tensor's key to a protobuf message. A tensor that is saved in slices lists
 * them, and each has an entry of its own, under a key that starts with a zero byte. */
#pragma once

#include "format/reader.h"

/* Whether a file starts with the entry that an index has under the empty key. */
bool tmt_tf_probe(struct tmt_span head, uint64_t size);

/* Adds the tensors of `index`, whose data files are those of `files` with this prefix. */
int tmt_tf_read_bundle(struct tmt_runtime *runtime, struct tmt_model *model,
		       struct tmt_source *index, struct tmt_fileset *files, struct tmt_span prefix,
		       struct tmt_error *err);
