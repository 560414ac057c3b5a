#include "batch/convert.h"

#include "base/log.h"
#include "batch/convert_folder.h"
#include "batch/limits.h"
#include "batch/merge.h"
#include "batch/zt_writer.h"
#include "format/export.h"
#include "format/format_hint.h"
#include "model/side_file.h"

#include <sys/file.h>

#define MAX_ALIGNMENT TMT_GIB

struct sources {
	struct tmt_batch *batches;
	const struct tmt_container **containers;
	size_t count;
};

static const struct tmt_format *format_of(const struct tmt_conversion *conversion)
{
	struct tmt_span path = tmt_span_of(conversion->destination);
	if (tmt_span_ends(path, ".zt"))
		return conversion->options->new_version->format;
	for (size_t i = 0; tmt_format_writable(i); i++)
		if (tmt_span_ends(path, tmt_format_writable(i)->extension))
			return tmt_format_writable(i);
	return NULL;
}

static int refuse_extension(const char *path, struct tmt_error *err)
{
	TMT_BUFFER(known);
	for (size_t i = 0; tmt_format_writable(i); i++)
		tmt_buffer_printf(&known, "%s%s", tmt_format_writable(i + 1) ? ", " : " or ",
				  tmt_format_writable(i)->extension);
	return tmt_fail(
		err, EINVAL,
		"%s: the name of the new file must end in .zt%s, and that of a folder in a slash",
		path, tmt_buffer_string(&known));
}

static bool writes_zt(const struct tmt_conversion *conversion)
{
	return format_of(conversion) == conversion->options->new_version->format;
}

static bool writes_folder(const struct tmt_conversion *conversion)
{
	return tmt_span_ends(tmt_span_of(conversion->destination), "/");
}

int tmt_conversion_check(const struct tmt_conversion *conversion, struct tmt_error *err)
{
	const struct tmt_options *options = conversion->options;
	uint64_t alignment = conversion->alignment, least = options->new_version->alignment;
	if (strstr(conversion->destination, "://"))
		return tmt_fail(err, EINVAL, "the new file must be a local one");
	if (!format_of(conversion) && !writes_folder(conversion))
		return refuse_extension(conversion->destination, err);
	if (conversion->shard_size && !writes_folder(conversion))
		return tmt_fail(err, EINVAL,
				"--shard-size is only for a folder, whose name ends in a slash");
	if (!writes_zt(conversion) &&
	    (alignment || options->compress || options->new_version != &tmt_zt2))
		return tmt_fail(err, EINVAL,
				"--align, 'compress' and 'zt' are only for a .zt file");
	if (alignment &&
	    (alignment < least || alignment > MAX_ALIGNMENT || alignment & (alignment - 1)))
		return tmt_fail(err, EINVAL, "--align takes a power of two from %" PRIu64 " to 1G",
				least);
	if (options->overlay && conversion->source_count > 1)
		return tmt_fail(err, EINVAL, "an overlay belongs to one source");
	if (options->transform.adapters.len > 0 && conversion->source_count > 1)
		return tmt_fail(err, EINVAL, "option 'lora' needs the base as one source");
	return 0;
}

static void sources_free(struct sources *sources)
{
	for (size_t i = 0; i < sources->count; i++)
		tmt_batch_free(&sources->batches[i]);
	free(sources->batches);
	free(sources->containers);
}

/* A PEFT adapter of any kind, or LoRA's factors as PEFT, kohya and llama.cpp name them. */
static bool is_adapter(const struct tmt_model *model)
{
	static const char *const factors[] = { ".lora_A.", ".lora_embedding_A", ".lora_down.",
					       ".weight.lora_a" };
	bool has_config = tmt_side_file_find(model, TMT_SPAN("adapter_config.json"));
	TMT_FOR_TENSORS(tensor, model) {
		if (has_config && tmt_span_starts(tensor->key, "base_model."))
			return true;
		TMT_FOR_ARRAY(factor, factors)
			if (tmt_span_contains(tensor->key, *factor))
				return true;
	}
	return false;
}

static int refuse_adapters(const struct sources *sources, struct tmt_error *err)
{
	for (size_t i = 0; i < sources->count && sources->count > 1; i++)
		if (is_adapter(sources->containers[i]->model))
			return tmt_fail(
				err, EINVAL,
				"%s: it is an adapter, and would only be put beside the other sources; "
				"'tensormount convert -o lora=ADAPTER BASE NEW' merges a PEFT LoRA",
				sources->containers[i]->source->name);
	return 0;
}

static int open_sources(const struct tmt_conversion *conversion, struct sources *sources,
			struct tmt_error *err)
{
	sources->batches = calloc(conversion->source_count, sizeof(*sources->batches));
	sources->containers = calloc(conversion->source_count, sizeof(*sources->containers));
	if (!sources->batches || !sources->containers)
		return tmt_fail_memory(err);
	sources->count = conversion->source_count;
	/* Each source has a cache of its own. */
	struct tmt_options options = *conversion->options;
	options.cache_size /= sources->count;
	options.no_side_files = conversion->no_side_files;
	for (size_t i = 0; i < sources->count; i++)
		TMT_TRY(tmt_batch_open_model(&sources->batches[i], conversion->sources[i], &options,
					     &sources->containers[i], err));
	TMT_TRY(refuse_adapters(sources, err));
	TMT_TRY(tmt_batch_check_globs(sources->batches, sources->count, err));
	for (size_t i = 0; i < sources->count && !conversion->accepts_loss; i++)
		TMT_TRY(tmt_batch_check_loss(&sources->batches[i], err));
	return 0;
}

static int check_destination(const struct tmt_conversion *conversion, struct tmt_error *err)
{
	struct stat status;
	const char *path = conversion->destination;
	if (writes_folder(conversion))
		return tmt_convert_check_folder(conversion, err);
	if (lstat(path, &status) < 0)
		return errno == ENOENT ? 0 : tmt_fail_errno(err, "%s: cannot create", path);
	if (S_ISDIR(status.st_mode))
		return tmt_fail(err, EISDIR, "%s: it is a directory", path);
	if (!conversion->replace)
		return tmt_fail(err, EEXIST, "%s: it exists; --force replaces it", path);
	return 0;
}

static struct tmt_audience audience_of(const struct sources *sources)
{
	struct tmt_audience audience = { 0 };
	for (size_t i = 0; i < sources->count; i++)
		audience = tmt_audience_common(audience, sources->containers[i]->audience);
	return audience;
}

static int check_space(const struct tmt_conversion *conversion, const struct tmt_model *model,
		       int fd, struct tmt_error *err)
{
	struct tmt_space_needed needed = { 0 };
	TMT_FOR_TENSORS(tensor, model)
		tmt_space_needed_add(&needed, tensor, tmt_tensor_size(tensor));
	/* A zTensor file stores equal tensors once. */
	uint64_t least = !writes_zt(conversion)	       ? needed.total :
			 conversion->options->compress ? 0 :
							 needed.largest;
	return tmt_space_check(&needed, least, fd, err);
}

static int write_file(const struct tmt_conversion *conversion, const struct sources *sources,
		      struct tmt_model *model, struct tmt_output *output, struct tmt_error *err)
{
	struct tmt_runtime *runtime = sources->containers[0]->runtime;
	const struct tmt_format *format = format_of(conversion);
	TMT_AUTOSTREAM struct tmt_stream *exported = NULL;
	TMT_TRY(writes_zt(conversion) ?
			tmt_zt_plan(runtime, model, conversion->options->new_version, err) :
			tmt_export_open(format, runtime, model, true, &exported, err));

	TMT_NEW_FILE(file);
	file.audience = audience_of(sources);
	if (writes_zt(conversion))
		TMT_FOR_SIDE_FILES(stored, model)
	file.audience = tmt_audience_common(file.audience, stored->parts->source->audience);
	output->has_failed = true;
	TMT_TRY(tmt_new_file_open(&file, conversion->destination, err));
	TMT_TRY(check_space(conversion, model, file.fd, err));
	*output = (struct tmt_output){ .fd = file.fd, .progress = conversion->progress };
	if (exported) {
		conversion->progress->total = exported->size;
		TMT_TRY(tmt_output_copy(output, exported, err));
	} else {
		TMT_TRY(tmt_zt_write(runtime, model, conversion->options, conversion->alignment,
				     &file, output, err));
	}

	uint64_t size;
	output->has_failed = true;
	TMT_TRY(tmt_new_file_read_back(&file, format, runtime, tmt_model_count(model), &size, err));
	return tmt_new_file_publish(&file, conversion->destination, conversion->replace, err);
}

/* A folder may hold more than its owner remembers, so what goes into one file is named. */
static void name_side_files(const struct tmt_conversion *conversion, const struct tmt_model *model)
{
	TMT_BUFFER(names);
	TMT_FOR_SIDE_FILES(file, model)
	tmt_buffer_add(&names, &file->name, sizeof(file->name));
	if (writes_zt(conversion))
		tmt_log_names(TMT_NOTICE, conversion->destination, "stored with the side files",
			      &names);
	else if (!writes_folder(conversion))
		tmt_log_names(TMT_WARNING, conversion->destination,
			      "its format cannot hold the side files", &names);
}

int tmt_convert(const struct tmt_conversion *conversion, struct tmt_error *err)
{
	const char *path = conversion->destination;
	TMT_CLEANUP(sources_free) struct sources sources = { 0 };
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_TRY(check_destination(conversion, err));
	/* Lock out writers of the old file, which would go on saving into it once unlinked. */
	TMT_AUTOCLOSE int held = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
	if (held >= 0 && flock(held, LOCK_SH | LOCK_NB) < 0 && errno == EWOULDBLOCK)
		return tmt_fail(err, EBUSY, "%s: a mount is writing it; unmount that first", path);
	TMT_TRY(open_sources(conversion, &sources, err));
	TMT_TRY(tmt_merge(sources.containers, sources.count, &model, err));

	if (conversion->no_side_files)
		model->files.len = 0;

	struct tmt_output output = { 0 };
	int rc = writes_folder(conversion) ?
			 tmt_convert_to_folder(conversion, sources.containers[0]->runtime, model,
					       audience_of(&sources), err) :
			 write_file(conversion, &sources, model, &output, err);
	if (rc < 0 && output.has_failed)
		return tmt_fail_in(err, rc, "%s", path);
	if (rc < 0)
		return tmt_fail_in(err, rc, "cannot convert %s%s to %s",
				   sources.containers[0]->source->name,
				   sources.count > 1 ? " and the rest" : "", path);
	name_side_files(conversion, model);
	TMT_FOR_EACH(batch, sources.batches, sources.count)
		if (batch->loss.count > 0)
			tmt_log(TMT_WARNING, "%s lacks the %zu skipped %s of %s", path,
				batch->loss.count, batch->loss.count == 1 ? "entry" : "entries",
				batch->root->source->name);
	return 0;
}
