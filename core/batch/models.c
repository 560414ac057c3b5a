#include "batch/models.h"

#include "tree/index.h"

#include <fnmatch.h>

void tmt_models_free(struct tmt_models *models)
{
	tmt_tree_free(models->tree);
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

static bool add_model(void *context, struct tmt_tree *tree, const struct tmt_container *container,
		      struct tmt_span path)
{
	struct tmt_models *models = context;
	struct tmt_model model = { tmt_arena_copy(&models->arena, path), container, tree };
	tmt_buffer_add(&models->models, &model, sizeof(model));
	models->models.failed |= !model.file.bytes;
	return true;
}

static int compare_strings(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* A zTensor shard is not listed: it may have tensors of its own, which its root does not show. */
static void list_shards(const struct tmt_container *container, struct tmt_buffer *names)
{
	const struct tmt_catalog *catalog = container->catalog;
	struct tmt_source **sources = TMT_ITEMS(&catalog->sources, struct tmt_source *);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&catalog->sources, struct tmt_source *); i++)
		if (!catalog->zt && strcmp(sources[i]->name, container->source->name) != 0)
			tmt_buffer_add(names, &sources[i]->name, sizeof(char *));
}

static int drop_shards(struct tmt_models *models, struct tmt_error *err)
{
	TMT_BUFFER(shards);
	for (size_t i = 0; i < tmt_models_count(models); i++)
		list_shards(tmt_model_at(models, i)->container, &shards);
	tmt_buffer_sort(&shards, sizeof(char *), compare_strings);
	size_t kept = 0;
	for (size_t i = 0; i < tmt_models_count(models); i++) {
		const struct tmt_model *model = tmt_model_at(models, i);
		if (!bsearch(&model->container->source->name, tmt_buffer_span(&shards).bytes,
			     TMT_ITEM_COUNT(&shards, char *), sizeof(char *), compare_strings))
			*tmt_model_at(models, kept++) = *model;
	}
	models->models.len = kept * sizeof(struct tmt_model);
	return tmt_buffer_check(&shards, err);
}

int tmt_models_open(struct tmt_models *models, const char *source,
		    const struct tmt_options *options, struct tmt_error *err)
{
	TMT_TRY(tmt_container_open(source, options, &models->container, err));
	if (!models->container->directory) {
		struct tmt_model model = { .container = models->container };
		tmt_buffer_add(&models->models, &model, sizeof(model));
		return tmt_buffer_check(&models->models, err);
	}
	TMT_TRY(tmt_tree_new(models->container, &models->tree, err));
	models->is_incomplete = !tmt_index_visit_containers(models->tree, add_model, models);
	TMT_TRY(tmt_buffer_check(&models->models, err));
	if (tmt_models_count(models) == 0 && !models->is_incomplete)
		return tmt_fail(err, ENOENT, "%s: there is no tensor file in it",
				models->container->source->name);
	return drop_shards(models, err);
}

int tmt_models_only(const struct tmt_models *models, const struct tmt_container **out,
		    struct tmt_error *err)
{
	const char *name = models->container->source->name;
	if (models->is_incomplete)
		return tmt_fail(err, EIO, "%s: not every file in it opens; name the one you mean",
				name);
	const struct tmt_model *chosen = tmt_model_at(models, 0);
	for (size_t i = 1; i < tmt_models_count(models); i++) {
		const struct tmt_model *model = tmt_model_at(models, i);
		if (tmt_catalog_count(chosen->container->catalog) == 0)
			chosen = model;
		else if (tmt_catalog_count(model->container->catalog) > 0)
			return tmt_fail(err, EINVAL,
					"%s: it holds several models, such as %s and %s; name one",
					name, TMT_SHOW(chosen->file), TMT_SHOW(model->file));
	}
	*out = chosen->container;
	return 0;
}

struct selection {
	struct tmt_models *models;
	const struct tmt_model *model;
	char *const *patterns;
	size_t pattern_count;
	bool *has_matched;
	struct tmt_buffer text;
};

/* A name with brackets in it can be given as it is. */
static bool matches(struct selection *selection, const char *pattern, struct tmt_span directory,
		    struct tmt_span name)
{
	struct tmt_buffer *text = &selection->text;
	text->len = 0;
	if (directory.bytes)
		tmt_buffer_printf(text, "%s/", directory.bytes);
	tmt_buffer_add_span(text, name);
	return tmt_span_is(tmt_buffer_span(text), pattern) ||
	       fnmatch(pattern, tmt_buffer_string(text), FNM_LEADING_DIR) == 0;
}

static void consider(void *context, const struct tmt_tensor *tensor, struct tmt_span path)
{
	struct selection *selection = context;
	struct tmt_models *models = selection->models;
	bool is_wanted = selection->pattern_count == 0;
	for (size_t i = 0; i < selection->pattern_count; i++) {
		const char *pattern = selection->patterns[i];
		if (matches(selection, pattern, TMT_NO_SPAN, tensor->name) ||
		    matches(selection, pattern, TMT_NO_SPAN, path) ||
		    matches(selection, pattern, selection->model->file, path))
			is_wanted = selection->has_matched[i] = true;
	}
	if (!is_wanted)
		return;
	struct tmt_selected selected = { selection->model, tensor,
					 tmt_arena_copy(&models->arena, path) };
	tmt_buffer_add(&models->selected, &selected, sizeof(selected));
	models->selected.failed |= !selected.path.bytes;
}

int tmt_models_select(struct tmt_models *models, char *const *patterns, size_t count,
		      struct tmt_error *err)
{
	if (!models->tree) {
		TMT_TRY(tmt_tree_new(models->container, &models->tree, err));
		tmt_model_at(models, 0)->tree = models->tree;
	}
	TMT_AUTOFREE bool *has_matched = calloc(count + 1, sizeof(bool));
	if (!has_matched)
		return tmt_fail_memory(err);
	struct selection selection = { models, NULL, patterns, count, has_matched, { 0 } };
	for (size_t i = 0; i < tmt_models_count(models); i++) {
		selection.model = tmt_model_at(models, i);
		if (!tmt_index_visit(selection.model->tree, consider, &selection))
			models->selected.failed = true;
	}
	models->selected.failed |= selection.text.failed;
	tmt_buffer_free(&selection.text);
	TMT_TRY(tmt_buffer_check(&models->selected, err));
	for (size_t i = 0; i < count; i++)
		if (!has_matched[i])
			return tmt_fail(err, ENOENT,
					"%s: no tensor matches '%s'; 'tensormount ls' lists them",
					models->container->source->name, patterns[i]);
	return 0;
}
