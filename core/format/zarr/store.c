/* Reads the keys of a Zarr store, which are files or the entries of an OCDBT database. */
#include "base/json.h"
#include "base/path.h"
#include "base/units.h"
#include "format/format_hint.h"
#include "format/zarr/zarr.h"
#include "source/memory.h"

int tmt_zarr_open_key(struct tmt_runtime *runtime, const struct zarr_store *store, const char *key,
		      struct tmt_stream **out, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *file = NULL;
	if (!store->database) {
		TMT_TRY(tmt_fileset_open(store->files, key, &file, err));
		return tmt_range_open(runtime, file, 0, file->size, out, err);
	}
	const struct tmt_ocdbt_entry *entry = tmt_ocdbt_find(store->database, tmt_span_of(key));
	if (!entry)
		return tmt_fail(err, ENOENT, "%s is missing", TMT_SHOW(tmt_span_of(key)));
	if (entry->file) {
		int rc = tmt_fileset_open(store->files, entry->file, &file, err);
		TMT_TRY(rc == -ENOENT ? -EIO : rc);
	} else if (!(file = tmt_memory_source_new(
			     (struct tmt_span){ entry->bytes, entry->size }))) {
		return tmt_fail_memory(err);
	}
	return tmt_range_open(runtime, file, entry->offset, entry->size, out, err);
}

static int parse_object(struct tmt_stream *stream, struct tmt_buffer *out, struct tmt_error *err)
{
	if (stream->size > ZARR_MAX_DOCUMENT)
		return tmt_fail(err, EFBIG, "its %s are over the limit of %s",
				TMT_SHOW_SIZE(stream->size), TMT_SHOW_SIZE(ZARR_MAX_DOCUMENT));
	TMT_AUTOFREE char *text = malloc(stream->size + 1);
	if (!text)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_stream_read(stream, text, stream->size, 0, err));
	TMT_TRY(tmt_json_parse_python(tmt_span_trim_text((struct tmt_span){ text, stream->size }),
				      out, err));
	if (tmt_cbor_kind(tmt_buffer_span(out)) != TMT_CBOR_MAP)
		return tmt_malformed(err, "it is not a JSON object");
	return 0;
}

int tmt_zarr_load_json(struct tmt_runtime *runtime, const struct zarr_store *store,
		       const char *prefix, const char *name, struct tmt_buffer *out,
		       struct tmt_error *err)
{
	TMT_BUFFER(key);
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	tmt_buffer_printf(&key, "%s%s", prefix, name);
	TMT_TRY(tmt_buffer_check(&key, err));
	int rc = tmt_zarr_open_key(runtime, store, tmt_buffer_string(&key), &stream, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	rc = parse_object(stream, out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_buffer_span(&key))) : 1;
}

int tmt_zarr_add_up(const struct zarr_store *store, const char *prefix, uint64_t enough,
		    uint64_t *total, struct tmt_error *err)
{
	if (store->database) {
		TMT_FOR_EACH(entry, store->database->entries, store->database->count)
			if (*total < enough && tmt_span_starts(entry->key, prefix))
				*total += entry->size;
		return 0;
	}
	TMT_ARENA(arena);
	TMT_BUFFER(entries);
	const char *folder =
		tmt_arena_printf(&arena, "%.*s", (int)strlen(prefix) - !!*prefix, prefix);
	if (!folder)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_fileset_list(store->files, folder, &arena, &entries, err));
	TMT_FOR_ITEMS(struct tmt_fileset_entry, entry, &entries) {
		if (*total >= enough)
			break;
		if (!entry->is_directory) {
			*total += entry->size;
			continue;
		}
		const char *below = tmt_arena_printf(&arena, "%s%s/", prefix, entry->name);
		TMT_TRY(below ? tmt_zarr_add_up(store, below, enough, total, err) :
				tmt_fail_memory(err));
	}
	return 0;
}

bool tmt_zarr_is_marker(const struct tmt_format *format, const struct tmt_source *source)
{
	return tmt_name_matches(tmt_path_file_name(source->name), format->in_folder->markers);
}

int tmt_zarr_read_beside(const struct tmt_format *format, const struct tmt_format_input *input,
			 struct tmt_error *err)
{
	struct tmt_folder_input folder = { .runtime = input->runtime, .model = input->model };
	TMT_TRY(tmt_format_siblings(input, &folder.files, err));
	int rc = format->in_folder->read(&folder, err);
	return rc == -ENOMEDIUM ? -ENOEXEC : rc;
}
