#include "model/lora/tensors.h"

#include "model/dense.h"
#include "model/expression/conversion.h"
#include "model/transform/scheme.h"
#include "model/verify.h"
#include "source/memory.h"
#include "stream/numeric/new_rows.h"

#define F32 tmt_dtype_of("f32")

static bool is_plain(const struct tmt_tensor *tensor)
{
	return tmt_span_equal(tensor->layout, TMT_DENSE) && tmt_tensor_is_file(tensor) &&
	       !tensor->parts->foreign_type.bytes && !tensor->scheme;
}

bool tmt_lora_is_float(const struct tmt_tensor *tensor)
{
	const struct tmt_number_type *type =
		is_plain(tensor) ? tmt_number_type_named(tensor->parts->dtype->name) : NULL;
	return type && tmt_number_is_plain_float(type);
}

const char *tmt_lora_show_shape(const struct tmt_tensor *tensor, char out[static TMT_SHOW_MAX])
{
	TMT_BUFFER(text);
	tmt_tensor_add_shape(&text, tensor);
	return tmt_span_show(tmt_buffer_span(&text), out);
}

/* The type of the result. -o dtype also takes tensors whose own type cannot hold a sum. */
static int choose_type(const struct tmt_lora_base *base, const struct tmt_tensor *tensor,
		       const struct tmt_dtype **out, struct tmt_error *err)
{
	const struct tmt_transform_options *options = base->input->options;
	struct tmt_span fault = tmt_tensor_fault(tensor);
	if (fault.bytes)
		return tmt_malformed(err, "the base's tensor cannot be read: %.*s", (int)fault.len,
				     fault.bytes);
	if (tensor->scheme)
		return tmt_negative(tmt_scheme_refuse(tensor, err));
	bool is_integer = is_plain(tensor) && tensor->parts->dtype->name[0] != 'f';
	*out = tmt_lora_is_float(tensor) ? tensor->parts->dtype :
	       is_integer		 ? NULL :
					   options->dtype;
	if (*out)
		return 0;
	return tmt_fail(
		err, ENOTSUP, "the base's tensor is %s, not plain floats%s",
		TMT_SHOW(is_plain(tensor) ? tmt_part_type_name(tensor->parts) : tensor->layout),
		is_integer ? "" : "; it needs -o dtype=f32, f16 or bf16");
}

static int add_input(struct tmt_conversion *conversion, struct tmt_tensor tensor, bool verify,
		     struct tmt_error *err)
{
	struct tmt_part *part = tmt_arena_alloc(conversion->arena, 1, sizeof(*part));
	if (!part)
		return tmt_fail_memory(err);
	conversion->inputs[conversion->input_count++] = part;
	/* Whoever made a conversion has seen to verifying its inputs. */
	if (tmt_part_is_conversion(tensor.parts)) {
		*part = tmt_part_converted(tensor.parts, F32);
		return 0;
	}
	if (verify)
		TMT_TRY(tmt_verify_on_open(&tensor, conversion->arena, err));
	return tmt_dense_part(&tensor, F32, conversion->arena, part, err);
}

static int start(const struct tmt_lora_base *base, const struct tmt_tensor *tensor,
		 struct tmt_conversion *out, const struct tmt_dtype **dtype, struct tmt_error *err)
{
	*out = (struct tmt_conversion){ .tensor = tensor, .arena = &base->model->arena };
	tmt_tensor_count(tensor, &out->elements);
	TMT_TRY(choose_type(base, tensor, dtype, err));
	return add_input(out, *tensor, base->input->verify, err);
}

static int check_is_float(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	if (tmt_lora_is_float(tensor))
		return 0;
	return tmt_fail(err, ENOTSUP, "'%s' is not a tensor of plain floats",
			TMT_SHOW(tensor->key));
}

/* An adapter's tensor is read in pieces that stay cached, so its checksum has to come first. */
static int add_own_input(const struct tmt_lora_base *base, struct tmt_conversion *conversion,
			 const struct tmt_tensor *tensor, struct tmt_error *err)
{
	TMT_TRY(check_is_float(tensor, err));
	return add_input(conversion, *tensor, !base->input->runtime->ignores_checksums, err);
}

static int set_part(struct tmt_lora_base *base, struct tmt_tensor *tensor, struct tmt_part part,
		    struct tmt_error *err)
{
	tmt_buffer_add(base->input->hidden, tensor, sizeof(*tensor));
	TMT_TRY(tmt_model_make_parts(base->model, tensor, 1, err));
	*tensor->parts = part;
	if (!tmt_span_equal(tensor->layout, TMT_DENSE))
		tensor->attributes = TMT_NO_SPAN;
	tensor->layout = TMT_DENSE;
	tensor->native_layout = tensor->native = TMT_NO_SPAN;
	tensor->time_kind = TMT_TIME_UNKNOWN;
	return 0;
}

static int finish(struct tmt_lora_base *base, struct tmt_tensor *tensor,
		  const struct tmt_conversion *conversion, const struct tmt_dtype *dtype,
		  struct tmt_error *err)
{
	struct tmt_part part = { .name = TMT_DATA,
				 .dtype = dtype,
				 .size = conversion->elements * (dtype->bits / 8),
				 .stored_size = tmt_tensor_stored_size(tensor),
				 .foreign_encoding = tmt_part_encoding_name(tensor->parts),
				 .expression = conversion->result };
	return set_part(base, tensor, part, err);
}

static int open_product(const void *parameters, struct tmt_stream *const *inputs,
			struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	return tmt_low_rank_open(parameters, inputs, spec, out, err);
}

int tmt_lora_add_product(struct tmt_lora_base *base, struct tmt_tensor *tensor,
			 struct tmt_low_rank update, const struct tmt_tensor *left,
			 const struct tmt_tensor *right, const struct tmt_tensor *norms,
			 struct tmt_error *err)
{
	struct tmt_conversion conversion;
	const struct tmt_dtype *dtype;
	TMT_TRY(start(base, tensor, &conversion, &dtype, err));
	TMT_TRY(add_own_input(base, &conversion, left, err));
	TMT_TRY(add_own_input(base, &conversion, right, err));
	if (norms)
		TMT_TRY(add_own_input(base, &conversion, norms, err));
	update.cache = base->input->runtime->cache;
	update.owner = tmt_cache_new_owner(base->input->runtime->cache);
	TMT_TRY(tmt_conversion_finish(&conversion, open_product, &update, sizeof(update), err));
	return finish(base, tensor, &conversion, dtype, err);
}

/* That is an update of rank 1 to a single row, with 1 as its left factor. */
int tmt_lora_add_vector(struct tmt_lora_base *base, struct tmt_tensor *tensor,
			const struct tmt_tensor *vector, float scale, struct tmt_error *err)
{
	static const float value = 1;
	struct tmt_tensor one = { .key = TMT_SPAN("1"),
				  .name = TMT_SPAN("1"),
				  .layout = TMT_DENSE };
	TMT_AUTOSOURCE struct tmt_source *source =
		tmt_memory_source_new((struct tmt_span){ (const char *)&value, sizeof(value) });
	TMT_TRY(source ? tmt_model_hold_for_files(base->model, source, err) : tmt_fail_memory(err));
	TMT_TRY(tmt_model_make_parts(base->model, &one, 1, err));
	*one.parts = tmt_part_of_range(source, 0, sizeof(value));
	one.parts->name = TMT_DATA;
	one.parts->dtype = F32;
	struct tmt_low_rank update = { .rows = 1, .rank = 1, .scale = scale };
	tmt_tensor_count(tensor, &update.columns);
	return tmt_lora_add_product(base, tensor, update, &one, vector, NULL, err);
}

static int open_rows(const void *parameters, struct tmt_stream *const *inputs,
		     struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err)
{
	return tmt_new_rows_open(parameters, inputs[0], inputs[1], spec, out, err);
}

static int compare_rows(const void *left, const void *right)
{
	return tmt_order(((const struct tmt_new_row *)left)->to,
			 ((const struct tmt_new_row *)right)->to);
}

int tmt_lora_replace_rows(struct tmt_lora_base *base, struct tmt_tensor *tensor,
			  struct tmt_span indices, const struct tmt_tensor *rows,
			  struct tmt_error *err)
{
	size_t count = tmt_cbor_count(indices), at = 0;
	if (tensor->rank != 2 || rows->rank != 2 || rows->shape[0] != count ||
	    rows->shape[1] != tensor->shape[1])
		return tmt_malformed(
			err,
			"its tokens %s do not fit %zu 'trainable_token_indices' and the base's %s",
			TMT_SHOW_SHAPE(rows), count, TMT_SHOW_SHAPE(tensor));
	struct tmt_new_row *list = tmt_arena_alloc(&base->model->arena, count + 1, sizeof(*list));
	if (!list)
		return tmt_fail_memory(err);
	TMT_FOR_CBOR_ITEMS(index, indices) {
		if (!tmt_cbor_uint(index, &list[at].to) || list[at].to >= tensor->shape[0])
			return tmt_malformed(err, "a trainable token lies outside the base's %s",
					     TMT_SHOW_SHAPE(tensor));
		list[at].from = at;
		at++;
	}
	qsort(list, count, sizeof(*list), compare_rows);
	for (size_t i = 1; i < count; i++)
		if (list[i].to == list[i - 1].to)
			return tmt_malformed(err, "trainable token %" PRIu64 " is repeated",
					     list[i].to);
	struct tmt_conversion conversion;
	const struct tmt_dtype *dtype;
	struct tmt_new_rows change = { tensor->shape[1], list, count };
	TMT_TRY(start(base, tensor, &conversion, &dtype, err));
	TMT_TRY(add_own_input(base, &conversion, rows, err));
	TMT_TRY(tmt_conversion_finish(&conversion, open_rows, &change, sizeof(change), err));
	return finish(base, tensor, &conversion, dtype, err);
}

int tmt_lora_replace(struct tmt_lora_base *base, struct tmt_tensor *tensor,
		     const struct tmt_tensor *by, struct tmt_error *err)
{
	struct tmt_part part;
	if (is_plain(tensor) && is_plain(by) && tensor->parts->dtype == by->parts->dtype) {
		part = *by->parts;
	} else {
		const struct tmt_dtype *dtype;
		struct tmt_tensor values = *by;
		TMT_TRY(choose_type(base, tensor, &dtype, err));
		TMT_TRY(check_is_float(by, err));
		if (base->input->verify)
			TMT_TRY(tmt_verify_on_open(&values, &base->model->arena, err));
		TMT_TRY(tmt_dense_part(&values, dtype, &base->model->arena, &part, err));
		part.stored_size = tmt_tensor_stored_size(by);
		part.foreign_encoding = tmt_part_encoding_name(by->parts);
	}
	TMT_TRY(set_part(base, tensor, part, err));
	tensor->shape = by->shape;
	tensor->rank = by->rank;
	return 0;
}
