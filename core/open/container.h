/* A container is an open SOURCE: its model, with the transforms that the options ask for, and a
 * store if it is to be written. */
#pragma once

#include "open/options.h"
#include "source/remote.h"
#include "store/store.h"

struct tmt_container {
	struct tmt_options options;
	/* The directory source that this is a file of, or NULL. It owns the runtime. */
	const struct tmt_container *parent;
	struct tmt_span file; /* the path within `parent`, or absent */
	struct tmt_runtime *runtime;
	struct tmt_remote *remote; /* NULL unless it was opened by its own URL */
	/* If the source is a directory that stands for all its files, its real path or URL; the
	 * model is then empty. */
	const char *directory;
	struct tmt_source *source;
	/* If the model is that of a folder, the directory source that it lies in; else NULL. */
	struct tmt_source *folder;
	bool has_tensors_as_files;	    /* that folder is a mount, or as extract writes it */
	struct tmt_container *files;	    /* the directory of -o files, or NULL */
	struct tmt_adapter_files *adapters; /* NULL if the options have none, or borrow them */
	/* The latest mtime of the files that it is made of (shards, external data and the overlay
	 * too), as they were opened; and who may read all of them. */
	struct timespec mtime;
	struct tmt_audience audience;
	struct tmt_model *model;
	/* If `model` is of an earlier state, the file's present one as it is stored; else NULL. */
	struct tmt_model *present;
	struct tmt_store *store;	   /* NULL if it is read-only */
	struct tmt_open_overlay *overlay;  /* if set, the store is that of its file */
	struct tmt_transforms *transforms; /* private to transforms.c; NULL for a directory */
	/* The blobs of the tensors that transforms hide, as in blob_list.h. */
	struct tmt_buffer hidden_blobs;
};

/* `path` may be a URL. Warns of each tensor that is skipped or cannot be read. A failure names the
 * file. */
int tmt_container_open(const char *path, const struct tmt_options *options,
		       struct tmt_container **out, struct tmt_error *err);

/* Opens a file of a directory source, read-only, with the directory's options and cache. `path`
 * starts with the directory's name. */
int tmt_container_open_within(const struct tmt_container *directory, const char *path,
			      struct tmt_container **out, struct tmt_error *err);

/* The same for the model in one of its folders. Fails with -ENOMEDIUM unless that holds exactly
 * one. */
int tmt_container_open_folder_within(const struct tmt_container *directory, const char *path,
				     struct tmt_container **out, struct tmt_error *err);

/* Whether opening it again might give something else, since a local file of it has changed. */
bool tmt_container_is_outdated(const struct tmt_container *container);

/* As tmt_source_set_idle(), for all its files. */
void tmt_container_set_idle(const struct tmt_container *container, bool is_idle);

/* Whether its side files, which may be none, are all that the model has. */
static inline bool tmt_container_holds_side_files(const struct tmt_container *container)
{
	return (container->folder && !container->has_tensors_as_files) || container->files ||
	       container->model->zt || container->model->files.len > 0;
}

/* Stores a transaction in the container's file, or in its overlay: all of it, or after a failure
 * none. It must be writable. */
int tmt_container_commit(struct tmt_container *container, const struct tmt_transaction *transaction,
			 struct tmt_error *err);

/* Whether a writable container now has a tensor of this key, even one that subdir= hides. */
bool tmt_container_has(const struct tmt_container *container, struct tmt_span key);

/* How much compacting would reclaim, where `model` is what the container serves now. False without
 * memory. */
bool tmt_container_dead_bytes(const struct tmt_container *container, const struct tmt_model *model,
			      uint64_t *out);

/* Does not finish the store. Takes NULL too. */
void tmt_container_free(struct tmt_container *container);
TMT_DEFINE_CLEANUP(tmt_container_free, struct tmt_container)
#define TMT_AUTOCONTAINER TMT_CLEANUP(tmt_container_free_at)

/* Takes the writer's lock on a file, unless it is one that must not be written in place. */
int tmt_container_lock(const char *path, struct tmt_source **out, struct tmt_error *err);
