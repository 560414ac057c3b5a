#include "batch/diff/rows.h"

#include "model/block_type.h"
#include "model/verify.h"

struct rows {
	uint64_t start;	     /* in bytes */
	uint64_t heads;	     /* 0 if the order stays */
	uint64_t half, size; /* the rows in half a head, and the bytes in a row */
};

static int open_rows(struct tmt_runtime *runtime, const struct tmt_part *part,
		     struct tmt_stream **out, struct tmt_error *err)
{
	const struct rows *rows = part->expression->data;
	const struct tmt_part *input = part->expression->inputs[0];
	TMT_AUTOSTREAM struct tmt_stream *whole = NULL;
	TMT_TRY(tmt_verify_part(runtime, input, err));
	TMT_TRY(tmt_part_open(runtime, input, &whole, err));
	if (rows->heads == 0 || part->size == 0)
		return tmt_window_open(whole, rows->start, part->size, out, err);
	const uint64_t shape[] = { rows->heads, 2, rows->half, rows->size };
	const uint64_t steps[] = { 2 * rows->half * rows->size, rows->size, 2 * rows->size, 1 };
	struct tmt_strides strides = { 1, TMT_COUNT(shape), shape, steps };
	return tmt_gather_open(whole, false, &strides, out, err);
}

static int measure_row(const struct tmt_tensor *tensor, uint64_t *size, struct tmt_error *err)
{
	const struct tmt_block_type *blocks = tmt_block_type_of(tensor->layout);
	uint64_t count;
	if ((!blocks && !tmt_span_equal(tensor->layout, TMT_DENSE)) ||
	    !tmt_tensor_is_file(tensor) || tensor->rank == 0 || tensor->shape[0] == 0 ||
	    !tmt_tensor_count(tensor, &count) || tensor->parts->size % tensor->shape[0] != 0 ||
	    (blocks && count / tensor->shape[0] % blocks->elements != 0))
		return tmt_fail(err, ENOTSUP, "it has no rows of whole bytes");
	*size = tensor->parts->size / tensor->shape[0];
	return 0;
}

/* A copy whose part is one of `shares` equal parts of the tensor's. NULL without memory. */
static struct tmt_tensor *derive(const struct tmt_tensor *tensor, struct rows rows, uint64_t shares,
				 struct tmt_arena *arena)
{
	const struct tmt_part *input = tensor->parts;
	struct tmt_expression expression = { open_rows, &rows, &input, .input_count = 1 };
	struct tmt_part part = {
		.name = input->name,
		.dtype = input->dtype,
		.foreign_type = input->foreign_type,
		.size = input->size / shares,
		.stored_size = input->stored_size / shares,
		.expression = tmt_expression_copy(arena, expression, sizeof(rows)),
	};
	struct tmt_tensor copy = *tensor;
	copy.owner = NULL;
	copy.parts = tmt_arena_dup(arena, &part, sizeof(part));
	return part.expression && copy.parts ? tmt_arena_dup(arena, &copy, sizeof(copy)) : NULL;
}

int tmt_rows_take(const struct tmt_tensor *tensor, uint64_t index, struct tmt_arena *arena,
		  const struct tmt_tensor **out, struct tmt_error *err)
{
	uint64_t size;
	TMT_TRY(measure_row(tensor, &size, err));
	struct tmt_tensor *row =
		derive(tensor, (struct rows){ .start = index * size }, tensor->shape[0], arena);
	if (!row)
		return tmt_fail_memory(err);
	row->shape++;
	row->rank--;
	*out = row;
	return 0;
}

int tmt_rows_deinterleave(const struct tmt_tensor *tensor, uint64_t heads, struct tmt_arena *arena,
			  const struct tmt_tensor **out, struct tmt_error *err)
{
	struct rows rows = { .heads = heads };
	TMT_TRY(measure_row(tensor, &rows.size, err));
	uint64_t count = tensor->shape[0];
	if (count % heads != 0 || count / heads % 2 != 0)
		return tmt_malformed(
			err, "its %" PRIu64 " rows are not %" PRIu64 " heads of an even size",
			count, heads);
	rows.half = count / heads / 2;
	*out = derive(tensor, rows, 1, arena);
	return *out ? 0 : tmt_fail_memory(err);
}
