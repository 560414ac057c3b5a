/* A batch is what a command works on: the containers of one SOURCE, and a choice of their tensors.
 * A file or a shard index is one container. A directory has one for each tensor file below it. */
#pragma once

#include "open/container.h"

/* The progress of a long job in bytes, which another thread displays. */
struct tmt_progress {
	_Atomic uint64_t done, total; /* `total` is 0 until it is known */
};

struct tmt_selected {
	const struct tmt_container *container;
	const struct tmt_tensor *tensor;
};

/* The skipped entries that are arrays of numbers, or may hold some, and that no glob leaves out. */
struct tmt_loss {
	size_t count, damaged_count;
	const struct tmt_skipped *first;
	const struct tmt_container *container; /* of the first */
};

void tmt_loss_add(struct tmt_loss *loss, const struct tmt_container *container,
		  const struct tmt_skipped *entry);

struct tmt_batch {
	struct tmt_container *root;   /* the SOURCE itself */
	struct tmt_container *folder; /* if that is a checkpoint, the directory source below it */
	struct tmt_buffer opened;     /* tmt_container *: every tensor file of a directory */
	struct tmt_buffer containers; /* tmt_container *: those to work on, or just the root */
	struct tmt_buffer selected;   /* tmt_selected: container by container, in natural order */
	struct tmt_loss loss;
	bool is_incomplete; /* a file of the directory did not open; that was logged */
};

void tmt_batch_free(struct tmt_batch *batch);
#define TMT_BATCH(name) TMT_CLEANUP(tmt_batch_free) struct tmt_batch name = { 0 }

/* Opens the source as `root`. A mount, or a folder of raw files, is then the one model that it is.
 */
int tmt_batch_open_root(struct tmt_batch *batch, const char *source,
			const struct tmt_options *options, struct tmt_error *err);

/* Opens the source with all its containers, shards too, whatever they hold. This call and the next
 * two use a `root` that the caller has opened. */
int tmt_batch_list(struct tmt_batch *batch, const char *source, const struct tmt_options *options,
		   struct tmt_error *err);

/* Opens the source, less the files that are shards of another. Selects nothing. */
int tmt_batch_open(struct tmt_batch *batch, const char *source, const struct tmt_options *options,
		   struct tmt_error *err);

/* Opens the source in that way, and selects the tensors whose name or path, or a directory above
 * it, matches one of the globs, or all if there are none. Fails if a glob matches nothing, one of
 * only= and except= included, or if a directory has no tensors. Calling it again replaces the
 * selection. */
int tmt_batch_select(struct tmt_batch *batch, const char *source, const struct tmt_options *options,
		     char *const *globs, size_t glob_count, struct tmt_error *err);

/* Opens a source, which as a directory must hold one model, and gives that model's container.
 * Selects nothing. */
int tmt_batch_open_model(struct tmt_batch *batch, const char *source,
			 const struct tmt_options *options, const struct tmt_container **out,
			 struct tmt_error *err);

/* Fails for a glob of only= or except= that matches nothing in any of the batches. */
int tmt_batch_check_globs(const struct tmt_batch *batches, size_t count, struct tmt_error *err);

/* Fails if there is any loss, and says how to accept it. */
int tmt_batch_check_loss(const struct tmt_batch *batch, struct tmt_error *err);

static inline size_t tmt_batch_count(const struct tmt_batch *batch)
{
	return TMT_ITEM_COUNT(&batch->containers, struct tmt_container *);
}

static inline const struct tmt_container *tmt_batch_at(const struct tmt_batch *batch, size_t index)
{
	return TMT_ITEMS(&batch->containers, struct tmt_container *)[index];
}

static inline size_t tmt_selected_count(const struct tmt_batch *batch)
{
	return TMT_ITEM_COUNT(&batch->selected, struct tmt_selected);
}

static inline const struct tmt_selected *tmt_selected_at(const struct tmt_batch *batch,
							 size_t index)
{
	return TMT_ITEMS(&batch->selected, struct tmt_selected) + index;
}

/* Puts the names of the file and the tensor in front of an explanation, and returns `rc`. */
int tmt_fail_in_tensor(struct tmt_error *err, int rc, const struct tmt_container *container,
		       const struct tmt_tensor *tensor);
