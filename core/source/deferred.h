/* A file of a directory source that is opened only when it is first read. A model may have
 * thousands of side files, and each would cost a descriptor or a request. */
#pragma once

#include "source/directory.h"

/* Reads fail with -EIO unless the file is still the one that was listed. The source borrows
 * `directory`. NULL without memory. */
struct tmt_source *tmt_deferred_source_new(struct tmt_source *directory,
					   const struct tmt_directory_entry *entry);
