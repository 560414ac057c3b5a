#include "format/raw.h"

#include "base/path.h"
#include "source/file.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#define USER "user."
#define OURS "user.tensor."

/* Absent if the file has no such xattr. */
static struct tmt_span get_xattr(int fd, const char *name, struct tmt_arena *arena)
{
	ssize_t len = fgetxattr(fd, name, NULL, 0);
	char *value = len < 0 ? NULL : tmt_arena_alloc(arena, (size_t)len + 1, 1);
	if (!value || fgetxattr(fd, name, value, (size_t)len) != len)
		return TMT_NO_SPAN;
	return (struct tmt_span){ value, (size_t)len };
}

static int read_attributes(int fd, struct tmt_arena *arena, struct tmt_span *out,
			   struct tmt_error *err)
{
	TMT_AUTOFREE char *names = malloc(XATTR_LIST_MAX);
	if (!names)
		return tmt_fail_memory(err);
	TMT_CBOR_MAP(map);
	ssize_t len = flistxattr(fd, names, XATTR_LIST_MAX);
	for (ssize_t at = 0; at < len; at += (ssize_t)strlen(names + at) + 1) {
		struct tmt_span name = tmt_span_of(names + at);
		if (!tmt_span_starts(name, USER) || tmt_span_starts(name, OURS))
			continue;
		struct tmt_span value = get_xattr(fd, name.bytes, arena);
		if (value.bytes && tmt_utf8_valid(name) && tmt_utf8_valid(value))
			tmt_cbor_add_text(
				tmt_cbor_map_key(&map, tmt_span_after(name, strlen(USER))), value);
	}
	if (map.count == 0)
		return 0;
	TMT_BUFFER(item);
	tmt_cbor_map_finish(&map, &item);
	*out = tmt_arena_copy(arena, tmt_buffer_span(&item));
	return item.failed || !out->bytes ? tmt_fail_memory(err) : 0;
}

int tmt_raw_describe(int fd, struct tmt_arena *arena, struct tmt_raw_description *out,
		     struct tmt_error *err)
{
	*out = (struct tmt_raw_description){ 0 };
	struct tmt_span dtype = get_xattr(fd, OURS "dtype", arena),
			shape = get_xattr(fd, OURS "shape", arena),
			layout = get_xattr(fd, OURS "layout", arena);
	if (!dtype.bytes && !shape.bytes && !layout.bytes)
		return 0;
	if (dtype.bytes)
		TMT_TRY(tmt_type_spec_set_dtype(&out->type, dtype, err));
	if (shape.bytes)
		TMT_TRY(tmt_type_spec_set_shape(&out->type, shape, err));
	if (layout.bytes)
		TMT_TRY(tmt_type_spec_set_layout(&out->type, layout, err));
	out->name = get_xattr(fd, OURS "name", arena);
	out->is_mismatched = get_xattr(fd, OURS "wanted", arena).bytes;
	return read_attributes(fd, arena, &out->attributes, err);
}

/* The builder's tensor has its parts. A file is dense unless it says otherwise. */
static int fit(const struct tmt_raw_description *description, struct tmt_tensor_builder *builder,
	       struct tmt_error *err)
{
	struct tmt_type_spec type = description->type;
	if (description->is_mismatched)
		return tmt_malformed(err, "it does not fit the type in its user.tensor.wanted");
	builder->tensor.attributes = description->attributes;
	if (!type.dtype)
		return tmt_type_spec_fit(&type, NULL, builder, err);
	if (!type.layout.bytes)
		type.layout = TMT_DENSE;
	builder->tensor.parts->name = TMT_DATA;
	return tmt_type_spec_fit_file(&type, NULL, builder, err);
}

int tmt_raw_add(struct tmt_model *model, struct tmt_span key,
		const struct tmt_raw_description *description, struct tmt_part *parts,
		size_t part_count, struct tmt_error *err)
{
	TMT_TENSOR_BUILDER(builder);
	struct tmt_tensor *tensor = &builder.tensor;
	*tensor = (struct tmt_tensor){ .parts = parts, .part_count = part_count };
	TMT_TRY(fit(description, &builder, err));

	uint64_t *shape = tmt_arena_alloc(&model->arena, tensor->rank + 1, sizeof(*shape));
	if (!shape)
		return tmt_fail_memory(err);
	for (size_t i = 0; i < tensor->rank; i++)
		shape[i] = tensor->shape[i];
	tensor->shape = shape;
	tensor->key = tmt_arena_copy(&model->arena, key);
	if (builder.attributes.len > 0)
		TMT_TRY(tmt_model_keep(model, &builder.attributes, &tensor->attributes, err));
	return tensor->key.bytes ? tmt_model_add(model, tensor, err) : tmt_fail_memory(err);
}

static int describe_source(struct tmt_source *source, struct tmt_arena *arena,
			   struct tmt_raw_description *out, struct tmt_error *err)
{
	TMT_AUTOCLOSE int fd = tmt_file_duplicate(source, err);
	return fd < 0 ? fd : tmt_raw_describe(fd, arena, out, err);
}

enum tmt_rawness tmt_rawness_of(struct tmt_source *source)
{
	TMT_CLEANUP(tmt_arena_free) struct tmt_arena arena = { 0 };
	struct tmt_raw_description description;
	struct tmt_error ignored;
	int rc = describe_source(source, &arena, &description, &ignored);
	if (rc < 0 || !description.type.dtype)
		return rc == -EINVAL ? TMT_MAYBE_RAW : TMT_NOT_RAW;
	struct tmt_part part = tmt_part_of_range(source, 0, source->size);
	TMT_TENSOR_BUILDER(builder);
	builder.tensor = (struct tmt_tensor){ .parts = &part, .part_count = 1 };
	if (fit(&description, &builder, &ignored) < 0)
		return TMT_MAYBE_RAW;
	bool is_bytes = part.dtype == tmt_u8 && builder.tensor.rank == 1 &&
			tmt_span_equal(builder.tensor.layout, TMT_DENSE);
	return is_bytes ? TMT_MAYBE_RAW : TMT_RAW;
}

static int raw_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct tmt_raw_description description;
	struct tmt_part *part = tmt_arena_alloc(&input->model->arena, 1, sizeof(*part));
	if (!part)
		return tmt_fail_memory(err);
	*part = tmt_part_of_range(input->source, 0, input->size);
	int rc = describe_source(input->source, &input->model->arena, &description, err);
	if (rc == 0 && !description.type.dtype)
		rc = tmt_malformed(err, "they have changed");
	if (rc == 0)
		rc = tmt_raw_add(input->model,
				 description.name.bytes ?
					 description.name :
					 tmt_span_of(tmt_path_file_name(input->source->name)),
				 &description, part, 1, err);
	return rc < 0 ? tmt_fail_in(err, rc, "its user.tensor xattrs") : 0;
}

const struct tmt_format tmt_format_raw = { .name = "raw", .read = raw_read };
