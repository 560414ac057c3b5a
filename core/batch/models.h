/* The models that a SOURCE holds, and a choice of their tensors. A file or an index is one model. A
 * directory has one for each tensor file below it that is not a shard of another. */
#pragma once

#include "open/container.h"

struct tmt_model_file {
	struct tmt_span file; /* its path within a directory source, or absent */
	struct tmt_container *container;
};

struct tmt_selected {
	const struct tmt_model_file *model;
	const struct tmt_tensor *tensor;
};

/* The skipped entries that are arrays of numbers, or may hold some, and that no glob leaves out. */
struct tmt_loss {
	size_t count;
	size_t damaged;			       /* of those */
	const struct tmt_container *container; /* of the first */
	const struct tmt_skipped *first;
};

struct tmt_models {
	struct tmt_container *container;
	struct tmt_buffer opened; /* tmt_model_file: every tensor file of a directory, shards too */
	struct tmt_buffer models; /* tmt_model_file */
	struct tmt_buffer selected; /* tmt_selected: model by model, in natural order */
	struct tmt_loss loss;
	bool is_incomplete; /* a file of the directory did not open; that was logged */
	struct tmt_arena arena;
};

void tmt_models_free(struct tmt_models *models);
#define TMT_MODELS(name) TMT_CLEANUP(tmt_models_free) struct tmt_models name = { 0 }

/* Opens the source and lists its models, whatever they hold. */
int tmt_models_list(struct tmt_models *models, const char *source,
		    const struct tmt_options *options, struct tmt_error *err);

/* The same, and counts the loss. Fails for a directory that has no tensors. */
int tmt_models_open(struct tmt_models *models, const char *source,
		    const struct tmt_options *options, struct tmt_error *err);

/* Fails for a glob of only= or except= that matches nothing in any of the sources. */
int tmt_models_check_globs(const struct tmt_models *sources, size_t count, struct tmt_error *err);

/* Fails if there is any loss, and says how to accept it. */
int tmt_models_check_loss(const struct tmt_models *models, struct tmt_error *err);

/* Fails unless there is exactly one, not counting files without tensors. */
int tmt_models_only(const struct tmt_models *models, const struct tmt_container **out,
		    struct tmt_error *err);

/* Selects the tensors whose name or path, or a directory above it, matches one of the patterns, or
 * all if there are none. Narrows the loss in the same way. Fails if a pattern, or a glob of only=
 * or except=, matches nothing. */
int tmt_models_select(struct tmt_models *models, char *const *patterns, size_t count,
		      struct tmt_error *err);

static inline size_t tmt_selected_count(const struct tmt_models *models)
{
	return TMT_ITEM_COUNT(&models->selected, struct tmt_selected);
}

static inline const struct tmt_selected *tmt_selected_at(const struct tmt_models *models,
							 size_t index)
{
	return TMT_ITEMS(&models->selected, struct tmt_selected) + index;
}

static inline size_t tmt_models_count(const struct tmt_models *models)
{
	return TMT_ITEM_COUNT(&models->models, struct tmt_model_file);
}

static inline struct tmt_model_file *tmt_models_at(const struct tmt_models *models, size_t index)
{
	return TMT_ITEMS(&models->models, struct tmt_model_file) + index;
}

/* Puts the names of the file and the tensor in front of an explanation, and returns `rc`. */
int tmt_fail_in_tensor(struct tmt_error *err, int rc, const struct tmt_container *container,
		       const struct tmt_tensor *tensor);
