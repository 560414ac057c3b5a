#include "model/transform/as_dtype.h"

#include "base/json_edit.h"
#include "model/attributes.h"
#include "model/dense.h"
#include "model/expression/conversion.h"
#include "model/layout.h"
#include "model/side_file.h"
#include "model/transform/scheme.h"
#include "model/transform/transform.h"
#include "model/verify.h"

int tmt_unrounded_part(const struct tmt_tensor *tensor, const struct tmt_dtype *dtype,
		       struct tmt_arena *arena, struct tmt_part *out, struct tmt_error *err)
{
	if (!tmt_tensor_is_file(tensor) || !tmt_part_is_conversion(tensor->parts))
		return tmt_dense_part(tensor, dtype, arena, out, err);
	*out = tmt_part_converted(tensor->parts, dtype);
	return 0;
}

int tmt_tensor_open_as_f32(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
			   struct tmt_stream **out, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_part wide;
	TMT_TRY(tmt_unrounded_part(tensor, tmt_dtype_of("f32"), &arena, &wide, err));
	return tmt_part_open(runtime, &wide, out, err);
}

static int replace_by_computed(struct tmt_tensor *tensor, const struct tmt_dtype *dtype,
			       bool verify, struct tmt_arena *arena, struct tmt_error *err)
{
	struct tmt_tensor original = *tensor;
	struct tmt_part *part = tmt_arena_alloc(arena, 1, sizeof(*part));
	if (!part)
		return tmt_fail_memory(err);
	if (verify)
		TMT_TRY(tmt_verify_on_open(&original, arena, err));
	TMT_TRY(tmt_dense_part(&original, dtype, arena, part, err));
	/* The attributes of the file go on describing what is stored. */
	part->stored_size = tmt_tensor_stored_size(tensor);
	part->foreign_encoding = tmt_part_encoding_name(tensor->parts);
	part->fault = tmt_tensor_fault(tensor);
	if (!tmt_span_equal(tensor->layout, TMT_DENSE)) {
		TMT_BUFFER(kept);
		tmt_layout_add_other_attributes(&kept, tensor);
		if (kept.failed ||
		    !(tensor->attributes = tmt_arena_copy(arena, tmt_buffer_span(&kept))).bytes)
			return tmt_fail_memory(err);
	}
	tensor->layout = TMT_DENSE;
	tensor->native_layout = tensor->native = TMT_NO_SPAN;
	tensor->parts = part;
	tensor->part_count = 1;
	return 0;
}

int tmt_tensor_as_numpy(struct tmt_tensor *tensor, bool verify, struct tmt_arena *arena,
			struct tmt_error *err)
{
	if (tensor->scheme && tensor->scheme_role == TMT_SCHEME_CODES)
		return tmt_fail(err, ENOTSUP,
				"it holds the codes of a layer quantized with %s, which are not "
				"its values; the tensor's own file has them as they are stored",
				tmt_scheme_name(tensor->scheme));
	TMT_TRY(tmt_dense_check(tensor, err));
	return replace_by_computed(tensor, tmt_dense_exact_dtype(tensor), verify, arena, err);
}

bool tmt_tensor_is_quantized(const struct tmt_tensor *tensor)
{
	return !tmt_span_equal(tensor->layout, TMT_DENSE) &&
	       !memmem(tensor->layout.bytes, tensor->layout.len, "sparse", strlen("sparse"));
}

int tmt_tensor_cast(struct tmt_tensor *tensor, const struct tmt_dtype *dtype, bool verify,
		    struct tmt_arena *arena, struct tmt_error *err)
{
	bool is_plain = tmt_span_equal(tensor->layout, TMT_DENSE) && tmt_tensor_is_file(tensor) &&
			!tensor->parts->foreign_type.bytes;
	const struct tmt_dtype *stored = is_plain ? tensor->parts->dtype : NULL;
	if (stored && stored->name[0] != 'f' && !tmt_dtype_is(stored, "bf16"))
		return 0;
	/* A tensor with a fault is left as it is, so that reading it reports the fault. */
	if (tmt_dense_check(tensor, err) < 0)
		return stored == dtype || tmt_tensor_fault(tensor).bytes ? 0 : -ENOTSUP;
	tensor->follows_dtype = true;
	if (stored == dtype)
		return 0;
	if (!stored || !tmt_part_is_conversion(tensor->parts))
		return replace_by_computed(tensor, dtype, verify, arena, err);
	/* What an earlier transform computes is rounded only once. */
	struct tmt_part part = tmt_part_converted(tensor->parts, dtype);
	tensor->parts = tmt_arena_dup(arena, &part, sizeof(part));
	return tensor->parts ? 0 : tmt_fail_memory(err);
}

/* Updates GGUF's key for the type that most tensors have. */
static int update_file_type(struct tmt_model *model, const struct tmt_dtype *dtype,
			    struct tmt_error *err)
{
	enum { ALL_F32 = 0, MOSTLY_F16 = 1, MOSTLY_BF16 = 32 };
	static const char key[] = "general.file_type";
	uint64_t old;
	if (!tmt_cbor_uint(tmt_cbor_get(model->attributes, key), &old))
		return 0;
	TMT_BUFFER(change);
	TMT_BUFFER(all);
	tmt_cbor_add_head(&change, TMT_CBOR_MAP, 1);
	tmt_cbor_add_text(&change, TMT_SPAN(key));
	tmt_cbor_add_uint(&change, tmt_dtype_is(dtype, "f32") ? ALL_F32 :
				   tmt_dtype_is(dtype, "f16") ? MOSTLY_F16 :
								MOSTLY_BF16);
	TMT_TRY(tmt_buffer_check(&change, err));
	tmt_attributes_patch(&all, model->attributes, tmt_buffer_span(&change), TMT_NO_SPAN);
	return tmt_model_keep(model, &all, &model->attributes, err);
}

static struct tmt_span edit_config(void *quoted_type, struct tmt_span key, struct tmt_span value)
{
	bool is_float = tmt_span_starts(value, "\"float") || tmt_span_starts(value, "\"bfloat");
	return is_float && (tmt_span_is(key, "dtype") || tmt_span_is(key, "torch_dtype")) ?
		       tmt_buffer_span(quoted_type) :
		       value;
}

/* transformers casts the weights to the type that config.json names. */
static int update_configs(const struct tmt_transform_input *input, const struct tmt_dtype *dtype,
			  struct tmt_error *err)
{
	TMT_BUFFER(quoted_type);
	tmt_buffer_printf(&quoted_type, "\"%s\"", dtype->alias);
	TMT_TRY(tmt_buffer_check(&quoted_type, err));
	TMT_FOR_SIDE_FILES(file, input->model)
	{
		TMT_BUFFER(text);
		TMT_BUFFER(edited);
		if (!tmt_span_ends(file->key, "/config.json"))
			continue;
		TMT_TRY(tmt_side_file_read(input->runtime, file, &text, err));
		tmt_json_edit(&edited, tmt_buffer_span(&text), edit_config, &quoted_type);
		TMT_TRY(tmt_buffer_check(&edited, err));
		tmt_buffer_add(input->hidden, file, sizeof(*file));
		TMT_TRY(tmt_side_file_replace(input->model, file, tmt_buffer_span(&edited), err));
	}
	return 0;
}

static int refuse(const struct tmt_dtype *dtype, struct tmt_error *err)
{
	struct tmt_error cause = *err;
	return tmt_fail(err, ENOTSUP,
			"cannot be %s%s: %s; drop -o dtype, or leave such tensors out with "
			"-o except=GLOB",
			dtype ? "served as " : "dequantized", dtype ? dtype->name : "", cause.text);
}

/* Under dtype=auto `dtype` is NULL, and what is still quantized here only has to be refused. */
static int cast_all(const struct tmt_transform_input *input, const struct tmt_dtype *dtype,
		    struct tmt_error *err)
{
	TMT_TRY(tmt_schemes_refuse(input->model, err));
	TMT_FOR_TENSORS(tensor, input->model) {
		if (!dtype && !tmt_tensor_is_quantized(tensor))
			continue;
		int rc = tmt_tensor_cast(tensor, dtype ?: tmt_dtype_of("bf16"), input->verify,
					 &input->model->arena, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->key));
	}
	return 0;
}

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	struct tmt_model *model = input->model;
	const struct tmt_dtype *dtype = input->options->dtype;
	if (!dtype && !input->options->is_dtype_auto)
		return 0;
	tmt_buffer_add_span(input->hidden, tmt_buffer_span(&model->tensors));
	int rc = cast_all(input, dtype, err);
	TMT_TRY(rc == -ENOTSUP ? refuse(dtype, err) : rc);
	if (dtype)
		TMT_TRY(update_configs(input, dtype, err));
	TMT_FOR_TENSORS(tensor, model)
		if (!dtype && tensor->follows_dtype)
			dtype = tensor->parts->dtype;
	return dtype ? update_file_type(model, dtype, err) : 0;
}

const struct tmt_transform tmt_transform_dtype = { .apply = apply };
