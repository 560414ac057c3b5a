#include "batch/diff/sides.h"

#include "base/path.h"
#include "format/format_hint.h"
#include "model/side_file.h"
#include "open/weights.h"
#include "source/deferred.h"
#include "source/url.h"

#include <sys/stat.h>

void tmt_sides_free(struct tmt_sides *sides)
{
	TMT_FOR_ARRAY(batch, sides->batches)
		tmt_batch_free(batch);
	*sides = (struct tmt_sides){ 0 };
}

/* The top of a folder, before any file in it is opened. */
struct survey {
	struct tmt_container *root;
	struct tmt_folder_listing top;
};

static void surveys_free(struct survey (*surveys)[TMT_SIDES])
{
	TMT_FOR_ARRAY(survey, *surveys) {
		tmt_folder_listing_free(&survey->top);
		tmt_container_free(survey->root);
	}
}

/* False unless the source is a folder. A failure is left for the opening that follows to report. */
static bool survey_folder(struct survey *survey, const char *source,
			  const struct tmt_options *options)
{
	struct stat status;
	struct tmt_error ignored;
	/* A pipe could not be opened twice. */
	if (!tmt_is_url(source) && (stat(source, &status) < 0 || !S_ISDIR(status.st_mode)))
		return false;
	struct tmt_options own = *options;
	own.needs_directory = true;
	return tmt_container_open(source, &own, &survey->root, &ignored) == 0 &&
	       survey->root->directory &&
	       tmt_folder_list(survey->root, survey->root->directory, &survey->top, &ignored) == 0;
}

/* Whether it is a tensor file other than a model's weights in one of their usual forms, of which a
 * folder may have several. A Trainer leaves its arguments in a finished model too. */
static bool is_extra(const struct tmt_directory_entry *entry)
{
	return entry && entry->kind == TMT_ENTRY_CONTAINER &&
	       !tmt_name_matches(entry->name,
				 TMT_WORDS("model.*", "*pytorch_model.*", "adapter_model.*",
					   "tf_model.*", "*.weights.h5", "*.npy",
					   "*[0-9]-of-[0-9]*", "*.json", "training_args.bin"));
}

/* The files of a checkpoint are one model together. */
static bool has_several_models(const struct survey *survey)
{
	size_t files = 0;
	TMT_FOR_ENTRIES(entry, &survey->top)
	files += entry->kind == TMT_ENTRY_CONTAINER;
	return files > 1 && !survey->top.marks;
}

/* Whether taking one model from each folder would leave out a tensor file that both have. */
static bool share_extra_file(const struct survey *a, const struct survey *b)
{
	if (!has_several_models(a) || !has_several_models(b))
		return false;
	TMT_FOR_ENTRIES(entry, &a->top)
	if (is_extra(entry) && is_extra(tmt_folder_entry(&b->top, entry->name)))
		return true;
	return false;
}

/* These options speak of the one model in a folder. */
static bool wants_model(const struct tmt_options *options)
{
	return options->folder != TMT_FOLDER_AS_FILES || options->transform.subdir ||
	       options->transform.adapters.len > 0 || options->state;
}

static bool belongs_to_container(const struct tmt_batch *batch, const char *path)
{
	TMT_FOR_ITEMS(struct tmt_container *, container, &batch->opened)
		if (strcmp((*container)->source->name, path) == 0 ||
		    tmt_model_uses_file((*container)->model, path))
			return true;
	return false;
}

static int add_plain_files(const struct tmt_batch *batch, const char *path, struct tmt_error *err)
{
	const struct tmt_container *root = batch->root;
	TMT_FOLDER_LISTING(folder);
	TMT_TRY(tmt_folder_list(root, path, &folder, err));
	TMT_FOR_ENTRIES(entry, &folder)
	{
		if (entry->kind == TMT_ENTRY_CONTAINER || belongs_to_container(batch, entry->path))
			continue;
		if (entry->kind == TMT_ENTRY_DIRECTORY) {
			TMT_TRY(add_plain_files(batch, entry->path, err));
			continue;
		}
		const char *below = tmt_path_below(root->directory, entry->path);
		TMT_AUTOSOURCE struct tmt_source *source =
			tmt_deferred_source_new(root->source, entry);
		if (!source)
			return tmt_fail_memory(err);
		TMT_TRY(tmt_side_file_add(root->model, tmt_span_of(below), source, err));
	}
	return 0;
}

static int open_files(struct tmt_batch *batch, const char *source,
		      const struct tmt_options *options, struct tmt_error *err)
{
	TMT_TRY(tmt_batch_open(batch, source, options, err));
	/* A folder that is itself a checkpoint has become one container. */
	if (!batch->root->directory)
		return tmt_fail(
			err, ENOMEDIUM,
			"%s is one model, and the other side has several; name one of those",
			batch->root->source->name);
	if (options->no_side_files)
		return 0;
	/* The model of a directory is empty, so all that is added to it are side files. */
	struct tmt_model *model = batch->root->model;
	TMT_TRY(add_plain_files(batch, batch->root->directory, err));
	tmt_side_files_remove(model, &model->files);
	TMT_FOR_SIDE_FILES(file, model)
	file->name = tmt_span_after(file->key, strlen(TMT_SIDE_FILE_PREFIX));
	return tmt_buffer_check(&model->files, err);
}

static int open_both(struct tmt_sides *sides, char *const *sources,
		     const struct tmt_options *options, bool by_file, struct tmt_error *err)
{
	tmt_sides_free(sides);
	sides->by_file = by_file;
	for (int side = 0; side < TMT_SIDES; side++) {
		struct tmt_batch *batch = &sides->batches[side];
		const struct tmt_container *model;
		TMT_TRY(by_file ? open_files(batch, sources[side], &options[side], err) :
				  tmt_batch_open_model(batch, sources[side], &options[side], &model,
						       err));
	}
	return 0;
}

static bool have_same_strings(const struct tmt_buffer *a, const struct tmt_buffer *b)
{
	bool are_same = a->len == b->len;
	for (size_t i = 0; are_same && i < TMT_ITEM_COUNT(a, char *); i++)
		are_same = strcmp(TMT_ITEMS(a, char *)[i], TMT_ITEMS(b, char *)[i]) == 0;
	return are_same;
}

/* Globs that both sides have need to match on only one. */
static int check_globs(const struct tmt_sides *sides, const struct tmt_options *options,
		       struct tmt_error *err)
{
	const struct tmt_transform_options *a = &options[TMT_SIDE_A].transform;
	const struct tmt_transform_options *b = &options[TMT_SIDE_B].transform;
	if (have_same_strings(&a->only, &b->only) && have_same_strings(&a->except, &b->except))
		return tmt_batch_check_globs(sides->batches, TMT_SIDES, err);
	TMT_FOR_ARRAY(batch, sides->batches)
		TMT_TRY(tmt_batch_check_globs(batch, 1, err));
	return 0;
}

int tmt_sides_open(struct tmt_sides *sides, char *const sources[static TMT_SIDES],
		   const struct tmt_options options[static TMT_SIDES], bool may_be_folders,
		   struct tmt_error *err)
{
	TMT_CLEANUP(surveys_free) struct survey surveys[TMT_SIDES] = { 0 };
	bool are_folders = may_be_folders && !wants_model(&options[TMT_SIDE_A]) &&
			   !wants_model(&options[TMT_SIDE_B]);
	for (int side = 0; side < TMT_SIDES && are_folders; side++)
		are_folders = survey_folder(&surveys[side], sources[side], &options[side]);
	bool by_file = are_folders && share_extra_file(&surveys[TMT_SIDE_A], &surveys[TMT_SIDE_B]);
	int rc = open_both(sides, sources, options, by_file, err);
	if (rc == -ENOMEDIUM && are_folders)
		rc = open_both(sides, sources, options, !by_file, err);
	return rc < 0 ? rc : check_globs(sides, options, err);
}
