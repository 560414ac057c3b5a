/* Tells which files of a directory hold tensors, without reading them as containers. */
#pragma once

#include "format/format.h"

/* Returns 1 if a local file is a tensor file or a shard index, and 0 if it is not. Content decides;
 * the name counts only where content cannot, so that weights which are damaged, unreadable or not
 * yet downloaded are still taken for weights. A negative errno is a transient failure. */
int tmt_is_tensor_file(struct tmt_runtime *runtime, const char *path, struct tmt_error *err);

/* The same for a file that is open, wherever it lies. */
int tmt_source_holds_tensors(struct tmt_runtime *runtime, struct tmt_source *source,
			     struct tmt_error *err);

/* The same by name alone, in any letter case, for a file on a server. */
bool tmt_is_tensor_file_name(const char *name);
