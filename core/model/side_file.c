#include "model/side_file.h"

#include "source/memory.h"

#include <limits.h>
#include <strings.h>

#define COMPARE_STEP (256 * TMT_KIB)
enum { MAX_PATH_LEN = 1000 };

/* The CBOR for {"tensormount.file": true}. */
#define MARKER "\xa1\x70" TMT_SIDE_FILE_KEY "\xf5"
const struct tmt_span tmt_side_file_attributes = { MARKER, sizeof(MARKER) - 1 };

bool tmt_tensor_is_side_file(const struct tmt_tensor *tensor)
{
	return tmt_span_starts(tensor->key, TMT_SIDE_FILE_PREFIX) &&
	       tmt_cbor_get(tensor->attributes, TMT_SIDE_FILE_KEY).bytes &&
	       tmt_tensor_is_file(tensor);
}

int tmt_side_file_check_path(struct tmt_span path, struct tmt_error *err)
{
	if (path.len > MAX_PATH_LEN || tmt_span_has(path, '\0'))
		return tmt_fail(err, EINVAL, "no side file can have that name");
	for (size_t start = 0, end; start <= path.len; start = end + 1) {
		for (end = start; end < path.len && path.bytes[end] != '/';)
			end++;
		struct tmt_span name = { path.bytes + start, end - start };
		if (name.len == 0 || tmt_span_is(name, ".") || tmt_span_is(name, "..") ||
		    name.len > NAME_MAX)
			return tmt_fail(err, EINVAL,
					"a side file's name must stay within its folder");
		/* Git would run what a stranger's model put there. */
		if (name.len == strlen(".git") && strncasecmp(name.bytes, ".git", name.len) == 0)
			return tmt_fail(err, EINVAL, "a side file cannot lie in .git");
		if (tmt_span_ends(name, ".safetensors") ||
		    tmt_span_ends(name, ".safetensors.index.json"))
			return tmt_fail(err, EINVAL,
					"the name is that of weights, which are no side file");
	}
	return 0;
}

static int set_bytes(struct tmt_model *model, struct tmt_tensor *file, struct tmt_source *source,
		     struct tmt_error *err)
{
	TMT_TRY(tmt_model_hold_for_files(model, source, err));
	TMT_TRY(tmt_model_make_parts(model, file, 1, err));
	file->parts[0] = tmt_part_of_range(source, 0, source->size);
	file->parts[0].name = TMT_DATA;
	file->shape = &file->parts[0].size;
	file->rank = 1;
	return 0;
}

int tmt_side_file_add(struct tmt_model *model, struct tmt_span path, struct tmt_source *source,
		      struct tmt_error *err)
{
	struct tmt_tensor file = { .layout = TMT_DENSE, .attributes = tmt_side_file_attributes };
	TMT_BUFFER(key);
	tmt_buffer_add_string(&key, TMT_SIDE_FILE_PREFIX);
	tmt_buffer_add_span(&key, path);
	TMT_TRY(tmt_model_keep(model, &key, &file.key, err));
	TMT_TRY(set_bytes(model, &file, source, err));
	return tmt_model_add(model, &file, err);
}

void tmt_side_files_remove(struct tmt_model *model, struct tmt_buffer *removed)
{
	size_t kept = 0;
	TMT_FOR_TENSORS(tensor, model) {
		if (!tmt_tensor_is_side_file(tensor))
			*tmt_model_at(model, kept++) = *tensor;
		else if (removed)
			tmt_buffer_add(removed, tensor, sizeof(*tensor));
	}
	model->tensors.len = kept * sizeof(struct tmt_tensor);
}

struct tmt_tensor *tmt_side_file_find(const struct tmt_model *model, struct tmt_span name)
{
	TMT_FOR_SIDE_FILES(file, model)
	if (tmt_span_equal(file->name, name))
		return file;
	return NULL;
}

int tmt_side_file_read(struct tmt_runtime *runtime, const struct tmt_tensor *file,
		       struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	uint64_t size = file->parts->size;
	if (size > TMT_MAX_CONFIG_SIZE)
		return tmt_fail(err, EFBIG, "%s is over the limit of 16 MiB", TMT_SHOW(file->name));
	if (size == 0)
		return 0;
	void *bytes = tmt_buffer_extend(out, size);
	int rc = bytes ? tmt_part_open(runtime, file->parts, &stream, err) : tmt_fail_memory(err);
	if (rc == 0)
		rc = tmt_stream_read(stream, bytes, size, 0, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(file->name)) : 0;
}

int tmt_side_file_replace(struct tmt_model *model, struct tmt_tensor *file, struct tmt_span bytes,
			  struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = tmt_memory_source_new(bytes);
	if (!source)
		return tmt_fail_memory(err);
	source->audience = file->parts->source->audience;
	return set_bytes(model, file, source, err);
}

int tmt_side_files_compare(struct tmt_runtime *runtime_a, const struct tmt_tensor *a,
			   struct tmt_runtime *runtime_b, const struct tmt_tensor *b,
			   bool *are_equal, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *first = NULL;
	TMT_AUTOSTREAM struct tmt_stream *second = NULL;
	TMT_AUTOFREE char *bytes = malloc(2 * COMPARE_STEP);
	if (!bytes)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_part_open(runtime_a, a->parts, &first, err));
	TMT_TRY(tmt_part_open(runtime_b, b->parts, &second, err));
	*are_equal = first->size == second->size;
	for (uint64_t at = 0; *are_equal && at < first->size; at += COMPARE_STEP) {
		size_t len = tmt_min(COMPARE_STEP, first->size - at);
		TMT_TRY(tmt_stream_read(first, bytes, len, at, err));
		TMT_TRY(tmt_stream_read(second, bytes + COMPARE_STEP, len, at, err));
		*are_equal = memcmp(bytes, bytes + COMPARE_STEP, len) == 0;
	}
	return 0;
}
