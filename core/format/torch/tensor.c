/* The calls by which PyTorch and NumPy would rebuild a tensor, read as descriptions of it. */
#include "base/cbor_write.h"
#include "format/numpy/numpy.h"
#include "format/torch/torch.h"
#include "model/layout.h"
#include "source/memory.h"

/* A tensor within a wrapper within a wrapper is the most that occurs. */
enum { MAX_WRAPPERS = 8 };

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

/* A global's name without its module. */
static struct tmt_span last_word(struct tmt_span name)
{
	const char *dot = name.len ? memrchr(name.bytes, '.', name.len) : NULL;
	return dot ? tmt_span_after(name, (size_t)(dot + 1 - name.bytes)) : name;
}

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
			out->dtype = tmt_dtype_named(tmt_span_of(storage_types[i].dtype));
			out->is_packed = storage_types[i].is_packed;
			return 0;
		}
	return tmt_fail(err, ENOTSUP, "its storage is of the unknown type %s", TMT_SHOW(class));
}

/* A call, which need not be an object of the pickle's own. */
struct call {
	struct tmt_span function;
	const struct tmt_pickled *arguments;
	struct tmt_pickled *state;
};

static struct tmt_pickled *argument(struct call call, size_t index)
{
	return tmt_pickled_item(call.arguments, index);
}

static bool calls(struct call call, const char *module, const char *function)
{
	return tmt_span_starts(call.function, module) &&
	       tmt_span_is(last_word(call.function), function);
}

static struct call call_of(const struct tmt_pickled *value)
{
	if (!tmt_pickled_is(value, TMT_PICKLED_OBJECT))
		return (struct call){ 0 };
	return (struct call){ tmt_pickled_name(value), value->arguments, value->state };
}

/* Looks through parameters and subclasses. `*attributes` gets their Python attributes, if any. */
static struct call unwrap(const struct tmt_pickled *value, struct tmt_pickled **attributes)
{
	struct call call = call_of(value);
	for (int depth = 0; depth < MAX_WRAPPERS; depth++) {
		bool is_subclass = calls(call, "torch.", "_rebuild_from_type_v2") ||
				   calls(call, "torch.", "_rebuild_from_type");
		if (attributes &&
		    (is_subclass || calls(call, "torch.", "_rebuild_parameter_with_state")))
			*attributes = argument(call, 3);
		if (is_subclass)
			call = (struct call){ tmt_pickled_name(argument(call, 0)),
					      argument(call, 2), NULL };
		else if (tmt_span_starts(call.function, "torch._utils._rebuild_parameter") ||
			 tmt_span_starts(call.function, "torch._utils._rebuild_device_tensor_from"))
			call = call_of(argument(call, 0));
		else
			break;
	}
	return call;
}

bool tmt_torch_read_wrapper(const struct tmt_pickled *value, struct tmt_torch_wrapper *out)
{
	enum { CLASS, DTYPE, SHAPE };
	struct tmt_pickled *state = NULL;
	struct call call = unwrap(value, &state);
	*out = (struct tmt_torch_wrapper){ tmt_pickled_name(argument(call, CLASS)),
					   argument(call, DTYPE), argument(call, SHAPE), state };
	/* Before PyTorch 1.12, a ShardedTensor was a plain object. */
	if (calls(call, "torch.distributed.", "ShardedTensor")) {
		*out = (struct tmt_torch_wrapper){ .class = call.function, .state = call.state };
		return true;
	}
	return calls(call, "torch.", "_rebuild_wrapper_subclass");
}

/* One dense array. */
struct piece {
	struct tmt_array array;
	struct tmt_part part;
};

static int read_sizes(const struct tmt_pickled *value, uint64_t *sizes, size_t *count,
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

static int read_strided(struct tmt_torch *torch, struct call call, struct piece *piece,
			struct tmt_error *err)
{
	enum { STORAGE, OFFSET, SHAPE, STRIDES, DTYPE = 6 };
	bool has_dtype = calls(call, "torch.", "_rebuild_tensor_v3");
	struct tmt_span dtype = has_dtype ? tmt_pickled_name(argument(call, DTYPE)) : TMT_NO_SPAN;
	const struct tmt_pickled *flags = argument(call, DTYPE + has_dtype);
	struct tmt_array *array = &piece->array;
	struct tmt_torch_storage storage;
	uint64_t offset;
	size_t steps;
	TMT_TRY(tmt_torch_read_storage(argument(call, STORAGE), &storage, err));
	TMT_TRY(tmt_pickle_spend(&torch->allowance, flags ? flags->pairs.count : 0, err));
	TMT_TRY(torch->find_storage(torch, storage.key, &piece->part, err));
	*array = (struct tmt_array){
		.dtype = storage.dtype,
		.is_big_endian = torch->is_big_endian,
		.negate = is_true(tmt_pickled_get(flags, "neg")),
		.conjugate = is_true(tmt_pickled_get(flags, "conj")),
	};
	if (has_dtype)
		TMT_TRY(read_newer_dtype(dtype, array, err));
	TMT_TRY(read_sizes(argument(call, SHAPE), array->shape, &array->rank, err));
	TMT_TRY(read_sizes(argument(call, STRIDES), array->steps, &steps, err));
	if (storage.is_packed)
		return 0;
	if (steps != array->rank || !tmt_pickled_size(argument(call, OFFSET), &offset) ||
	    __builtin_mul_overflow(offset + storage.view_offset, array->dtype->bits / 8,
				   &array->start))
		return tmt_malformed(err, "its offset or strides do not go with its shape");
	TMT_TRY(tmt_array_to_part(torch->input->model, array, &piece->part, err));
	if (tmt_span_is(dtype, "torch.float4_e2m1fn_x2")) {
		piece->part.dtype = tmt_dtype_named(TMT_SPAN("f4_e2m1"));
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

static int hold_bytes(struct tmt_torch *torch, const struct tmt_buffer *bytes, struct tmt_part *out,
		      struct tmt_error *err)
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

static bool is_numpy(struct call call)
{
	return calls(call, "numpy.", "_reconstruct") || calls(call, "numpy.", "_frombuffer") ||
	       calls(call, "numpy.", "scalar");
}

static int read_numpy(struct tmt_torch *torch, struct call call, struct piece *piece,
		      struct tmt_error *err)
{
	struct tmt_array *array = &piece->array;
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
		TMT_TRY(read_sizes(shape, array->shape, &array->rank, err));
	tmt_array_pack(array, is_fortran);

	TMT_BUFFER(bytes);
	add_bytes(&bytes, data);
	TMT_TRY(tmt_pickle_spend(&torch->allowance, bytes.len, err));
	TMT_TRY(hold_bytes(torch, &bytes, &piece->part, err));
	return tmt_array_to_part(torch->input->model, array, &piece->part, err);
}

static bool is_strided(struct call call)
{
	return tmt_span_starts(call.function, "torch._utils._rebuild_tensor");
}

static int read_piece(struct tmt_torch *torch, struct call call, const char *name,
		      struct piece *piece, struct tmt_error *err)
{
	if (!is_strided(call) && !is_numpy(call))
		return tmt_fail(err, ENOTSUP, "its '%s' is not a dense tensor", name);
	TMT_TRY(is_strided(call) ? read_strided(torch, call, piece, err) :
				   read_numpy(torch, call, piece, err));
	piece->part.name = tmt_span_of(name);
	return 0;
}

/* A tensor that is being put together. */
struct description {
	struct tmt_tensor tensor;
	struct tmt_part parts[3];
	struct piece main;
	struct tmt_cbor_map attributes;
};

static int add_part(struct tmt_torch *torch, struct description *description,
		    const struct tmt_pickled *value, const char *name, struct piece *piece,
		    struct tmt_error *err)
{
	TMT_TRY(read_piece(torch, unwrap(value, NULL), name, piece, err));
	description->parts[description->tensor.part_count++] = piece->part;
	return 0;
}

/* Old files have lists where new ones have tensors. */
static int add_channel_values(struct tmt_torch *torch, struct description *description,
			      const struct tmt_pickled *value, const char *name,
			      struct tmt_error *err)
{
	struct piece piece;
	if (!tmt_pickled_is(value, TMT_PICKLED_SEQUENCE))
		return add_part(torch, description, value, name, &piece, err);
	TMT_TRY(tmt_pickle_spend(&torch->allowance, 8 * value->items.count, err));
	TMT_BUFFER(bytes);
	enum tmt_pickled_kind kind =
		value->items.count ? value->items.at[0]->kind : TMT_PICKLED_FLOAT;
	for (size_t i = 0; i < value->items.count; i++) {
		if (value->items.at[i]->kind != kind ||
		    (kind != TMT_PICKLED_FLOAT && kind != TMT_PICKLED_INTEGER))
			return tmt_malformed(err, "its '%s' are not numbers of one type", name);
		/* A float shares its bits with this. */
		tmt_buffer_add(&bytes,
			       &(uint64_t){ htole64((uint64_t)value->items.at[i]->integer) }, 8);
	}
	struct tmt_part *part = &description->parts[description->tensor.part_count++];
	TMT_TRY(hold_bytes(torch, &bytes, part, err));
	part->name = tmt_span_of(name);
	part->dtype =
		tmt_dtype_named(kind == TMT_PICKLED_FLOAT ? TMT_SPAN("f64") : TMT_SPAN("i64"));
	return 0;
}

static int set_number(struct description *description, const char *key,
		      const struct tmt_pickled *value, struct tmt_error *err)
{
	if (!tmt_torch_add_number(tmt_cbor_map_key(&description->attributes, tmt_span_of(key)),
				  value))
		return tmt_malformed(err, "its '%s' is not a number", key);
	return 0;
}

static int describe_quantized(struct tmt_torch *torch, struct call call,
			      struct description *description, struct tmt_error *err)
{
	const struct tmt_pickled *parameters = argument(call, 4);
	/* Its later arguments are not those of a plain tensor, but none of them is a dict. */
	TMT_TRY(read_strided(torch, call, &description->main, err));
	description->parts[description->tensor.part_count] = description->main.part;
	description->parts[description->tensor.part_count++].name = TMT_DATA;

	struct tmt_span scheme = tmt_pickled_name(tmt_pickled_item(parameters, 0));
	if (tmt_span_is(scheme, "torch.per_tensor_affine")) {
		description->tensor.layout = TMT_SPAN("torch.per_tensor_affine");
		TMT_TRY(set_number(description, "scale", tmt_pickled_item(parameters, 1), err));
		return set_number(description, "zero_point", tmt_pickled_item(parameters, 2), err);
	}
	if (!tmt_span_starts(scheme, "torch.per_channel_affine"))
		return tmt_fail(err, ENOTSUP, "its quantization %s is unknown", TMT_SHOW(scheme));
	description->tensor.layout = TMT_SPAN("torch.per_channel_affine");
	TMT_TRY(add_channel_values(torch, description, tmt_pickled_item(parameters, 1), "scales",
				   err));
	TMT_TRY(add_channel_values(torch, description, tmt_pickled_item(parameters, 2), "zeros",
				   err));
	return set_number(description, "axis", tmt_pickled_item(parameters, 3), err);
}

static int describe_sparse(struct tmt_torch *torch, struct call call,
			   struct description *description, struct tmt_error *err)
{
	static const char *const layouts[] = { "torch.sparse_coo", "torch.sparse_csr",
					       "torch.sparse_csc", "torch.sparse_bsr",
					       "torch.sparse_bsc" };
	struct tmt_span layout = tmt_pickled_name(tmt_pickled_argument(argument(call, 0), 0));
	const struct tmt_pickled *data = argument(call, 1);
	struct tmt_tensor *tensor = &description->tensor;
	size_t kind = 0, next = 0;
	while (kind < TMT_COUNT(layouts) && !tmt_span_is(layout, layouts[kind]))
		kind++;
	if (kind == TMT_COUNT(layouts))
		return tmt_fail(err, ENOTSUP, "its layout %s is unknown", TMT_SHOW(layout));

	struct piece piece;
	TMT_TRY(add_part(torch, description, tmt_pickled_item(data, next++),
			 kind ? "indptr" : "coords", &piece, err));
	if (kind > 0)
		TMT_TRY(add_part(torch, description, tmt_pickled_item(data, next++), "indices",
				 &piece, err));
	/* Indices are never negative, and our layouts have them unsigned. */
	for (struct tmt_part *part = tensor->parts; part < tensor->parts + next; part++)
		if (tmt_dtype_is(part->dtype, "i64") || tmt_dtype_is(part->dtype, "i32"))
			part->dtype = tmt_dtype_named(part->dtype->bits == 64 ? TMT_SPAN("u64") :
										TMT_SPAN("u32"));
	TMT_TRY(add_part(torch, description, tmt_pickled_item(data, next++), "values", &piece,
			 err));
	TMT_TRY(read_sizes(tmt_pickled_item(data, next), description->main.array.shape,
			   &description->main.array.rank, err));

	/* Batches, blocks and dense dimensions go beyond our layouts. */
	tensor->rank = description->main.array.rank;
	tensor->layout = tmt_span_of(layouts[kind] + strlen("torch."));
	if (kind <= 1 && piece.array.rank == 1 && tmt_layout_check(tensor, err) == 0)
		return 0;
	tensor->layout = tmt_span_of(layouts[kind]);
	struct tmt_buffer *shape =
		tmt_cbor_map_key(&description->attributes, TMT_SPAN("values_shape"));
	tmt_cbor_add_head(shape, TMT_CBOR_ARRAY, piece.array.rank);
	for (size_t i = 0; i < piece.array.rank; i++)
		tmt_cbor_add_uint(shape, piece.array.shape[i]);
	return 0;
}

static int describe_storage(struct tmt_torch *torch, const struct tmt_pickled *value,
			    struct piece *piece, struct tmt_error *err)
{
	struct tmt_torch_storage storage;
	TMT_TRY(tmt_torch_read_storage(value, &storage, err));
	TMT_TRY(torch->find_storage(torch, storage.key, &piece->part, err));
	piece->array = (struct tmt_array){
		.dtype = storage.dtype,
		.rank = 1,
		.shape = { piece->part.size / (storage.dtype->bits / 8) },
		.steps = { 1 },
		.is_big_endian = torch->is_big_endian,
	};
	piece->part.name = TMT_DATA;
	return tmt_array_to_part(torch->input->model, &piece->array, &piece->part, err);
}

static int describe(struct tmt_torch *torch, const struct tmt_pickled *value, struct call call,
		    struct description *description, struct tmt_error *err)
{
	if (calls(call, "torch.", "_rebuild_qtensor"))
		return describe_quantized(torch, call, description, err);
	if (calls(call, "torch.", "_rebuild_sparse_tensor"))
		return describe_sparse(torch, call, description, err);
	if (calls(call, "torch.", "_rebuild_meta_tensor_no_storage"))
		return tmt_fail(err, ENOTSUP, "it is a meta tensor, which has no data");
	TMT_TRY(value->kind == TMT_PICKLED_PERSISTENT ?
			describe_storage(torch, value, &description->main, err) :
			read_piece(torch, call, "data", &description->main, err));
	description->parts[description->tensor.part_count++] = description->main.part;
	return 0;
}

static int add_described(struct tmt_torch *torch, struct description *description,
			 struct tmt_error *err)
{
	TMT_BUFFER(attributes);
	description->tensor.rank = description->main.array.rank;
	if (description->attributes.count > 0) {
		tmt_cbor_map_finish(&description->attributes, &attributes);
		TMT_TRY(tmt_buffer_check(&attributes, err));
		description->tensor.attributes = tmt_buffer_span(&attributes);
	}
	return tmt_model_add_copy(torch->input->model, &description->tensor, err);
}

/* Returns 1 if the array is one of strings, times or objects. `*items` gets the objects. */
static int skip_numpy_objects(struct tmt_torch *torch, struct tmt_span name, struct call call,
			      struct tmt_pickled **items, struct tmt_error *err)
{
	const struct tmt_pickled *dtype =
		calls(call, "numpy.", "_reconstruct") ?
			tmt_pickled_item(call.state, 2) :
			argument(call, calls(call, "numpy.", "_frombuffer"));
	struct tmt_span code = tmt_pickled_name(tmt_pickled_argument(dtype, 0));
	bool has_objects = tmt_span_starts(code, "O");
	if (!has_objects && !tmt_numpy_is_text_or_time(code))
		return 0;
	if (has_objects)
		*items = tmt_pickled_item(call.state, 4);
	TMT_TRY(tmt_pickle_spend(&torch->allowance, sizeof(struct tmt_skipped) + name.len, err));
	TMT_TRY(tmt_model_skip_object(
		torch->input->model, name,
		has_objects ? "it is an array of Python objects; what it holds is served" :
			      "it holds strings or times",
		err));
	return 1;
}

int tmt_torch_add_tensor(struct tmt_torch *torch, struct tmt_span name, struct tmt_pickled *value,
			 struct tmt_pickled **state, struct tmt_error *err)
{
	struct call call = unwrap(value, state);
	/* Any other call, such as that of a nested tensor, is walked for the tensors that it holds.
	 */
	if (value->kind != TMT_PICKLED_PERSISTENT && !is_strided(call) && !is_numpy(call) &&
	    !calls(call, "torch.", "_rebuild_qtensor") &&
	    !calls(call, "torch.", "_rebuild_sparse_tensor") &&
	    !calls(call, "torch.", "_rebuild_meta_tensor_no_storage"))
		return 0;

	int is_object = is_numpy(call) ? skip_numpy_objects(torch, name, call, state, err) : 0;
	if (is_object != 0)
		return is_object;

	/* About the most that the model and the tree will keep of it. */
	TMT_TRY(tmt_pickle_spend(&torch->allowance, sizeof(struct description), err));
	TMT_AUTOFREE struct description *description = calloc(1, sizeof(*description));
	if (!description)
		return tmt_fail_memory(err);
	description->tensor = (struct tmt_tensor){
		.key = name,
		.layout = TMT_DENSE,
		.shape = description->main.array.shape,
		.parts = description->parts,
	};
	int rc = describe(torch, value, call, description, err);
	if (rc == 0)
		rc = add_described(torch, description, err);
	else
		rc = tmt_format_skip(torch->input->model, name, rc, err);
	tmt_cbor_map_free(&description->attributes);
	return rc < 0 ? rc : 1;
}
