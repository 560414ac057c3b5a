/* Opens a SOURCE as it is stored, with no transform applied. container.h builds on this, and a
 * transform uses it for the other files that it needs. */
#pragma once

#include "open/container.h"

/* `parent` is the directory source that `path` lies in, or NULL. A failure names the file. */
int tmt_container_load(const char *path, const struct tmt_options *options,
		       const struct tmt_container *parent, struct tmt_container **out,
		       struct tmt_error *err);

/* The same for a file of a directory source, read-only and with the directory's options. */
int tmt_container_load_within(const struct tmt_container *directory, const char *path,
			      struct tmt_container **out, struct tmt_error *err);

/* Another container of the same directory source, within it. NULL without memory. */
struct tmt_container *tmt_container_of_directory(const struct tmt_container *directory);

/* Takes one more of its files into a container's `mtime` and `audience`. */
void tmt_container_add_file(struct tmt_container *container, const struct tmt_source *file);

/* Takes the file of its overlay into a container's `mtime` and `audience`. */
void tmt_container_add_overlay_file(struct tmt_container *container, const struct tmt_source *file);

/* A new runtime with these options' settings. NULL without memory. */
struct tmt_runtime *tmt_runtime_for(const struct tmt_options *options);

/* Frees a container that has no transforms. Takes NULL too. */
void tmt_container_unload(struct tmt_container *container);
TMT_DEFINE_CLEANUP(tmt_container_unload, struct tmt_container)
#define TMT_AUTOUNLOAD TMT_CLEANUP(tmt_container_unload_at)

/* Gives each part in a zTensor 2 shard its source. A shard that is missing or wrong is warned of,
 * and its parts get a fault; a server that cannot be reached is a failure. */
int tmt_zt_shards_resolve(struct tmt_container *container, struct tmt_error *err);

/* Logs the name of every array that is skipped or cannot be read, and one line for all the skipped
 * entries that are no arrays. */
void tmt_warn_of_problems(const struct tmt_model *model, const char *path);

/* The same for a file that is opened again and again, less what has been said. */
void tmt_warn_of_new_problems(const struct tmt_model *model, const char *path);
