#include "batch/commit_model.h"

#include "base/log.h"
#include "batch/limits.h"
#include "batch/merge.h"
#include "edit/tensor_writer.h"
#include "format/zt/plan.h"
#include "open/load.h"
#include "open/states.h"
#include "overlay/overlay.h"
#include "source/file.h"
#include "store/new_file.h"

#include <sys/stat.h>

struct job {
	const struct tmt_commit *commit;
	struct tmt_batch batch;
	const struct tmt_container *source;
	struct tmt_model *model; /* the source's, as it will be stored */
	struct tmt_container *file;
	bool is_new; /* we made the file, and nobody has written to it */
};

static void close_source(struct job *job)
{
	tmt_model_unref(TMT_TAKE(job->model));
	tmt_batch_free(&job->batch);
	job->batch = (struct tmt_batch){ 0 };
}

static void job_free(struct job *job)
{
	close_source(job);
	tmt_container_unload(job->file);
}

static int open_source(struct job *job, struct tmt_error *err)
{
	const struct tmt_commit *commit = job->commit;
	struct tmt_options options = *commit->options;
	options.cache_size /= 2; /* the file has the other half */
	options.no_side_files = commit->no_side_files;
	TMT_TRY(tmt_batch_open_model(&job->batch, commit->source, &options, &job->source, err));
	TMT_TRY(tmt_batch_check_globs(&job->batch, 1, err));
	if (!commit->accepts_loss)
		TMT_TRY(tmt_batch_check_loss(&job->batch, err));
	TMT_TRY(tmt_merge(&job->source, 1, &job->model, err));
	if (commit->no_side_files)
		job->model->files.len = 0;
	return 0;
}

static int create_if_missing(struct job *job, struct tmt_error *err)
{
	struct stat status;
	job->is_new = lstat(job->commit->path, &status) < 0;
	if (!job->is_new)
		return 0;
	struct tmt_audience audience = job->source->audience;
	TMT_FOR_SIDE_FILES(file, job->model)
	if (file->parts->source)
		audience = tmt_audience_common(audience, file->parts->source->audience);
	job->commit->before_changing();
	return tmt_create_container(job->commit->path, job->commit->options->new_version, audience,
				    err);
}

/* As it is stored, so that its side files are among its tensors. */
static int open_file(struct job *job, struct tmt_error *err)
{
	const char *path = job->commit->path;
	int rc = create_if_missing(job, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", path);
	struct tmt_options options = tmt_options_default();
	options.access = TMT_WRITE_OR_FAIL;
	options.cache_size = job->commit->options->cache_size / 2;
	rc = tmt_container_load(path, &options, NULL, &job->file, err);
	/* Another writer may have been quicker to lock the new file, which is then theirs. */
	if (rc < 0 && job->is_new && (rc == -EROFS || rc == -EACCES || rc == -ENOLCK))
		unlink(path);
	TMT_TRY(rc);
	const struct tmt_zt_file *zt = job->file->model->zt;
	job->is_new &= tmt_span_equal(zt->manifest, zt->version->empty_manifest);
	return 0;
}

static int check_file(const struct job *job, struct tmt_error *err)
{
	const struct tmt_commit *commit = job->commit;
	if (tmt_cbor_get(job->file->model->attributes, TMT_OVERLAY_KEY).bytes)
		return tmt_fail(err, EINVAL,
				"it is an overlay, which holds only changes to its base");
	if (tmt_store_version(job->file->store) != &tmt_zt2 &&
	    (commit->options->delta || commit->options->planes))
		return tmt_fail(err, EINVAL, "option '%s' needs a zTensor 2 file",
				commit->options->delta ? "delta" : "planes");
	if (commit->name)
		TMT_TRY(tmt_states_check_name(job->file, tmt_span_of(commit->name), err));
	struct tmt_space_needed needed = { 0 };
	TMT_FOR_TENSORS(tensor, job->model) {
		tmt_space_needed_add(&needed, tensor, tmt_tensor_size(tensor));
		commit->progress->total += tmt_tensor_size(tensor);
	}
	return tmt_space_check(&needed, 0, job->file->source->fd, err);
}

static int offer_model(struct tmt_tensor_writer *writer, const struct tmt_model *model,
		       struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, model)
		TMT_TRY(tmt_tensor_writer_offer(writer, tensor, err));
	return 0;
}

/* A state that cannot be read only has nothing to share. */
static int offer_states(struct tmt_tensor_writer *writer, const struct tmt_container *file,
			struct tmt_error *err)
{
	TMT_HISTORY(history);
	TMT_TRY(offer_model(writer, file->model, err));
	TMT_TRY(tmt_states_list(file, &history, err));
	TMT_FOR_STATES(state, &history) {
		TMT_AUTOMODEL struct tmt_model *model = NULL;
		if (tmt_state_read(tmt_states_file(file), state, history.size, &model, err) == 0)
			TMT_TRY(offer_model(writer, model, err));
	}
	return 0;
}

static int compare_keys(const void *left, const void *right)
{
	return tmt_span_compare((*(const struct tmt_tensor *const *)left)->key,
				(*(const struct tmt_tensor *const *)right)->key);
}

static int write_tensor(const struct job *job, struct tmt_tensor_writer *writer,
			const struct tmt_tensor *from, const struct tmt_tensor *before,
			struct tmt_transaction *transaction, struct tmt_error *err)
{
	struct tmt_tensor *after;
	int rc = tmt_tensor_writer_write(writer, from, before, &after, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "tensor '%s' of %s", TMT_SHOW(from->key),
				   job->source->source->name);
	rc = tmt_transaction_add(transaction, (struct tmt_change){ before, after }, err);
	tmt_tensor_unref(after);
	return rc;
}

/* Goes through the old and the new tensors together, in the order of their keys. */
static int write_tensors(const struct job *job, struct tmt_tensor_writer *writer,
			 struct tmt_transaction *transaction, struct tmt_error *err)
{
	TMT_BUFFER(list);
	TMT_FOR_TENSORS(tensor, job->file->model)
		tmt_buffer_add(&list, &tensor, sizeof(struct tmt_tensor *));
	TMT_TRY(tmt_buffer_check(&list, err));
	tmt_buffer_sort(&list, sizeof(struct tmt_tensor *), compare_keys);
	size_t old_count = tmt_model_count(job->file->model),
	       new_count = tmt_model_count(job->model);
	for (size_t i = 0, j = 0; i < old_count || j < new_count;) {
		const struct tmt_tensor *old =
			i < old_count ? TMT_ITEMS(&list, struct tmt_tensor *)[i] : NULL;
		const struct tmt_tensor *new = j < new_count ? tmt_model_at(job->model, j) : NULL;
		int order = !new ? -1 : !old ? 1 : compare_keys(&old, &new);
		if (order < 0)
			TMT_TRY(tmt_transaction_add(transaction, (struct tmt_change){ old, NULL },
						    err));
		else
			TMT_TRY(write_tensor(job, writer, new, order ? NULL : old, transaction,
					     err));
		i += order <= 0;
		j += order >= 0;
	}
	return 0;
}

static int replace_attributes(const struct job *job, struct tmt_transaction *transaction,
			      struct tmt_error *err)
{
	struct tmt_span old = job->file->model->attributes, new = job->model->attributes;
	if (tmt_cbor_count(old) == 0 && tmt_cbor_count(new) == 0)
		return 0;
	return tmt_transaction_set_attributes(transaction, new.bytes ? new : TMT_SPAN("\xa0"), err);
}

static int store_model(struct job *job, struct tmt_commit_report *report, struct tmt_error *err)
{
	const struct tmt_commit *commit = job->commit;
	struct tmt_container *file = job->file;
	report->tensors = tmt_model_count(job->model);
	report->side_files = TMT_ITEM_COUNT(&job->model->files, struct tmt_tensor);
	TMT_TRY(tmt_zt_plan(job->source->runtime, job->model, tmt_store_version(file->store), err));
	TMT_TRY(check_file(job, err));

	TMT_CLEANUP(tmt_tensor_writer_free)
	struct tmt_tensor_writer writer = {
		.store = file->store,
		.runtime = file->runtime,
		.options = commit->options,
		.source_runtime = job->source->runtime,
		.progress = &commit->progress->done,
		.stop = commit->stop,
	};
	TMT_TRANSACTION(transaction);
	TMT_TRY(offer_states(&writer, file, err));
	commit->before_changing();
	TMT_TRY(write_tensors(job, &writer, &transaction, err));
	TMT_TRY(replace_attributes(job, &transaction, err));

	/* Naming may fail after the tensors have been committed, so from here on they stay. */
	tmt_tensor_writer_keep(&writer);
	TMT_TRY(commit->name ? tmt_states_keep(file, &transaction, tmt_span_of(commit->name), err) :
			       tmt_store_commit(file->store, &transaction, err));
	report->size = writer.size;
	report->shared_size = writer.shared_size;
	report->stored_size = writer.stored_size;
	return 0;
}

/* A folder may hold more than its owner remembers, so what goes into the file is named. */
static void tell_contents(const struct job *job)
{
	const char *path = job->commit->path;
	TMT_BUFFER(names);
	TMT_FOR_SIDE_FILES(file, job->model)
	tmt_buffer_add(&names, &file->name, sizeof(file->name));
	tmt_log_names(TMT_NOTICE, path, "stored with the side files", &names);
	size_t lost = job->batch.loss.count;
	if (lost > 0)
		tmt_log(TMT_WARNING, "%s lacks the %zu skipped %s of %s", path, lost,
			lost == 1 ? "entry" : "entries", job->source->source->name);
}

int tmt_commit_model(const struct tmt_commit *commit, struct tmt_commit_report *report,
		     struct tmt_error *err)
{
	TMT_CLEANUP(job_free) struct job job = { .commit = commit };
	TMT_TRY(open_source(&job, err));
	TMT_TRY(open_file(&job, err));
	int rc = store_model(&job, report, err);
	if (rc == 0)
		tell_contents(&job);
	/* It may be the file itself, whose end is cut off at once only if nobody has it open. */
	close_source(&job);
	tmt_file_announce_closing(job.file->source);
	/* After a failure, this cuts off the room that was made. */
	struct tmt_error ignored;
	int finished = tmt_store_finish(job.file->store, rc < 0 ? &ignored : err);
	rc = rc ?: finished;
	if (rc < 0 && job.is_new)
		unlink(commit->path);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", commit->path) : 0;
}
