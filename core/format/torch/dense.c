#include "format/torch/dense.h"

#include "format/python/numpy_dtype.h"
#include "source/memory.h"

static const struct {
	const char *class;
	const char *dtype;
	bool is_packed;
} storage_types[] = {
	{ "FloatStorage", "f32", false },
	{ "HalfStorage", "f16", false },
	{ "BFloat16Storage", "bf16", false },
	{ "DoubleStorage", "f64", false },
	{ "LongStorage", "i64", false },
	{ "IntStorage", "i32", false },
	{ "ShortStorage", "i16", false },
	{ "CharStorage", "i8", false },
	{ "ByteStorage", "u8", false },
	{ "BoolStorage", "bool", false },
	{ "ComplexFloatStorage", "complex64", false },
	{ "ComplexDoubleStorage", "complex128", false },
	{ "QInt8Storage", "i8", false },
	{ "QUInt8Storage", "u8", false },
	{ "QInt32Storage", "i32", false },
	{ "UntypedStorage", "u8", false },
	{ "QUInt4x2Storage", "u8", true },
	{ "QUInt2x4Storage", "u8", true },
};

int tmt_torch_read_storage(const struct tmt_pickled *value, struct tmt_torch_storage *out,
			   struct tmt_error *err)
{
	enum { TAG, CLASS, KEY, DEVICE, COUNT, VIEW };
	*out = (struct tmt_torch_storage){ .key = tmt_pickled_name(
						   tmt_pickled_argument(value, KEY)) };
	if (!tmt_pickled_is(value, TMT_PICKLED_PERSISTENT) || !out->key.bytes ||
	    !tmt_span_is(tmt_pickled_name(tmt_pickled_argument(value, TAG)), "storage"))
		return tmt_fail(err, ENOTSUP, "it has no storage");
	tmt_pickled_size(tmt_pickled_item(tmt_pickled_argument(value, VIEW), 1), &out->view_offset);
	struct tmt_span class = tmt_pickled_name(tmt_pickled_argument(value, CLASS));
	for (size_t i = 0; i < TMT_COUNT(storage_types); i++)
		if (tmt_span_is(last_word(class), storage_types[i].class)) {
			out->dtype = tmt_dtype_of(storage_types[i].dtype);
			out->is_packed = storage_types[i].is_packed;
			return 0;
		}
	return tmt_fail(err, ENOTSUP, "its storage is of the unknown type %s", TMT_SHOW(class));
}

int tmt_torch_read_sizes(const struct tmt_pickled *value, uint64_t *sizes, size_t *count,
			 struct tmt_error *err)
{
	if (tmt_span_is(tmt_pickled_name(value), "torch.Size"))
		value = tmt_pickled_argument(value, 0);
	if (!tmt_pickled_is(value, TMT_PICKLED_SEQUENCE))
		return tmt_malformed(err, "its shape or strides are missing");
	TMT_TRY(tmt_format_check_rank(value->items.count, err));
	*count = value->items.count;
	for (size_t i = 0; i < *count; i++)
		if (!tmt_pickled_size(value->items.at[i], &sizes[i]))
			return tmt_malformed(err, "its shape or strides are not sizes");
	return 0;
}

static bool is_true(const struct tmt_pickled *value)
{
	return (tmt_pickled_is(value, TMT_PICKLED_BOOL) ||
		tmt_pickled_is(value, TMT_PICKLED_INTEGER)) &&
	       value->integer;
}

/* The dtype that _rebuild_tensor_v3 gives. Those that only name bits are served as integers. */
static int read_newer_dtype(struct tmt_span name, struct tmt_array *array, struct tmt_error *err)
{
	if (tmt_span_is(name, "torch.bits16"))
		name = TMT_SPAN("u16");
	else if (tmt_span_starts(name, "torch.bits") || tmt_span_is(name, "torch.float4_e2m1fn_x2"))
		name = TMT_SPAN("u8");
	array->dtype = tmt_dtype_parse(name);
	if (!array->dtype || array->dtype->bits % 8)
		return tmt_fail(err, ENOTSUP, "its dtype %s is unknown", TMT_SHOW(name));
	return 0;
}

int tmt_torch_read_dtype(struct tmt_span name, const struct tmt_dtype **out, struct tmt_error *err)
{
	struct tmt_array array;
	TMT_TRY(read_newer_dtype(name, &array, err));
	*out = tmt_span_is(name, "torch.float4_e2m1fn_x2") ? tmt_dtype_of("f4_e2m1") : array.dtype;
	return 0;
}

int tmt_torch_read_strided(struct tmt_torch *torch, struct call call, struct dense *dense,
			   struct tmt_error *err)
{
	enum { STORAGE, OFFSET, SHAPE, STRIDES, DTYPE = 6 };
	bool has_dtype = calls(call, "torch.", "_rebuild_tensor_v3");
	struct tmt_span dtype = has_dtype ? tmt_pickled_name(argument(call, DTYPE)) : TMT_NO_SPAN;
	const struct tmt_pickled *flags = argument(call, DTYPE + has_dtype);
	struct tmt_array *array = &dense->array;
	struct tmt_torch_storage storage;
	uint64_t offset;
	size_t steps;
	TMT_TRY(tmt_torch_read_storage(argument(call, STORAGE), &storage, err));
	TMT_TRY(tmt_pickle_spend(&torch->allowance, flags ? flags->pairs.count : 0, err));
	TMT_TRY(torch->find_storage(torch, storage.key, &dense->part, err));
	*array = (struct tmt_array){
		.dtype = storage.dtype,
		.is_big_endian = torch->is_big_endian,
		.negate = is_true(tmt_pickled_get(flags, "neg")),
		.conjugate = is_true(tmt_pickled_get(flags, "conj")),
	};
	if (has_dtype)
		TMT_TRY(read_newer_dtype(dtype, array, err));
	TMT_TRY(tmt_torch_read_sizes(argument(call, SHAPE), array->shape, &array->rank, err));
	TMT_TRY(tmt_torch_read_sizes(argument(call, STRIDES), array->steps, &steps, err));
	if (storage.is_packed)
		return 0;
	if (steps != array->rank || !tmt_pickled_size(argument(call, OFFSET), &offset) ||
	    __builtin_mul_overflow(offset + storage.view_offset, array->dtype->bits / 8,
				   &array->start))
		return tmt_malformed(err, "its offset or strides do not go with its shape");
	TMT_TRY(tmt_array_to_part(torch->input->model, array, &dense->part, err));
	if (tmt_span_is(dtype, "torch.float4_e2m1fn_x2")) {
		dense->part.dtype = tmt_dtype_of("f4_e2m1");
		array->shape[array->rank ? array->rank - 1 : 0] =
			2 * (array->rank ? array->shape[array->rank - 1] : 1);
		array->rank += array->rank == 0;
	}
	return 0;
}

/* Protocol 2 spells bytes as text whose every character is one byte. */
static void add_bytes(struct tmt_buffer *out, const struct tmt_pickled *value)
{
	if (!tmt_span_is(call_of(value).function, "_codecs.encode")) {
		tmt_buffer_add_span(out, tmt_pickled_text(value));
		return;
	}
	struct tmt_span text = tmt_pickled_text(tmt_pickled_argument(value, 0));
	for (size_t i = 0; i < text.len; i++) {
		unsigned byte = (uint8_t)text.bytes[i];
		if (byte >= 0xc0 && i + 1 < text.len)
			byte = byte << 6 | (text.bytes[++i] & 0x3f);
		tmt_buffer_add_byte(out, byte);
	}
}

int tmt_torch_hold_bytes(struct tmt_torch *torch, const struct tmt_buffer *bytes,
			 struct tmt_part *out, struct tmt_error *err)
{
	if ((torch->copied_bytes += bytes->len) > 2 * TMT_MAX_HEADER)
		return tmt_fail(err, EFBIG, "the arrays within its pickle are over the limit");
	TMT_AUTOSOURCE struct tmt_source *source =
		bytes->failed ? NULL : tmt_memory_source_new(tmt_buffer_span(bytes));
	if (!source)
		return tmt_fail_memory(err);
	*out = tmt_part_of_range(source, 0, bytes->len);
	return tmt_model_hold(torch->input->model, source, err);
}

static int read_numpy(struct tmt_torch *torch, struct call call, struct dense *dense,
		      struct tmt_error *err)
{
	struct tmt_array *array = &dense->array;
	const struct tmt_pickled *dtype = argument(call, 0), *data = argument(call, 1),
				 *shape = NULL;
	bool is_fortran = false;
	if (calls(call, "numpy.", "_reconstruct")) {
		shape = tmt_pickled_item(call.state, 1);
		dtype = tmt_pickled_item(call.state, 2);
		is_fortran = is_true(tmt_pickled_item(call.state, 3));
		data = tmt_pickled_item(call.state, 4);
	} else if (calls(call, "numpy.", "_frombuffer")) {
		data = argument(call, 0);
		dtype = argument(call, 1);
		shape = argument(call, 2);
		struct tmt_span order = tmt_pickled_name(argument(call, 3));
		is_fortran = tmt_span_is(order, "F");
		if (!is_fortran && !tmt_span_is(order, "C"))
			return tmt_fail(err, ENOTSUP,
					"its axes are stored in an order of their own");
	}
	*array = (struct tmt_array){ 0 };
	TMT_TRY(tmt_numpy_set_dtype(array, tmt_pickled_name(tmt_pickled_argument(dtype, 0)), err));
	array->is_big_endian = tmt_span_is(
		tmt_pickled_name(tmt_pickled_item(dtype ? dtype->state : NULL, 1)), ">");
	if (shape)
		TMT_TRY(tmt_torch_read_sizes(shape, array->shape, &array->rank, err));
	tmt_array_pack(array, is_fortran);

	TMT_BUFFER(bytes);
	add_bytes(&bytes, data);
	TMT_TRY(tmt_pickle_spend(&torch->allowance, bytes.len, err));
	TMT_TRY(tmt_torch_hold_bytes(torch, &bytes, &dense->part, err));
	return tmt_array_to_part(torch->input->model, array, &dense->part, err);
}

int tmt_torch_read_dense(struct tmt_torch *torch, struct call call, const char *name,
			 struct dense *dense, struct tmt_error *err)
{
	if (!is_strided(call) && !is_numpy(call))
		return tmt_fail(err, ENOTSUP, "its '%s' is not a dense tensor", name);
	TMT_TRY(is_strided(call) ? tmt_torch_read_strided(torch, call, dense, err) :
				   read_numpy(torch, call, dense, err));
	dense->part.name = tmt_span_of(name);
	return 0;
}
