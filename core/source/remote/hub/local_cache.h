/* The cache in which huggingface_hub keeps what it has downloaded. It is only ever read. */
#pragma once

#include "source/remote/hub/location.h"
#include "source/remote/service.h"

/* Adds the cache's directory for a repository, which need not exist. */
void tmt_hub_cache_add_repository(struct tmt_buffer *out, const struct tmt_hub_location *location);

/* Adds the commit that `revision` had when it was last downloaded, if the cache knows. */
void tmt_hub_cache_add_commit(struct tmt_buffer *out, const char *repository, const char *revision);

/* Adds the path that a file or folder of a commit has if it has been downloaded. */
void tmt_hub_cache_add_path(struct tmt_buffer *out, const char *repository, const char *commit,
			    const char *path);

/* Lists what has been downloaded of a folder, by its path in the cache. -ENOENT if nothing has. */
int tmt_hub_cache_list(const char *folder, struct timespec mtime, struct tmt_listing *out,
		       struct tmt_error *err);
