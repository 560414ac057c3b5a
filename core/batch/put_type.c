#include "batch/put_type.h"

#include "model/block_type.h"

/* "f32 [2,3]", and the layout if it is not dense. */
static const char *show(struct tmt_buffer *out, const struct tmt_type_spec *type)
{
	tmt_type_spec_add_text(out, type);
	if (!out->failed && tmt_span_equal(type->layout, TMT_DENSE))
		out->len -= strlen(" dense");
	return tmt_buffer_string(out);
}

static bool has_same_dtype(const struct tmt_type_spec *a, const struct tmt_type_spec *b)
{
	return tmt_span_equal(tmt_type_spec_type_name(a), tmt_type_spec_type_name(b));
}

static void copy_dtype(struct tmt_type_spec *to, const struct tmt_type_spec *from)
{
	to->dtype = from->dtype;
	to->foreign_type = from->foreign_type;
	to->layout = from->layout.bytes ? from->layout : TMT_DENSE;
	to->native_layout = from->native_layout;
}

static void copy_shape(struct tmt_type_spec *to, const struct tmt_type_spec *from)
{
	to->has_shape = from->has_shape;
	to->rank = from->rank;
	memmove(to->shape, from->shape, from->rank * sizeof(*from->shape));
}

/* What the command and the input say. */
static int describe_input(const struct tmt_put *put, const struct tmt_array_input *input,
			  struct tmt_type_spec *type, struct tmt_error *err)
{
	*type = input->type;
	if (put->shape)
		TMT_TRY(tmt_type_spec_set_shape(type, tmt_span_of(put->shape), err));
	if (!put->dtype)
		return 0;
	TMT_TRY(tmt_type_spec_set_dtype(type, tmt_span_of(put->dtype), err));
	const struct tmt_type_spec *own = &input->type;
	if (!own->dtype || has_same_dtype(type, own))
		return 0;
	type->layout = TMT_DENSE;
	/* The length of a flat array was counted in its old dtype. */
	type->has_shape &= put->shape || input->npy || type->rank != 1;
	/* NumPy saves the types that it lacks as so many bytes, which are ours to name. */
	if (input->npy && !(own->foreign_type.bytes && own->dtype->bits == type->dtype->bits))
		return tmt_fail(err, EINVAL, "%s holds %s, and --dtype converts nothing",
				put->input_name, TMT_SHOW(tmt_type_spec_type_name(own)));
	return 0;
}

/* Whether the type's dimensions from `first` on are those of a row of `rows`. */
static bool has_row_shape(const struct tmt_type_spec *type, size_t first,
			  const struct tmt_type_spec *rows)
{
	return type->rank - first == rows->rank - 1 &&
	       memcmp(type->shape + first, rows->shape + 1, (rows->rank - 1) * sizeof(uint64_t)) ==
		       0;
}

/* Makes a type one of any number of its rows. */
static int make_rows(struct tmt_type_spec *type, struct tmt_error *err)
{
	if (type->has_shape && type->rank == 0)
		return tmt_fail(err, EINVAL,
				"a scalar has no rows; --shape -1 makes a list of them");
	if (type->foreign_type.bytes ||
	    !(tmt_span_equal(type->layout, TMT_DENSE) || tmt_block_type_of(type->layout)))
		return tmt_fail(err, EINVAL, "the size of its rows is not known");
	type->rank = type->has_shape ? type->rank : 1;
	type->has_shape = true;
	type->shape[0] = TMT_INFERRED;
	for (size_t i = 1; i < type->rank; i++)
		if (type->shape[i] == TMT_INFERRED)
			return tmt_fail(err, EINVAL, "only its first dimension can grow");
	uint64_t bits = type->dtype->bits; /* overflowing keeps its remainder by 8 */
	for (size_t i = 1; i < type->rank; i++)
		bits *= type->shape[i];
	return bits % 8 ? tmt_fail(err, EINVAL, "its rows are not whole bytes") : 0;
}

/* -EBADMSG, with the reason, unless `size` bytes fit. */
static int fit(const struct tmt_type_spec *type, const struct tmt_tensor *before, uint64_t size,
	       struct tmt_error *err)
{
	struct tmt_part part = tmt_part_of_range(NULL, 0, size);
	TMT_TENSOR_BUILDER(builder);
	part.name = TMT_DATA;
	builder.tensor = (struct tmt_tensor){ .parts = &part, .part_count = 1 };
	return tmt_type_spec_fit_file(type, before, &builder, err);
}

static int choose_for_rows(const struct tmt_whole_write *write, struct tmt_put_type *type,
			   struct tmt_error *err)
{
	const struct tmt_type_spec *input = &type->input;
	struct tmt_type_spec *rows = &type->tensor;
	*rows = write->type_before;
	TMT_TRY(make_rows(rows, err));
	if (fit(rows, NULL, write->before->parts->size, err) < 0)
		return tmt_fail(err, EINVAL, "it does not end with a whole row");
	if (!input->has_shape)
		copy_shape(&type->input, rows);
	if (has_same_dtype(input, rows) && tmt_span_equal(input->layout, rows->layout) &&
	    (has_row_shape(input, 0, rows) || (input->rank > 0 && has_row_shape(input, 1, rows))))
		return 0;
	TMT_BUFFER(had);
	TMT_BUFFER(got);
	return tmt_fail(err, EINVAL, "it is %s, and cannot take rows from %s", show(&had, rows),
			show(&got, input));
}

int tmt_put_type_choose(const struct tmt_put *put, const struct tmt_array_input *input,
			const struct tmt_whole_write *write, struct tmt_put_type *out,
			struct tmt_error *err)
{
	struct tmt_type_spec *type = &out->input;
	TMT_TRY(describe_input(put, input, type, err));
	out->shape_from = NULL;
	copy_dtype(type, type->dtype ? type : &write->type_before);
	if (put->appends && write->before) {
		TMT_TRY(choose_for_rows(write, out, err));
	} else {
		if (!type->has_shape && write->type_before.has_shape) {
			copy_shape(type, &write->type_before);
			out->shape_from = write->before;
		}
		out->tensor = *type;
		if (put->appends)
			TMT_TRY(make_rows(&out->tensor, err));
	}
	if (type->foreign_type.bytes && tmt_type_spec_infers(type))
		return tmt_fail(err, EINVAL,
				"the size of %s is not known, so -1 cannot be worked out",
				TMT_SHOW(type->foreign_type));
	out->tensor.is_requested = true;
	return 0;
}

/* False unless the shape alone tells how many elements of the dtype there are. */
static bool count_fixed(const struct tmt_type_spec *type, uint64_t *elements)
{
	return type->has_shape && !tmt_type_spec_infers(type) && !type->foreign_type.bytes &&
	       tmt_span_equal(type->layout, TMT_DENSE) &&
	       tmt_tensor_count(&(struct tmt_tensor){ .shape = type->shape, .rank = type->rank },
				elements);
}

uint64_t tmt_put_type_limit(const struct tmt_put_type *type)
{
	uint64_t elements, size;
	return count_fixed(&type->input, &elements) &&
			       tmt_dtype_size(type->input.dtype, elements, &size) ?
		       size :
		       UINT64_MAX;
}

int tmt_put_type_check_size(const struct tmt_put_type *type, uint64_t size, struct tmt_error *err)
{
	uint64_t limit = tmt_put_type_limit(type);
	const struct tmt_type_spec *misfit = &type->input;
	int rc = fit(misfit, type->shape_from, size, err);
	if (rc == 0)
		rc = fit(misfit = &type->tensor, NULL, size, err);
	if (rc != -EBADMSG)
		return rc;
	TMT_BUFFER(text);
	show(&text, misfit);
	if (limit != UINT64_MAX && limit != size)
		tmt_buffer_printf(&text, ", which takes %" PRIu64, limit);
	return tmt_fail(err, EINVAL, "%" PRIu64 " bytes do not fit %s%s", size,
			tmt_buffer_string(&text), tmt_put_type_advice(type));
}

int tmt_put_type_check_elements(const struct tmt_put_type *type, struct tmt_span bytes,
				uint64_t offset, struct tmt_error *err)
{
	const struct tmt_dtype *dtype = type->input.dtype;
	const uint8_t *values = (const uint8_t *)bytes.bytes;
	uint64_t elements;
	if (tmt_dtype_is(dtype, "bool"))
		for (size_t i = 0; i < bytes.len; i++)
			if (values[i] > 1)
				return tmt_fail(err, EINVAL, "bool %" PRIu64 " is neither 0 nor 1",
						offset + i);
	if (tmt_dtype_is(dtype, "f4_e2m1") && count_fixed(&type->input, &elements) &&
	    elements % 2 && elements / 2 - offset < bytes.len && values[elements / 2 - offset] >> 4)
		return tmt_fail(err, EINVAL, "the nibble after its last element is not 0");
	return 0;
}
