#include "batch/batch.h"

#include "base/log.h"
#include "model/glob.h"
#include "model/index.h"
#include "model/paths.h"
#include "model/transform/selection.h"
#include "open/checkpoint.h"
#include "open/directory.h"
#include "open/folder.h"
#include "open/listed.h"
#include "open/load.h"
#include "open/transforms.h"
#include "source/url.h"

void tmt_batch_free(struct tmt_batch *batch)
{
	TMT_FOR_ITEMS(struct tmt_container *, container, &batch->opened)
		tmt_container_free(*container);
	tmt_container_free(batch->root);
	tmt_container_free(batch->folder);
	tmt_buffer_free(&batch->opened);
	tmt_buffer_free(&batch->containers);
	tmt_buffer_free(&batch->selected);
}

int tmt_fail_in_tensor(struct tmt_error *err, int rc, const struct tmt_container *container,
		       const struct tmt_tensor *tensor)
{
	return tmt_fail_in(err, rc, "%s: tensor '%s'", container->source->name,
			   TMT_SHOW(tensor->name));
}

/* A directory's entries, gathered first because one of them may show it to be a checkpoint. */
struct walk {
	struct tmt_buffer entries; /* tmt_directory_entry, with only `kind` and `path` */
	struct tmt_arena arena;
	tmt_marks marks;
};

static void walk_free(struct walk *walk)
{
	tmt_buffer_free(&walk->entries);
	tmt_arena_free(&walk->arena);
}

static int gather_entry(void *context, const struct tmt_directory_entry *found,
			struct tmt_error *err)
{
	struct walk *walk = context;
	if (found->kind == TMT_ENTRY_PLAIN) {
		walk->marks |= tmt_marks_listing(tmt_marks_of_name(found->name), true);
		return 0;
	}
	struct tmt_directory_entry entry = {
		found->kind, .path = tmt_arena_printf(&walk->arena, "%s", found->path)
	};
	tmt_buffer_add(&walk->entries, &entry, sizeof(entry));
	return entry.path ? tmt_buffer_check(&walk->entries, err) : tmt_fail_memory(err);
}

/* Gives the directory's container if it is a checkpoint, and else its entries. */
static int read_directory(const struct tmt_container *root, const char *path, struct walk *walk,
			  struct tmt_container **out, struct tmt_error *err)
{
	/* A local one is told without listing its chunks; a server's listing is asked for once. */
	if (root->source->is_remote)
		TMT_TRY(tmt_directory_read(root, path, gather_entry, walk, err));
	int rc = !root->source->is_remote || walk->marks ?
			 tmt_checkpoint_open_within(root, path, out, err) :
			 -ENOMEDIUM;
	if (rc == -ENOMEDIUM)
		return root->source->is_remote ?
			       0 :
			       tmt_directory_read(root, path, gather_entry, walk, err);
	walk->entries.len = 0;
	return rc;
}

/* A file or directory that does not open is logged, and the walk goes on. */
static void open_entry(struct tmt_batch *batch, const struct tmt_directory_entry *entry,
		       struct tmt_error *err)
{
	TMT_CLEANUP(walk_free) struct walk walk = { 0 };
	struct tmt_container *root = batch->root, *container = NULL;
	int rc = entry->kind == TMT_ENTRY_DIRECTORY ?
			 read_directory(root, entry->path, &walk, &container, err) :
			 tmt_container_open_within(root, entry->path, &container, err);
	if (rc < 0) {
		tmt_log(TMT_ERROR, "%s", err->text);
		batch->is_incomplete = true;
	}
	if (container)
		tmt_buffer_add(&batch->opened, &container, sizeof(struct tmt_container *));
	if (batch->opened.failed)
		tmt_container_free(container);
	TMT_FOR_ITEMS(struct tmt_directory_entry, below, &walk.entries)
		open_entry(batch, below, err);
}

/* A source that is itself a checkpoint is one container, as a file is. */
static int open_directory(struct tmt_batch *batch, struct tmt_error *err)
{
	TMT_CLEANUP(walk_free) struct walk walk = { 0 };
	struct tmt_container *checkpoint = NULL;
	TMT_TRY(read_directory(batch->root, batch->root->directory, &walk, &checkpoint, err));
	if (checkpoint) {
		batch->folder = batch->root;
		batch->root = checkpoint;
	}
	TMT_FOR_ITEMS(struct tmt_directory_entry, entry, &walk.entries)
		open_entry(batch, entry, err);
	return 0;
}

static bool has_tensors_as_files(const char *source, const struct tmt_options *options)
{
	struct stat status;
	struct tmt_error ignored;
	TMT_AUTOUNLOAD struct tmt_container *folder = NULL;
	return stat(source, &status) == 0 && S_ISDIR(status.st_mode) &&
	       tmt_container_load(source, options, NULL, &folder, &ignored) == 0 &&
	       folder->directory && tmt_folder_has_tensors_as_files(folder);
}

int tmt_batch_open_root(struct tmt_batch *batch, const char *source,
			const struct tmt_options *options, struct tmt_error *err)
{
	struct tmt_options own = *options;
	if (own.folder == TMT_FOLDER_AS_FILES && has_tensors_as_files(source, options))
		own.folder = TMT_FOLDER_AS_MODEL;
	return tmt_container_open(source, &own, &batch->root, err);
}

int tmt_batch_list(struct tmt_batch *batch, const char *source, const struct tmt_options *options,
		   struct tmt_error *err)
{
	if (!batch->root)
		TMT_TRY(tmt_batch_open_root(batch, source, options, err));
	if (batch->root->directory)
		TMT_TRY(open_directory(batch, err));
	if (!batch->root->directory)
		tmt_buffer_add(&batch->containers, &batch->root, sizeof(struct tmt_container *));
	tmt_buffer_add_span(&batch->containers, tmt_buffer_span(&batch->opened));
	return batch->opened.failed || batch->containers.failed ? tmt_fail_memory(err) : 0;
}

static int compare_strings(const void *left, const void *right)
{
	return strcmp(*(const char *const *)left, *(const char *const *)right);
}

/* The shards of a zTensor file stay, since they may have tensors that it does not show. */
static int drop_shards(struct tmt_batch *batch, struct tmt_error *err)
{
	TMT_BUFFER(shards);
	for (size_t i = 0; i < tmt_batch_count(batch); i++) {
		const struct tmt_container *container = tmt_batch_at(batch, i);
		TMT_FOR_ITEMS(struct tmt_source *, source, &container->model->sources)
			if (!container->model->zt &&
			    strcmp((*source)->name, container->source->name) != 0)
				tmt_buffer_add(&shards, &(*source)->name, sizeof(char *));
	}
	tmt_buffer_sort(&shards, sizeof(char *), compare_strings);
	struct tmt_container **containers = TMT_ITEMS(&batch->containers, struct tmt_container *);
	size_t kept = 0;
	for (size_t i = 0; i < tmt_batch_count(batch); i++)
		if (!bsearch(&containers[i]->source->name, tmt_buffer_span(&shards).bytes,
			     TMT_ITEM_COUNT(&shards, char *), sizeof(char *), compare_strings))
			containers[kept++] = containers[i];
	batch->containers.len = kept * sizeof(struct tmt_container *);
	return tmt_buffer_check(&shards, err);
}

/* Matches the tensors and skipped entries of a batch against a command's globs. */
struct matcher {
	struct tmt_batch *batch;
	char *const *globs;
	size_t glob_count;
	bool *has_matched;
	struct tmt_glob_subject subject;
};

static void matcher_free(struct matcher *matcher)
{
	free(matcher->has_matched);
	tmt_glob_subject_free(&matcher->subject);
}

/* Running out of memory marks the list of selected tensors as failed. */
static bool matches(struct matcher *matcher, const struct tmt_container *container,
		    struct tmt_span name, struct tmt_span path)
{
	struct tmt_error ignored;
	if (matcher->glob_count == 0)
		return true;
	if (tmt_glob_subject_set(&matcher->subject, container->file, name, path,
				 container->options.tree, &ignored) < 0) {
		matcher->batch->selected.failed = true;
		return false;
	}
	return tmt_globs_match((const char *const *)matcher->globs, matcher->glob_count,
			       &matcher->subject, matcher->has_matched);
}

void tmt_loss_add(struct tmt_loss *loss, const struct tmt_container *container,
		  const struct tmt_skipped *entry)
{
	if (loss->count == 0)
		*loss = (struct tmt_loss){ .first = entry, .container = container };
	loss->count++;
	loss->damaged_count += entry->kind == TMT_SKIP_DAMAGED;
}

static void count_loss(struct matcher *matcher)
{
	struct tmt_loss *loss = &matcher->batch->loss;
	*loss = (struct tmt_loss){ 0 };
	for (size_t i = 0; i < tmt_batch_count(matcher->batch); i++) {
		const struct tmt_container *container = tmt_batch_at(matcher->batch, i);
		TMT_FOR_SKIPPED(entry, container->model) {
			if (entry->kind == TMT_SKIP_OBJECT ||
			    !matches(matcher, container, entry->name, TMT_NO_SPAN))
				continue;
			tmt_loss_add(loss, container, entry);
		}
	}
}

int tmt_batch_open(struct tmt_batch *batch, const char *source, const struct tmt_options *options,
		   struct tmt_error *err)
{
	TMT_TRY(tmt_batch_list(batch, source, options, err));
	TMT_TRY(drop_shards(batch, err));
	count_loss(&(struct matcher){ .batch = batch });
	if (!batch->root->directory || batch->is_incomplete)
		return 0;
	size_t tensors = 0;
	for (size_t i = 0; i < tmt_batch_count(batch); i++)
		tensors += tmt_model_count(tmt_batch_at(batch, i)->model);
	const char *name = batch->root->source->name;
	if (tmt_batch_count(batch) == 0)
		return tmt_fail(err, ENOENT, "%s: there is no tensor file in it", name);
	if (tensors + batch->loss.count == 0 && !tmt_selection_has_globs(&options->transform))
		return tmt_fail(err, ENOENT, "%s: its files hold no tensors", name);
	return 0;
}

int tmt_batch_check_globs(const struct tmt_batch *batches, size_t count, struct tmt_error *err)
{
	TMT_BUFFER(containers);
	TMT_FOR_EACH(batch, batches, count) {
		/* The file that did not open is a failure already, and may hold the match. */
		if (batch->is_incomplete)
			return 0;
		tmt_buffer_add_span(&containers, tmt_buffer_span(&batch->containers));
	}
	TMT_TRY(tmt_buffer_check(&containers, err));
	return tmt_transforms_check_globs(TMT_ITEMS(&containers, const struct tmt_container *),
					  TMT_ITEM_COUNT(&containers, struct tmt_container *), err);
}

int tmt_batch_check_loss(const struct tmt_batch *batch, struct tmt_error *err)
{
	const struct tmt_loss *loss = &batch->loss;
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

int tmt_batch_open_model(struct tmt_batch *batch, const char *source,
			 const struct tmt_options *options, const struct tmt_container **out,
			 struct tmt_error *err)
{
	struct tmt_options own = *options;
	if (own.folder == TMT_FOLDER_AS_FILES)
		own.folder = TMT_FOLDER_AS_ANY_MODEL;
	TMT_TRY(tmt_batch_open(batch, source, &own, err));
	*out = batch->root;
	return 0;
}

static int select_tensors(struct matcher *matcher, const struct tmt_container *container,
			  struct tmt_error *err)
{
	TMT_BUFFER(sorted);
	if (tmt_model_count(container->model) > 0 && !tmt_model_at(container->model, 0)->path.bytes)
		TMT_TRY(tmt_paths_assign(container->model, container->options.tree,
					 container->source->name, err));
	tmt_index_sort(&sorted, container->model);
	TMT_FOR_ITEMS(struct tmt_tensor *, tensor, &sorted) {
		struct tmt_selected selected = { container, *tensor };
		if (matches(matcher, container, selected.tensor->name, selected.tensor->path))
			tmt_buffer_add(&matcher->batch->selected, &selected, sizeof(selected));
	}
	return tmt_buffer_check(&sorted, err);
}

int tmt_batch_select(struct tmt_batch *batch, const char *source, const struct tmt_options *options,
		     char *const *globs, size_t glob_count, struct tmt_error *err)
{
	if (tmt_batch_count(batch) == 0)
		TMT_TRY(tmt_batch_open(batch, source, options, err));
	TMT_TRY(tmt_batch_check_globs(batch, 1, err));
	batch->selected.len = 0;
	TMT_CLEANUP(matcher_free)
	struct matcher matcher = { batch, globs, glob_count,
				   .has_matched = calloc(glob_count + 1, sizeof(bool)) };
	if (!matcher.has_matched)
		return tmt_fail_memory(err);
	for (size_t i = 0; i < tmt_batch_count(batch); i++)
		TMT_TRY(select_tensors(&matcher, tmt_batch_at(batch, i), err));
	count_loss(&matcher);
	TMT_TRY(tmt_buffer_check(&batch->selected, err));
	/* A glob may be a URL with a password that was given in the wrong place. */
	TMT_BUFFER(shown);
	for (size_t i = 0; i < glob_count; i++)
		if (!matcher.has_matched[i])
			return tmt_fail(err, ENOENT,
					"%s: no tensor matches '%s'; 'tensormount ls' lists them",
					batch->root->source->name,
					tmt_url_add_public(&shown, globs[i]));
	return 0;
}
