/* Telling whether symbolic links lead out of a model's folder. A downloaded model could otherwise
 * pass off any file of its user as raw data. */
#pragma once

#include "source/source.h"

/* If `path` lies inside `folder`, the length of the directory at its start that makes it so; else
 * -1. The blobs of a Hugging Face cache are inside its snapshots. Neither path has links in it. */
ssize_t tmt_path_inside(const char *path, const char *folder);

/* -EPERM if `named` is a local file that lies outside the folder of `source`, which names it. */
int tmt_source_check_inside(const struct tmt_source *source, const struct tmt_source *named,
			    struct tmt_error *err);
