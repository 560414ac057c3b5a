#include "model/f64_reader.h"

#include "model/dense.h"

static_assert(BYTE_ORDER == LITTLE_ENDIAN, "a stream of f64 is read as doubles");

void tmt_f64_reader_close(struct tmt_f64_reader *values)
{
	tmt_stream_unref(values->stream);
	free(values->block);
}

static bool is_plain(const struct tmt_tensor *tensor)
{
	return tmt_span_equal(tensor->layout, TMT_DENSE) && tmt_tensor_is_file(tensor) &&
	       !tensor->parts->foreign_type.bytes;
}

bool tmt_tensor_is_complex(const struct tmt_tensor *tensor)
{
	return is_plain(tensor) && tmt_span_starts(tmt_part_type_name(tensor->parts), "complex");
}

/* Room for a complex tensor described as a flat real one. */
struct as_real {
	struct tmt_tensor tensor;
	struct tmt_part part;
	uint64_t count;
};

static const struct tmt_tensor *as_real(const struct tmt_tensor *tensor, struct as_real *room)
{
	if (!tmt_tensor_is_complex(tensor))
		return tensor;
	room->part = *tensor->parts;
	room->part.dtype = tmt_dtype_storage(room->part.dtype);
	room->count = tmt_part_count(&room->part);
	room->tensor = *tensor;
	room->tensor.parts = &room->part;
	room->tensor.shape = &room->count;
	room->tensor.rank = 1;
	return &room->tensor;
}

int tmt_f64_reader_count(const struct tmt_tensor *tensor, uint64_t *count, struct tmt_error *err)
{
	struct as_real room;
	tensor = as_real(tensor, &room);
	TMT_TRY(tmt_dense_check(tensor, err));
	return tmt_tensor_count(tensor, count) ? 0 :
						 tmt_fail(err, ENOTSUP, "its shape is too large");
}

int tmt_f64_reader_open(struct tmt_f64_reader *values, struct tmt_runtime *runtime,
			const struct tmt_tensor *tensor, struct tmt_error *err)
{
	struct as_real room;
	values->is_i64 = is_plain(tensor) && tmt_dtype_is(tensor->parts->dtype, "i64");
	bool is_u64 = is_plain(tensor) && tmt_dtype_is(tensor->parts->dtype, "u64");
	bool has_remainders = values->is_i64 || is_u64;
	values->block = malloc((1 + has_remainders) * TMT_F64_READER_BLOCK * sizeof(double));
	if (!values->block)
		return tmt_fail_memory(err);
	if (!has_remainders)
		return tmt_dense_open(runtime, as_real(tensor, &room),
				      tmt_dtype_named(TMT_SPAN("f64")), &values->stream, err);
	values->remainders = values->block + TMT_F64_READER_BLOCK;
	return tmt_part_open(runtime, tensor->parts, &values->stream, err);
}

static void split_integers(struct tmt_f64_reader *values, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t bits = tmt_load_le64(&values->block[i]);
		double low = (uint32_t)bits;
		double high = values->is_i64 ? (double)(int32_t)(bits >> 32) :
					       (double)(uint32_t)(bits >> 32);
		values->block[i] = high * 0x1p32 + low;
		values->remainders[i] = (high * 0x1p32 - values->block[i]) + low;
	}
}

int tmt_f64_reader_read(struct tmt_f64_reader *values, uint64_t first, size_t count,
			struct tmt_error *err)
{
	TMT_TRY(tmt_stream_read(values->stream, values->block, count * sizeof(double),
				first * sizeof(double), err));
	if (values->remainders)
		split_integers(values, count);
	return 0;
}
