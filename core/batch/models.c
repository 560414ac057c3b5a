#include "batch/models.h"

#include "base/log.h"
#include "model/glob.h"
#include "model/index.h"
#include "model/paths.h"
#include "model/transform/selection.h"
#include "open/directory.h"
#include "open/transforms.h"
#include "source/url.h"

void tmt_models_free(struct tmt_models *models)
{
	for (size_t i = 0; i < TMT_ITEM_COUNT(&models->opened, struct tmt_model_file); i++)
		tmt_container_free(TMT_ITEMS(&models->opened, struct tmt_model_file)[i].container);
	tmt_buffer_free(&models->opened);
	tmt_container_free(models->container);
	tmt_buffer_free(&models->models);
	tmt_buffer_free(&models->selected);
	tmt_arena_free(&models->arena);
}

int tmt_fail_in_tensor(struct tmt_error *err, int rc, const struct tmt_container *container,
		       const struct tmt_tensor *tensor)
{
	return tmt_fail_in(err, rc, "%s: tensor '%s'", container->source->name,
			   TMT_SHOW(tensor->name));
}

/* A file or directory that does not open is logged, and the walk goes on. */
static int open_entry(void *context, const struct tmt_directory_entry *entry, struct tmt_error *err)
{
	struct tmt_models *models = context;
	const struct tmt_container *root = models->container;
	struct tmt_model_file file = { 0 };
	int rc = 0;
	if (entry->kind == TMT_ENTRY_DIRECTORY)
		rc = tmt_directory_read(root, entry->path, open_entry, models, err);
	else if (entry->kind == TMT_ENTRY_CONTAINER)
		rc = tmt_container_open_within(root, entry->path, &file.container, err);
	if (rc < 0) {
		tmt_log(TMT_ERROR, "%s", err->text);
		models->is_incomplete = true;
	}
	if (!file.container)
		return 0;
	file.file = tmt_arena_copy(&models->arena,
				   tmt_span_of(entry->path + strlen(root->directory) + 1));
	models->opened.failed |= !file.file.bytes;
	tmt_buffer_add(&models->opened, &file, sizeof(file));
	if (models->opened.failed)
		tmt_container_free(file.container);
	return 0;
}

static int compare_strings(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* A zTensor shard is not listed: it may have tensors of its own, which its root does not show. */
static void list_shards(const struct tmt_container *container, struct tmt_buffer *names)
{
	const struct tmt_model *model = container->model;
	struct tmt_source **sources = TMT_ITEMS(&model->sources, struct tmt_source *);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&model->sources, struct tmt_source *); i++)
		if (!model->zt && strcmp(sources[i]->name, container->source->name) != 0)
			tmt_buffer_add(names, &sources[i]->name, sizeof(char *));
}

static int drop_shards(struct tmt_models *models, struct tmt_error *err)
{
	TMT_BUFFER(shards);
	for (size_t i = 0; i < tmt_models_count(models); i++)
		list_shards(tmt_models_at(models, i)->container, &shards);
	tmt_buffer_sort(&shards, sizeof(char *), compare_strings);
	size_t kept = 0;
	for (size_t i = 0; i < tmt_models_count(models); i++) {
		const struct tmt_model_file *model = tmt_models_at(models, i);
		if (!bsearch(&model->container->source->name, tmt_buffer_span(&shards).bytes,
			     TMT_ITEM_COUNT(&shards, char *), sizeof(char *), compare_strings))
			*tmt_models_at(models, kept++) = *model;
	}
	models->models.len = kept * sizeof(struct tmt_model_file);
	return tmt_buffer_check(&shards, err);
}

static void count_loss(struct tmt_loss *loss, const struct tmt_container *container,
		       const struct tmt_skipped *skipped)
{
	if (skipped->kind == TMT_SKIP_OBJECT)
		return;
	if (loss->count++ == 0) {
		loss->container = container;
		loss->first = skipped;
	}
	loss->damaged += skipped->kind == TMT_SKIP_DAMAGED;
}

int tmt_models_list(struct tmt_models *models, const char *source,
		    const struct tmt_options *options, struct tmt_error *err)
{
	TMT_TRY(tmt_container_open(source, options, &models->container, err));
	const char *directory = models->container->directory;
	if (directory) {
		open_entry(models,
			   &(struct tmt_directory_entry){ TMT_ENTRY_DIRECTORY, .path = directory },
			   err);
		TMT_TRY(tmt_buffer_check(&models->opened, err));
		tmt_buffer_add_span(&models->models, tmt_buffer_span(&models->opened));
	} else {
		struct tmt_model_file file = { .container = models->container };
		tmt_buffer_add(&models->models, &file, sizeof(file));
	}
	return tmt_buffer_check(&models->models, err);
}

int tmt_models_open(struct tmt_models *models, const char *source,
		    const struct tmt_options *options, struct tmt_error *err)
{
	TMT_TRY(tmt_models_list(models, source, options, err));
	TMT_TRY(drop_shards(models, err));
	size_t tensors = 0;
	for (size_t i = 0; i < tmt_models_count(models); i++) {
		const struct tmt_container *container = tmt_models_at(models, i)->container;
		const struct tmt_buffer *skipped = &container->model->skipped;
		tensors += tmt_model_count(container->model);
		for (size_t j = 0; j < TMT_ITEM_COUNT(skipped, struct tmt_skipped); j++)
			count_loss(&models->loss, container,
				   TMT_ITEMS(skipped, struct tmt_skipped) + j);
	}
	if (!models->container->directory || models->is_incomplete)
		return 0;
	const char *name = models->container->source->name;
	if (tmt_models_count(models) == 0)
		return tmt_fail(err, ENOENT, "%s: there is no tensor file in it", name);
	if (tensors + models->loss.count + tmt_selection_has_globs(&options->transform) == 0)
		return tmt_fail(err, ENOENT, "%s: its files hold no tensors", name);
	return 0;
}

int tmt_models_check_globs(const struct tmt_models *sources, size_t count, struct tmt_error *err)
{
	TMT_BUFFER(containers);
	for (const struct tmt_models *models = sources; models < sources + count; models++) {
		/* The file that did not open is a failure already, and may hold the match. */
		if (models->is_incomplete)
			return 0;
		for (size_t i = 0; i < tmt_models_count(models); i++)
			tmt_buffer_add(&containers, &tmt_models_at(models, i)->container,
				       sizeof(struct tmt_container *));
	}
	TMT_TRY(tmt_buffer_check(&containers, err));
	return tmt_transforms_check_globs(TMT_ITEMS(&containers, const struct tmt_container *),
					  TMT_ITEM_COUNT(&containers, struct tmt_container *), err);
}

int tmt_models_check_loss(const struct tmt_models *models, struct tmt_error *err)
{
	const struct tmt_loss *loss = &models->loss;
	if (loss->count == 0)
		return 0;
	TMT_BUFFER(others);
	if (loss->count > 1)
		tmt_buffer_printf(&others, ", and %zu more cannot be read", loss->count - 1);
	return tmt_fail(err, EIO,
			"%s: '%s' %s%s; --skip-unreadable or -o except=GLOB accepts the loss",
			loss->container->source->name, TMT_SHOW(loss->first->name),
			loss->first->kind == TMT_SKIP_DAMAGED ? "is damaged" : "cannot be read",
			tmt_buffer_string(&others));
}

int tmt_models_only(const struct tmt_models *models, const struct tmt_container **out,
		    struct tmt_error *err)
{
	const char *name = models->container->source->name;
	if (models->is_incomplete)
		return tmt_fail(err, EIO, "%s: not every file in it opens; name the one you mean",
				name);
	const struct tmt_model_file *chosen = tmt_models_at(models, 0);
	for (size_t i = 1; i < tmt_models_count(models); i++) {
		const struct tmt_model_file *model = tmt_models_at(models, i);
		if (tmt_model_count(chosen->container->model) == 0)
			chosen = model;
		else if (tmt_model_count(model->container->model) > 0)
			return tmt_fail(err, EINVAL,
					"%s: it holds several models, such as %s and %s; name one",
					name, TMT_SHOW(chosen->file), TMT_SHOW(model->file));
	}
	*out = chosen->container;
	return 0;
}

struct selection {
	struct tmt_models *models;
	const struct tmt_model_file *model;
	const char *const *patterns;
	size_t pattern_count;
	bool *has_matched;
	struct tmt_glob_subject subject;
};

/* Running out of memory marks the list of selected tensors as failed. */
static bool is_wanted(struct selection *selection, struct tmt_span name, struct tmt_span path)
{
	const struct tmt_model_file *model = selection->model;
	struct tmt_error ignored;
	if (selection->pattern_count == 0)
		return true;
	if (tmt_glob_subject_set(&selection->subject, model->file, name, path,
				 model->container->options.tree, &ignored) < 0) {
		selection->models->selected.failed = true;
		return false;
	}
	return tmt_globs_match(selection->patterns, selection->pattern_count, &selection->subject,
			       selection->has_matched);
}

static int consider_tensors(struct selection *selection, struct tmt_error *err)
{
	const struct tmt_container *container = selection->model->container;
	TMT_BUFFER(sorted);
	TMT_TRY(tmt_paths_assign(container->model, container->options.tree, container->source->name,
				 err));
	tmt_index_sort(&sorted, container->model);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&sorted, struct tmt_tensor *); i++) {
		struct tmt_selected selected = { selection->model,
						 TMT_ITEMS(&sorted, struct tmt_tensor *)[i] };
		if (is_wanted(selection, selected.tensor->name, selected.tensor->path))
			tmt_buffer_add(&selection->models->selected, &selected, sizeof(selected));
	}
	return tmt_buffer_check(&sorted, err);
}

static void consider_skipped(struct selection *selection)
{
	const struct tmt_container *container = selection->model->container;
	const struct tmt_buffer *list = &container->model->skipped;
	for (size_t i = 0; i < TMT_ITEM_COUNT(list, struct tmt_skipped); i++) {
		const struct tmt_skipped *skipped = TMT_ITEMS(list, struct tmt_skipped) + i;
		if (skipped->kind != TMT_SKIP_OBJECT &&
		    is_wanted(selection, skipped->name, TMT_NO_SPAN))
			count_loss(&selection->models->loss, container, skipped);
	}
}

/* The pattern may be a URL that was given in the wrong place. */
static int fail_unmatched(const struct tmt_models *models, const char *pattern,
			  struct tmt_error *err)
{
	TMT_BUFFER(shown);
	return tmt_fail(err, ENOENT, "%s: no tensor matches '%s'; 'tensormount ls' lists them",
			models->container->source->name, tmt_url_add_public(&shown, pattern));
}

int tmt_models_select(struct tmt_models *models, char *const *patterns, size_t count,
		      struct tmt_error *err)
{
	TMT_TRY(tmt_models_check_globs(models, 1, err));
	TMT_AUTOFREE bool *has_matched = calloc(count + 1, sizeof(bool));
	if (!has_matched)
		return tmt_fail_memory(err);
	struct selection selection = { .models = models,
				       .patterns = (const char *const *)patterns,
				       .pattern_count = count,
				       .has_matched = has_matched };
	models->loss = (struct tmt_loss){ 0 };
	for (size_t i = 0; i < tmt_models_count(models); i++) {
		selection.model = tmt_models_at(models, i);
		if (consider_tensors(&selection, err) < 0)
			models->selected.failed = true;
		consider_skipped(&selection);
	}
	tmt_glob_subject_free(&selection.subject);
	TMT_TRY(tmt_buffer_check(&models->selected, err));
	for (size_t i = 0; i < count; i++)
		if (!has_matched[i])
			return fail_unmatched(models, patterns[i], err);
	return 0;
}
