#include "model/transform/as_dtype.h"

#include "base/cbor_write.h"
#include "model/attributes.h"
#include "model/dense.h"
#include "model/layout.h"
#include "model/transform/scheme.h"
#include "model/verify.h"

struct computed {
	struct tmt_view view;
	struct tmt_tensor original;
	struct tmt_part part;
	atomic_bool needs_verifying;
};

static int open_original(struct tmt_runtime *runtime, const struct tmt_part *part,
			 const struct tmt_dtype *dtype, struct tmt_stream **out,
			 struct tmt_error *err)
{
	struct computed *computed = (struct computed *)part->view;
	if (computed->needs_verifying)
		TMT_TRY(tmt_verify_tensor(runtime, &computed->original, err));
	computed->needs_verifying = false;
	return tmt_dense_open(runtime, &computed->original, dtype, out, err);
}

static int open_computed(struct tmt_runtime *runtime, const struct tmt_part *part,
			 struct tmt_stream **out, struct tmt_error *err)
{
	return open_original(runtime, part, part->dtype, out, err);
}

int tmt_tensor_open_as_f32(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
			   struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_dtype *f32 = tmt_dtype_named(TMT_SPAN("f32"));
	const struct tmt_part *part = tensor->parts;
	if (part->view && part->view->open == open_computed)
		return open_original(runtime, part, f32, out, err);
	return tmt_dense_open(runtime, tensor, f32, out, err);
}

static int drop_parameters(struct tmt_tensor *tensor, struct tmt_arena *arena,
			   struct tmt_error *err)
{
	TMT_BUFFER(kept);
	tmt_layout_add_other_attributes(&kept, tensor);
	TMT_TRY(tmt_buffer_check(&kept, err));
	tensor->attributes = tmt_arena_copy(arena, tmt_buffer_span(&kept));
	return tensor->attributes.bytes ? 0 : tmt_fail_memory(err);
}

static int replace_by_computed(struct tmt_tensor *tensor, const struct tmt_dtype *dtype,
			       bool verify, struct tmt_arena *arena, struct tmt_error *err)
{
	struct computed *computed = tmt_arena_alloc(arena, 1, sizeof(*computed));
	if (!computed)
		return tmt_fail_memory(err);
	uint64_t elements;
	tmt_tensor_count(tensor, &elements);
	computed->view.open = open_computed;
	computed->original = *tensor;
	computed->needs_verifying = verify;
	computed->part = (struct tmt_part){
		.name = TMT_DATA,
		.dtype = dtype,
		.size = elements * (dtype->bits / 8),
		.source = tensor->parts->source,
		.stored_size = tmt_tensor_stored_size(tensor),
		.encoding = tensor->parts->encoding,
		.foreign_encoding = tensor->parts->foreign_encoding,
		.view = &computed->view,
		.fault = tmt_tensor_fault(tensor),
	};
	if (!tmt_span_equal(tensor->layout, TMT_DENSE))
		TMT_TRY(drop_parameters(tensor, arena, err));
	tensor->layout = TMT_DENSE;
	tensor->native_layout = tensor->native = TMT_NO_SPAN;
	tensor->parts = &computed->part;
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

static bool is_plain(const struct tmt_tensor *tensor)
{
	return tmt_span_equal(tensor->layout, TMT_DENSE) && tmt_tensor_is_file(tensor) &&
	       !tensor->parts->foreign_type.bytes;
}

static int apply_dtype(struct tmt_tensor *tensor, const struct tmt_dtype *dtype, bool verify,
		       struct tmt_arena *arena, struct tmt_error *err)
{
	const struct tmt_dtype *stored = is_plain(tensor) ? tensor->parts->dtype : NULL;
	if (stored && stored->name[0] != 'f' && !tmt_dtype_is(stored, "bf16"))
		return 0;
	/* A tensor that cannot be read at all says so when it is. */
	if (tmt_dense_check(tensor, err) < 0)
		return stored == dtype || tmt_tensor_fault(tensor).bytes ? 0 : -ENOTSUP;
	tensor->follows_dtype = true;
	return stored == dtype ? 0 : replace_by_computed(tensor, dtype, verify, arena, err);
}

/* GGUF's key for the type that most tensors have. */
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
	TMT_TRY(tmt_buffer_check(&all, err));
	model->attributes = tmt_arena_copy(&model->arena, tmt_buffer_span(&all));
	return model->attributes.bytes ? 0 : tmt_fail_memory(err);
}

static int refuse(const struct tmt_dtype *dtype, struct tmt_error *err)
{
	struct tmt_error cause = *err;
	return tmt_fail(err, ENOTSUP,
			"cannot be served as %s: %s; drop -o dtype, or leave such tensors out with "
			"-o except=GLOB",
			dtype->name, cause.text);
}

int tmt_model_apply_dtype(struct tmt_model *model, const struct tmt_dtype *dtype, bool verify,
			  struct tmt_error *err)
{
	if (tmt_schemes_refuse(model, err) < 0)
		return refuse(dtype, err);
	for (size_t i = 0; i < tmt_model_count(model); i++) {
		struct tmt_tensor *tensor = tmt_model_at(model, i);
		int rc = apply_dtype(tensor, dtype, verify, &model->arena, err);
		if (rc == -ENOTSUP) {
			tmt_error_prefix(err, "tensor '%s'", TMT_SHOW(tensor->key));
			return refuse(dtype, err);
		}
		TMT_TRY(rc);
	}
	return update_file_type(model, dtype, err);
}
