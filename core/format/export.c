#include "format/export.h"

#include "format/export_plan.h"
#include "format/gguf/types.h"
#include "format/metadata.h"
#include "model/dense.h"
#include "model/layout.h"
#include "model/transform/as_dtype.h"
#include "model/verify.h"

static int add_piece(struct tmt_concat *plan, struct tmt_piece piece, uint64_t alignment,
		     struct tmt_error *err)
{
	piece.start = plan->body_size;
	if (!tmt_within(piece.start, piece.size, INT64_MAX / 2))
		return tmt_fail(err, ENOTSUP, "it would be larger than any file can be");
	plan->body_size = tmt_round_up(piece.start + piece.size, alignment);
	tmt_buffer_add(&plan->pieces, &piece, sizeof(piece));
	return 0;
}

int tmt_plan_add_tensor(struct tmt_concat *plan, const struct tmt_tensor *tensor,
			uint64_t alignment, struct tmt_error *err)
{
	const struct tmt_part *part = tensor->parts;
	struct tmt_piece piece = { .size = part->size, .item = tensor, .lends = !part->view };
	return add_piece(plan, piece, alignment, err);
}

int tmt_plan_add_widened(struct tmt_concat *plan, const struct tmt_tensor *tensor,
			 uint64_t alignment, struct tmt_error *err)
{
	assert(tensor->follows_dtype && tensor->parts->dtype->bits == 16);
	struct tmt_piece piece = { .size = 2 * tensor->parts->size, .item = tensor };
	return add_piece(plan, piece, alignment, err);
}

int tmt_plan_refuse_type(const char *format, const struct tmt_tensor *tensor, struct tmt_error *err)
{
	bool is_dense = tmt_span_equal(tensor->layout, TMT_DENSE);
	bool dtype_helps = (!is_dense || tensor->parts->dtype->name[0] == 'f') && !tensor->scheme &&
			   tmt_dense_check(tensor, err) == 0;
	return tmt_fail(err, ENOTSUP, "%s cannot hold tensor '%s', whose %s is %s%s", format,
			TMT_SHOW(tensor->name), is_dense ? "type" : "layout",
			TMT_SHOW(is_dense ? tmt_part_type_name(tensor->parts) : tensor->layout),
			dtype_helps ? "; -o dtype=f32 makes it plain floats" : "");
}

static int open_piece(struct tmt_runtime *runtime, const struct tmt_piece *piece, bool verify,
		      struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = piece->item;
	int rc = verify && !piece->was_opened ? tmt_verify_tensor(runtime, tensor, err) : 0;
	bool is_widened = piece->size > tensor->parts->size;
	if (rc == 0)
		rc = is_widened ? tmt_tensor_open_as_f32(runtime, tensor, out, err) :
				  tmt_part_open(runtime, tensor->parts, out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->name)) : 0;
}

static int open_as_it_is(struct tmt_runtime *runtime, const struct tmt_piece *piece,
			 struct tmt_stream **out, struct tmt_error *err)
{
	return open_piece(runtime, piece, false, out, err);
}

static int open_verified(struct tmt_runtime *runtime, const struct tmt_piece *piece,
			 struct tmt_stream **out, struct tmt_error *err)
{
	return open_piece(runtime, piece, true, out, err);
}

static int compare_names(const void *left, const void *right)
{
	return tmt_span_compare(*(const struct tmt_span *)left, *(const struct tmt_span *)right);
}

/* What both formats ask. */
static int check_tensors(const struct tmt_format *format, const struct tmt_model *model,
			 struct tmt_error *err)
{
	TMT_BUFFER(names);
	for (size_t i = 0; i < tmt_model_count(model); i++) {
		const struct tmt_tensor *tensor = tmt_model_at(model, i);
		struct tmt_span fault = tmt_tensor_fault(tensor);
		if (fault.bytes)
			return tmt_fail(err, ENOTSUP, "tensor '%s' cannot be read: %.*s",
					TMT_SHOW(tensor->name), (int)fault.len, fault.bytes);
		if (!tmt_tensor_is_file(tensor))
			return tmt_plan_refuse_type(format->name, tensor, err);
		if (tmt_layout_check(tensor, err) < 0)
			return tmt_fail_in(err, -ENOTSUP, "tensor '%s'", TMT_SHOW(tensor->name));
		if (!tmt_utf8_valid(tensor->name))
			return tmt_fail(err, ENOTSUP,
					"%s cannot hold the name '%s', which is not UTF-8",
					format->name, TMT_SHOW(tensor->name));
		tmt_buffer_add(&names, &tensor->name, sizeof(tensor->name));
	}
	TMT_TRY(tmt_buffer_check(&names, err));
	tmt_buffer_sort(&names, sizeof(struct tmt_span), compare_names);
	const struct tmt_span *sorted = TMT_ITEMS(&names, struct tmt_span);
	for (size_t i = 1; i < TMT_ITEM_COUNT(&names, struct tmt_span); i++)
		if (tmt_span_equal(sorted[i - 1], sorted[i]))
			return tmt_fail(err, ENOTSUP, "%s cannot hold two tensors called '%s'",
					format->name, TMT_SHOW(sorted[i]));
	return 0;
}

static bool is_text(struct tmt_span value)
{
	struct tmt_span text;
	return tmt_cbor_text(value, &text) && tmt_utf8_valid(text);
}

static int plan_safetensors(const struct tmt_model *model, struct tmt_concat *plan,
			    struct tmt_error *err)
{
	TMT_BUFFER(metadata);
	TMT_TRY(tmt_metadata_pack(&metadata, model, is_text, tmt_gguf_recorded_types(model), err));
	struct tmt_model packed = *model;
	packed.attributes = tmt_buffer_span(&metadata);
	return tmt_safetensors_plan(&packed, plan, err);
}

int tmt_export_open(const struct tmt_format *format, struct tmt_runtime *runtime,
		    const struct tmt_model *model, bool verify, struct tmt_stream **out,
		    struct tmt_error *err)
{
	assert(format == &tmt_format_gguf || format == &tmt_format_safetensors);
	TMT_CONCAT(plan);
	plan.open = verify ? open_verified : open_as_it_is;
	TMT_TRY(check_tensors(format, model, err));
	TMT_TRY(format == &tmt_format_gguf ? tmt_gguf_plan(model, &plan, err) :
					     plan_safetensors(model, &plan, err));
	return tmt_concat_open(runtime, &plan, out, err);
}

int tmt_export_tensor_open(struct tmt_runtime *runtime, struct tmt_span header,
			   const struct tmt_tensor *tensor, bool verify, struct tmt_stream **out,
			   struct tmt_error *err)
{
	TMT_CONCAT(plan);
	plan.open = verify ? open_verified : open_as_it_is;
	tmt_buffer_add_span(&plan.header, header);
	TMT_TRY(tmt_plan_add_tensor(&plan, tensor, 1, err));
	return tmt_concat_open(runtime, &plan, out, err);
}
