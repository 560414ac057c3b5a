#include "open/mounted.h"

#include "format/raw.h"
#include "format/reader.h"
#include "model/index.h"
#include "model/name.h"
#include "model/side_file.h"
#include "open/component.h"
#include "source/deferred.h"
#include "source/file.h"

#include <linux/magic.h>
#include <sys/vfs.h>

#define INDEX ".meta/index.cbor"

struct reader {
	struct tmt_container *container;
	const struct tmt_container *root;
	const char *top;
};

bool tmt_is_mounted_model(const struct tmt_container *root, const char *path)
{
	TMT_BUFFER(index);
	struct statfs filesystem;
	struct stat status;
	struct tmt_error ignored;
	if (root->source->is_remote || tmt_file_check_outside(path, &ignored) < 0 ||
	    statfs(path, &filesystem) < 0 || filesystem.f_type != FUSE_SUPER_MAGIC)
		return false;
	/* In a mirror, .meta is a link to that of the folder's model. */
	tmt_buffer_printf(&index, "%s/.meta", path);
	if (lstat(tmt_buffer_string(&index), &status) < 0 || !S_ISDIR(status.st_mode))
		return false;
	tmt_buffer_add_string(&index, "/index.cbor");
	return access(tmt_buffer_string(&index), F_OK) == 0;
}

/* Absent unless the item is a byte string. */
static struct tmt_span bytes_of(struct tmt_span item)
{
	return tmt_cbor_kind(item) == TMT_CBOR_BYTES ?
		       tmt_span_after(item, tmt_cbor_head(item.bytes).len) :
		       TMT_NO_SPAN;
}

static struct tmt_span text_of(struct tmt_span map, const char *key)
{
	return bytes_of(tmt_cbor_get(map, key));
}

static struct tmt_span map_of(struct tmt_span map, const char *key)
{
	struct tmt_span item = tmt_cbor_get(map, key);
	return tmt_cbor_kind(item) == TMT_CBOR_MAP ? item : TMT_NO_SPAN;
}

/* Examines the file at `relative`, whose whole path `storage` then holds. */
static int find_file(const struct reader *reader, struct tmt_span relative,
		     struct tmt_buffer *storage, struct tmt_directory_entry *out,
		     struct tmt_error *err)
{
	struct tmt_name_cursor cursor = { relative, false, 0 };
	tmt_buffer_add_string(storage, reader->top);
	for (struct tmt_span component; tmt_name_next(&cursor, &component);) {
		if (tmt_span_is(component, "..") || tmt_span_has(component, '\0'))
			return tmt_malformed(err, "the path '%s' leaves it", TMT_SHOW(relative));
		tmt_buffer_add_byte(storage, '/');
		tmt_buffer_add_span(storage, component);
	}
	*out = (struct tmt_directory_entry){ .path = tmt_buffer_string(storage) };
	TMT_TRY(tmt_buffer_check(storage, err));
	int rc = tmt_source_examine(reader->root->source, out, err);
	if (rc == 0 && (out->kind != TMT_ENTRY_PLAIN || out->status.is_outside))
		rc = tmt_malformed(err, "it is not a file of the mount");
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(relative)) : 0;
}

static int read_part(const struct reader *reader, struct tmt_span tensor_path, bool is_only_part,
		     struct tmt_span item, struct tmt_part *out, struct tmt_error *err)
{
	TMT_BUFFER(relative);
	TMT_BUFFER(path);
	struct tmt_directory_entry file;
	struct tmt_span name = text_of(item, "name");
	const struct tmt_dtype *dtype = tmt_dtype_named(text_of(item, "dtype"));
	uint64_t size;
	if (!name.bytes || !dtype || !tmt_cbor_uint(tmt_cbor_get(item, "size"), &size))
		return tmt_malformed(err, "a part lacks its name, dtype or size");
	tmt_buffer_add_span(&relative, tensor_path);
	if (!is_only_part || !tmt_span_equal(name, TMT_DATA)) {
		tmt_buffer_add_byte(&relative, '/');
		tmt_name_add_escaped(&relative, name);
	}
	TMT_TRY(tmt_buffer_check(&relative, err));
	TMT_TRY(find_file(reader, tmt_buffer_span(&relative), &path, &file, err));
	TMT_TRY(tmt_component_add_file(reader->container, reader->root, &file, out, err));
	out->name = name;
	out->dtype = dtype;
	out->foreign_type = text_of(item, "foreign_type");
	out->fault = text_of(item, "fault");
	if (file.size != size && !out->fault.bytes)
		out->fault = TMT_SPAN("it is being written; try again once it is closed");
	out->size = size;
	return 0;
}

static int read_tensor(const struct reader *reader, struct tmt_span item, struct tmt_error *err)
{
	struct tmt_model *model = reader->container->model;
	struct tmt_span parts = tmt_cbor_get(item, "parts");
	struct tmt_tensor tensor = {
		.key = text_of(item, "name"),
		.layout = text_of(item, "layout"),
		.native_layout = text_of(item, "native_layout"),
		.attributes = map_of(item, "attributes"),
	};
	if (!tensor.key.bytes || !tensor.layout.bytes || tmt_cbor_kind(parts) != TMT_CBOR_ARRAY ||
	    tmt_cbor_count(parts) == 0)
		return tmt_malformed(err, "a tensor lacks its name, layout or parts");
	uint64_t gguf_faults = 0;
	tmt_cbor_uint(tmt_cbor_get(item, "gguf_faults"), &gguf_faults);
	tensor.gguf_faults = (uint8_t)gguf_faults;
	TMT_TRY(tmt_model_make_shape(model, &tensor, tmt_cbor_get(item, "shape"), err));
	TMT_TRY(tmt_model_make_parts(model, &tensor, tmt_cbor_count(parts), err));
	struct tmt_part *part = tensor.parts;
	TMT_FOR_CBOR_ITEMS(entry, parts)
		TMT_TRY(read_part(reader, text_of(item, "path"), tensor.part_count == 1, entry,
				  part++, err));
	return tmt_model_add(model, &tensor, err);
}

static int read_side_file(const struct reader *reader, struct tmt_span item, struct tmt_error *err)
{
	TMT_BUFFER(relative);
	TMT_BUFFER(path);
	struct tmt_directory_entry file;
	struct tmt_span name = bytes_of(item);
	if (!name.bytes)
		return tmt_malformed(err, "a side file lacks its name");
	TMT_TRY(tmt_side_file_check_path(name, err));
	tmt_buffer_add_string(&relative, ".as/hf/");
	tmt_buffer_add_span(&relative, name);
	TMT_TRY(tmt_buffer_check(&relative, err));
	TMT_TRY(find_file(reader, tmt_buffer_span(&relative), &path, &file, err));
	TMT_AUTOSOURCE struct tmt_source *source =
		tmt_deferred_source_new(reader->root->source, &file);
	return source ? tmt_side_file_add(reader->container->model, name, source, err) :
			tmt_fail_memory(err);
}

static int read_skipped(struct tmt_model *model, struct tmt_span item, struct tmt_error *err)
{
	struct tmt_span name = text_of(item, "name"), why = text_of(item, "why");
	uint64_t kind = TMT_SKIP_DAMAGED;
	tmt_cbor_uint(tmt_cbor_get(item, "kind"), &kind);
	if (!name.bytes || !why.bytes)
		return tmt_malformed(err, "a skipped entry lacks its name or cause");
	TMT_AUTOFREE char *text = strndup(why.bytes, why.len);
	if (!text)
		return tmt_fail_memory(err);
	return (kind == TMT_SKIP_OBJECT	     ? tmt_model_skip_object :
		kind == TMT_SKIP_UNSUPPORTED ? tmt_model_skip :
					       tmt_model_skip_damaged)(model, name, text, err);
}

static int load_index(const struct reader *reader, struct tmt_span *out, struct tmt_error *err)
{
	TMT_BUFFER(path);
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	tmt_buffer_printf(&path, "%s/" INDEX, reader->top);
	TMT_TRY(tmt_file_open(tmt_buffer_string(&path), &source, err));
	struct tmt_format_input input = { reader->root->runtime, source, source->size,
					  reader->container->model };
	TMT_TRY(tmt_format_load(&input, 0, source->size, out, err));
	if (tmt_file_stat_has_changed(source))
		return tmt_fail(err, EAGAIN, "the mount has just been edited; try again");
	/* Attributes lie up to three levels below the root. */
	int rc = tmt_cbor_check(*out, (struct tmt_cbor_rules){ .max_depth = TMT_MAX_NESTING + 3 },
				err);
	TMT_TRY(rc);
	uint64_t version = 0;
	if (rc > 0 || !tmt_cbor_uint(tmt_cbor_get(*out, "version"), &version) ||
	    version != TMT_INDEX_VERSION)
		return tmt_fail(err, ENOTSUP, "another release serves it; mount it again");
	return 0;
}

static const char *format_named(struct tmt_span name)
{
	TMT_FOR_FORMATS(format) {
		if (tmt_span_is(name, format->name))
			return format->name;
	}
	return tmt_format_raw.name;
}

int tmt_mounted_model_read(struct tmt_container *container, const struct tmt_container *root,
			   const char *path, struct tmt_error *err)
{
	const struct reader reader = { container, root, path };
	struct tmt_model *model = container->model;
	struct tmt_span index;
	int rc = load_index(&reader, &index, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, INDEX);
	model->format = format_named(text_of(index, "format"));
	model->attributes = map_of(index, "attributes");
	model->attribute_types = map_of(index, "attribute_types");
	TMT_FOR_CBOR_ITEMS(item, tmt_cbor_get(index, "tensors"))
		TMT_TRY(read_tensor(&reader, item, err));
	TMT_FOR_CBOR_ITEMS(item, tmt_cbor_get(index, "skipped"))
		TMT_TRY(read_skipped(model, item, err));
	if (container->options.files || container->options.no_side_files)
		return 0;
	TMT_FOR_CBOR_ITEMS(item, tmt_cbor_get(index, "files"))
		TMT_TRY(read_side_file(&reader, item, err));
	return 0;
}
