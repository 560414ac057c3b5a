#include "batch/convert_folder.h"

#include "base/log.h"
#include "base/path.h"
#include "batch/limits.h"
#include "batch/output.h"
#include "format/format_hint.h"
#include "format/hf/folder.h"
#include "store/new_file.h"
#include "store/new_folder.h"

#include <dirent.h>

static int is_real_entry(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
	       strcmp(entry->d_name, TMT_STAGING_NAME) != 0;
}

/* Adds the names in a directory as tmt_spans. */
static int list_names(const char *path, struct tmt_buffer *names, struct tmt_arena *arena,
		      struct tmt_error *err)
{
	TMT_AUTOFREE struct dirent **entries = NULL;
	int count = scandir(path, &entries, is_real_entry, versionsort);
	if (count < 0)
		return errno == ENOENT ? 0 : tmt_fail_errno(err, "%s", path);
	for (int i = 0; i < count; i++) {
		struct tmt_span name = tmt_arena_copy(arena, tmt_span_of(entries[i]->d_name));
		names->failed |= !name.bytes;
		tmt_buffer_add(names, &name, sizeof(name));
		free(entries[i]);
	}
	return tmt_buffer_check(names, err);
}

int tmt_convert_check_folder(const struct tmt_conversion *conversion, struct tmt_error *err)
{
	TMT_BUFFER(names);
	TMT_ARENA(arena);
	TMT_TRY(list_names(conversion->destination, &names, &arena, err));
	if (names.len > 0 && !conversion->replace)
		return tmt_fail(err, EEXIST,
				"%s: it exists and is not empty; --force replaces the model in it",
				conversion->destination);
	return 0;
}

static bool has_path(const struct tmt_hf_folder *folder, const char *path)
{
	size_t len = strlen(path);
	TMT_FOR_HF_FILES(file, folder)
	if (strncmp(file->path, path, len) == 0 && (!file->path[len] || file->path[len] == '/'))
		return true;
	return false;
}

/* Looks at what one of the destination's directories has besides the new files. A loader would take
 * the safetensors of an earlier model for ours, so those go. The rest is added to `kept`. */
static int find_leftovers(const struct tmt_hf_folder *folder, struct tmt_span directory,
			  struct tmt_new_folder *output, struct tmt_buffer *kept,
			  struct tmt_arena *arena, struct tmt_error *err)
{
	static const char *const old_weights[] = {
		"model.safetensors*",
		"model-*.safetensors",
		"diffusion_pytorch_model.safetensors*",
		"diffusion_pytorch_model-*.safetensors",
		"adapter_model.safetensors",
		NULL,
	};
	TMT_BUFFER(names);
	const char *whole = tmt_arena_printf(arena, "%s/%.*s", output->path, (int)directory.len,
					     directory.bytes);
	TMT_TRY(whole ? list_names(whole, &names, arena, err) : tmt_fail_memory(err));
	TMT_FOR_ITEMS(struct tmt_span, name, &names) {
		const char *path = tmt_arena_printf(arena, "%.*s%s", (int)directory.len,
						    directory.bytes, name->bytes);
		if (!path)
			return tmt_fail_memory(err);
		if (name->bytes[0] == '.' || has_path(folder, path))
			continue;
		if (tmt_name_matches(name->bytes, old_weights) &&
		    tmt_name_matches(name->bytes, TMT_WORDS("*.safetensors", "*.json")))
			TMT_TRY(tmt_new_folder_remove(output, path, err));
		else
			tmt_buffer_add(kept, &(struct tmt_span){ path, strlen(path) },
				       sizeof(struct tmt_span));
	}
	return 0;
}

static int publish(const struct tmt_hf_folder *folder, struct tmt_new_folder *output,
		   struct tmt_error *err)
{
	TMT_BUFFER(kept);
	TMT_ARENA(arena);
	struct tmt_span previous = TMT_NO_SPAN;
	TMT_FOR_HF_FILES(file, folder)
	{
		struct tmt_span directory = { file->path, (size_t)(tmt_path_file_name(file->path) -
								   file->path) };
		if (file->side_file || (previous.bytes && tmt_span_equal(directory, previous)))
			continue;
		TMT_TRY(find_leftovers(folder, previous = directory, output, &kept, &arena, err));
	}
	TMT_TRY(tmt_new_folder_publish(output, err));
	tmt_log_names(TMT_WARNING, output->path, "these were there before, and stay", &kept);
	return 0;
}

static int write_file(const struct tmt_hf_folder *folder, const struct tmt_hf_file *from,
		      struct tmt_new_folder *to, struct tmt_progress *progress,
		      struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_NEW_FILE(file);
	const char *staged;
	TMT_TRY(tmt_hf_file_open(folder, from, &stream, err));
	if (from->side_file)
		file.audience = from->side_file->parts->source->audience;
	TMT_TRY(tmt_new_folder_add(to, from->path, &file, &staged, err));
	TMT_TRY(tmt_output_copy(&(struct tmt_output){ .fd = file.fd, .progress = progress }, stream,
				err));
	uint64_t size;
	if (from->shard)
		TMT_TRY(tmt_new_file_read_back(&file, &tmt_format_safetensors, folder->runtime,
					       tmt_model_count(from->shard), &size, err));
	return tmt_new_file_publish(&file, staged, false, err);
}

int tmt_convert_to_folder(const struct tmt_conversion *conversion, struct tmt_runtime *runtime,
			  struct tmt_model *model, struct tmt_audience audience,
			  struct tmt_error *err)
{
	TMT_AUTOHFFOLDER struct tmt_hf_folder *folder = NULL;
	struct tmt_hf_settings settings = { .shard_size = conversion->shard_size ?:
								  conversion->options->shard_size,
					    .cuts_anew = conversion->shard_size > 0,
					    .verify = conversion->options->verify };
	TMT_TRY(tmt_hf_folder_new(runtime, model, settings, &folder, err));
	struct tmt_space_needed needed = { 0 };
	TMT_FOR_HF_FILES(file, folder)
	{
		if (file->failure)
			return tmt_fail(err, ENOTSUP, "%s", file->failure);
		needed.total += file->size;
	}
	conversion->progress->total = needed.total;

	TMT_NEW_FOLDER(output);
	TMT_TRY(tmt_new_folder_open(&output, conversion->destination, audience, err));
	TMT_TRY(tmt_space_check(&needed, needed.total, output.staging_fd, err));
	TMT_FOR_HF_FILES(file, folder)
	{
		int rc = write_file(folder, file, &output, conversion->progress, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "%s", file->path);
	}
	return publish(folder, &output, err);
}
