#include "format/recognize.h"

#include "base/path.h"
#include "format/format_hint.h"
#include "format/raw.h"
#include "source/file.h"
#include "stream/codec/wrapped.h"

#include <limits.h>
#include <stdio.h>

/* Room for the metadata that comes before an index's map, or a zip's first few members. */
enum { HEAD_BYTES = 4096 };

/* Files that are not weights have these names too. */
static const char *const vague_names[] = { "*.bin", "*.idx", NULL };

struct candidate {
	char name[NAME_MAX + 1]; /* less .gz or .zst */
	struct tmt_span head;
	struct tmt_source *source; /* NULL if `head` was decompressed */
};

static void set_name(struct candidate *file, const char *name)
{
	snprintf(file->name, sizeof(file->name), "%s", name);
	if (tmt_name_matches(file->name, (const char *const[]){ "*.gz", "*.zst", "*.zstd", NULL }))
		*strrchr(file->name, '.') = '\0';
}

bool tmt_is_tensor_file_name(const char *name)
{
	struct candidate file;
	set_name(&file, name);
	return !tmt_name_is_leftover(name) &&
	       (tmt_format_of_name(file.name) ||
		tmt_name_matches(file.name, tmt_format_shard_index.file_names));
}

static bool is_index(const struct candidate *file)
{
	/* Any other extension, such as .bak, marks a copy that no loader would use. */
	bool may_be_json = !strchr(file->name, '.') ||
			   tmt_name_matches(file->name, (const char *const[]){ "*.json", NULL });
	return tmt_name_matches(file->name, tmt_format_shard_index.file_names) ||
	       (may_be_json && tmt_span_starts(tmt_span_trim_text(file->head), "{") &&
		tmt_span_contains(file->head, "\"weight_map\""));
}

static int has_magic(struct tmt_runtime *runtime, const struct candidate *file,
		     struct tmt_error *err)
{
	const struct tmt_format *format =
		tmt_format_probe(file->head, file->source ? file->source->size : file->head.len);
	if (format && format->confirm)
		return format->confirm(runtime, file->source, file->head, err);
	if (format && (!format->needs_usual_name || format == tmt_format_of_name(file->name)))
		return 1;
	return file->source && tmt_format_search(file->source, file->head);
}

static int holds_tensors(struct tmt_runtime *runtime, const struct candidate *file,
			 struct tmt_error *err)
{
	bool has_usual_name = tmt_format_of_name(file->name);
	if (is_index(file) || (has_usual_name && tmt_format_hint_is_placeholder(file->head)))
		return 1;
	if (tmt_looks_like_text(file->head))
		return 0;
	if (has_usual_name && !tmt_name_matches(file->name, vague_names))
		return 1;
	return has_magic(runtime, file, err);
}

static int holds_compressed_tensors(struct tmt_runtime *runtime, struct candidate file,
				    struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stored = NULL;
	TMT_TRY(tmt_range_open(runtime, file.source, 0, file.source->size, &stored, err));
	TMT_CLEANUP(tmt_decoder_free)
	struct tmt_decoder decoder = { .stored = stored, .codec = tmt_wrapping_codec(file.head) };
	char bytes[HEAD_BYTES];
	size_t len = 0;
	/* In steps, so that a truncated file is still judged by the bytes that do decode. */
	int rc = 0;
	for (size_t got = 1; rc == 0 && got > 0 && len < sizeof(bytes); len += rc == 0 ? got : 0)
		rc = tmt_decoder_read(&decoder, bytes + len, tmt_min(16, sizeof(bytes) - len), &got,
				      err);
	if (rc < 0 && rc != -EBADMSG)
		return rc;
	if (rc < 0 && tmt_is_tensor_file_name(file.name))
		return 1;
	file.head = (struct tmt_span){ bytes, len };
	file.source = NULL;
	return holds_tensors(runtime, &file, err);
}

int tmt_is_tensor_file(struct tmt_runtime *runtime, const char *path, struct tmt_error *err)
{
	const char *name = tmt_path_file_name(path);
	if (tmt_name_is_leftover(name) || tmt_format_hint_of_name(name))
		return 0;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	int rc = tmt_file_open(path, &source, err);
	if (rc == -EACCES || rc == -EPERM)
		return tmt_is_tensor_file_name(name);
	TMT_TRY(rc);
	rc = tmt_source_holds_tensors(runtime, source, err);
	/* A tensor may be called anything, and start with any bytes. */
	return rc > 0 ? tmt_rawness_of(source) != TMT_RAW : rc;
}

int tmt_source_holds_tensors(struct tmt_runtime *runtime, struct tmt_source *source,
			     struct tmt_error *err)
{
	char bytes[HEAD_BYTES];
	struct candidate file = { .head = { bytes, tmt_min(source->size, sizeof(bytes)) },
				  .source = source };
	set_name(&file, tmt_path_file_name(source->name));
	TMT_TRY(tmt_source_read(source, bytes, file.head.len, 0, err));
	if (tmt_wrapping_codec(file.head))
		return holds_compressed_tensors(runtime, file, err);
	return holds_tensors(runtime, &file, err);
}
