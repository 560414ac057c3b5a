#include "catalog/as_dtype.h"

#include "base/log.h"
#include "catalog/dense.h"
#include "catalog/layout.h"
#include "catalog/verify.h"

enum { MAX_WARNINGS = 20 };

struct computed {
	struct tmt_view view;
	struct tmt_tensor original;
	struct tmt_part part;
	atomic_bool needs_verifying;
};

static int open_computed(struct tmt_runtime *runtime, const struct tmt_part *part,
			 struct tmt_stream **out, struct tmt_error *err)
{
	struct computed *computed = (struct computed *)part->view;
	if (computed->needs_verifying)
		TMT_TRY(tmt_verify_tensor(runtime, &computed->original, err));
	computed->needs_verifying = false;
	return tmt_dense_open(runtime, &computed->original, computed->part.dtype, out, err);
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

int tmt_tensor_as_dtype(struct tmt_tensor *tensor, const struct tmt_dtype *dtype, bool verify,
			struct tmt_arena *arena, struct tmt_error *err)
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

static bool stays(const struct tmt_tensor *tensor, const struct tmt_dtype *dtype)
{
	const struct tmt_part *part = tensor->parts;
	if (!tmt_span_equal(tensor->layout, TMT_DENSE) || !tmt_tensor_is_file(tensor) ||
	    part->foreign_type.bytes)
		return false;
	bool is_float = part->dtype->name[0] == 'f' || tmt_dtype_is(part->dtype, "bf16");
	return !is_float || part->dtype == dtype;
}

/* The names that FP8 checkpoints, GPTQ, AWQ and bitsandbytes give them. */
static bool holds_scales(struct tmt_span name)
{
	static const char *const endings[] = { "weight_scale", "weight_scale_inv",
					       "scale_weight", ".scales",
					       "_scales",      ".qzeros",
					       ".absmax",      ".SCB" };
	for (size_t i = 0; i < TMT_COUNT(endings); i++)
		if (tmt_span_ends(name, endings[i]))
			return true;
	return false;
}

int tmt_catalog_as_dtype(struct tmt_catalog *catalog, const struct tmt_dtype *dtype, bool verify,
			 const char *source, struct tmt_error *err)
{
	size_t left = 0;
	struct tmt_span scales = TMT_NO_SPAN;
	for (size_t i = 0; i < tmt_catalog_count(catalog); i++) {
		struct tmt_tensor *tensor = tmt_catalog_at(catalog, i);
		if (!scales.bytes && holds_scales(tensor->key))
			scales = tensor->key;
		if (stays(tensor, dtype))
			continue;
		if (tmt_dense_check(tensor, err) == 0)
			TMT_TRY(tmt_tensor_as_dtype(tensor, dtype, verify, &catalog->arena, err));
		else if (++left <= MAX_WARNINGS)
			tmt_log(TMT_WARNING, "%s: tensor '%s' stays as it is stored: %s", source,
				TMT_SHOW(tensor->key), err->text);
	}
	if (left > MAX_WARNINGS)
		tmt_log(TMT_WARNING,
			"%s: %zu more stay as they are stored; 'tensormount ls' shows their types",
			source, left - MAX_WARNINGS);
	if (scales.bytes)
		tmt_log(TMT_WARNING,
			"%s: scales that are tensors of their own, such as '%s', are not applied to their weights",
			source, TMT_SHOW(scales));
	return 0;
}
