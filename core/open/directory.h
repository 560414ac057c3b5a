/* Tells which entries of a directory source are tensor files. */
#pragma once

#include "open/container.h"

/* Like tmt_source_list() on the source of `root`, but tensor files are TMT_ENTRY_CONTAINER. Leaves
 * out, with a warning, unusable entries and plain files outside `root`. An unusable entry with the
 * name of a tensor file is not left out: it is a container that fails to open. */
int tmt_directory_read(const struct tmt_container *root, const char *path,
		       tmt_directory_visitor *visit, void *context, struct tmt_error *err);

/* The same for only the entry `name` of a local directory. It is not visited if it is missing. */
int tmt_directory_read_entry(const struct tmt_container *root, const char *path, const char *name,
			     tmt_directory_visitor *visit, void *context, struct tmt_error *err);

/* Whether a short search proves that the source `root` has no tensor file. It leaves the
 * warnings to tmt_directory_read(). */
bool tmt_directory_lacks_tensors(const struct tmt_container *root);
