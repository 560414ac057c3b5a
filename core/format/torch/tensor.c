/* Makes tensors of the dense arrays in a pickle: plain, quantized, sparse or wrapped. */
#include "format/python/numpy_dtype.h"
#include "format/torch/dense.h"
#include "model/layout.h"

/* A tensor within a wrapper within a wrapper is the most that occurs. */
enum { MAX_WRAPPERS = 8 };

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

int tmt_torch_read_piece(struct tmt_torch *torch, const struct tmt_pickled *value,
			 struct dense *dense, struct tmt_error *err)
{
	struct call call = unwrap(value, NULL);
	struct tmt_torch_storage storage;
	TMT_TRY(tmt_pickle_spend(&torch->allowance, sizeof(struct tmt_part), err));
	if (!is_strided(call) || tmt_torch_read_storage(argument(call, 0), &storage, err) < 0 ||
	    storage.is_packed)
		return tmt_fail(err, ENOTSUP, "it is not a dense tensor");
	TMT_TRY(tmt_torch_read_strided(torch, call, dense, err));
	if (dense->part.dtype->bits == 4)
		dense->array.shape[dense->array.rank - 1] /= 2;
	return 0;
}

/* A tensor that is being put together. */
struct description {
	struct tmt_tensor tensor;
	struct tmt_part parts[3];
	struct dense main;
	struct tmt_cbor_map attributes;
};

static int add_part(struct tmt_torch *torch, struct description *description,
		    const struct tmt_pickled *value, const char *name, struct dense *dense,
		    struct tmt_error *err)
{
	TMT_TRY(tmt_torch_read_dense(torch, unwrap(value, NULL), name, dense, err));
	description->parts[description->tensor.part_count++] = dense->part;
	return 0;
}

/* Old files have lists where new ones have tensors. */
static int add_channel_values(struct tmt_torch *torch, struct description *description,
			      const struct tmt_pickled *value, const char *name,
			      struct tmt_error *err)
{
	struct dense dense;
	if (!tmt_pickled_is(value, TMT_PICKLED_SEQUENCE))
		return add_part(torch, description, value, name, &dense, err);
	TMT_TRY(tmt_pickle_spend(&torch->allowance, 8 * value->items.count, err));
	TMT_BUFFER(bytes);
	enum tmt_pickled_kind kind =
		value->items.count ? value->items.at[0]->kind : TMT_PICKLED_FLOAT;
	for (size_t i = 0; i < value->items.count; i++) {
		if (value->items.at[i]->kind != kind ||
		    (kind != TMT_PICKLED_FLOAT && kind != TMT_PICKLED_INTEGER))
			return tmt_malformed(err, "its '%s' are not numbers of one type", name);
		/* `integer` and `number` are a union, so this copies a float too. */
		tmt_buffer_add(&bytes,
			       &(uint64_t){ htole64((uint64_t)value->items.at[i]->integer) }, 8);
	}
	struct tmt_part *part = &description->parts[description->tensor.part_count++];
	TMT_TRY(tmt_torch_hold_bytes(torch, &bytes, part, err));
	part->name = tmt_span_of(name);
	part->dtype = tmt_dtype_of(kind == TMT_PICKLED_FLOAT ? "f64" : "i64");
	return 0;
}

static int set_number(struct description *description, const char *key,
		      const struct tmt_pickled *value, struct tmt_error *err)
{
	if (!tmt_pickled_add_number(tmt_cbor_map_key(&description->attributes, tmt_span_of(key)),
				    value))
		return tmt_malformed(err, "its '%s' is not a number", key);
	return 0;
}

static int describe_quantized(struct tmt_torch *torch, struct call call,
			      struct description *description, struct tmt_error *err)
{
	const struct tmt_pickled *parameters = argument(call, 4);
	/* Its later arguments are not those of a plain tensor, but none of them is a dict. */
	TMT_TRY(tmt_torch_read_strided(torch, call, &description->main, err));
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

	struct dense dense;
	TMT_TRY(add_part(torch, description, tmt_pickled_item(data, next++),
			 kind ? "indptr" : "coords", &dense, err));
	if (kind > 0)
		TMT_TRY(add_part(torch, description, tmt_pickled_item(data, next++), "indices",
				 &dense, err));
	/* Indices are never negative, and our layouts have them unsigned. */
	for (struct tmt_part *part = tensor->parts; part < tensor->parts + next; part++)
		if (tmt_dtype_is(part->dtype, "i64") || tmt_dtype_is(part->dtype, "i32"))
			part->dtype = tmt_dtype_of(part->dtype->bits == 64 ? "u64" : "u32");
	TMT_TRY(add_part(torch, description, tmt_pickled_item(data, next++), "values", &dense,
			 err));
	TMT_TRY(tmt_torch_read_sizes(tmt_pickled_item(data, next), description->main.array.shape,
				     &description->main.array.rank, err));

	/* Batches, blocks and dense dimensions go beyond our layouts. */
	tensor->rank = description->main.array.rank;
	tensor->layout = tmt_span_of(layouts[kind] + strlen("torch."));
	if (kind <= 1 && dense.array.rank == 1 && tmt_layout_check(tensor, err) == 0)
		return 0;
	tensor->layout = tmt_span_of(layouts[kind]);
	struct tmt_buffer *shape =
		tmt_cbor_map_key(&description->attributes, TMT_SPAN("values_shape"));
	tmt_cbor_add_head(shape, TMT_CBOR_ARRAY, dense.array.rank);
	for (size_t i = 0; i < dense.array.rank; i++)
		tmt_cbor_add_uint(shape, dense.array.shape[i]);
	return 0;
}

static int describe_storage(struct tmt_torch *torch, const struct tmt_pickled *value,
			    struct dense *dense, struct tmt_error *err)
{
	struct tmt_torch_storage storage;
	TMT_TRY(tmt_torch_read_storage(value, &storage, err));
	TMT_TRY(torch->find_storage(torch, storage.key, &dense->part, err));
	dense->array = (struct tmt_array){
		.dtype = storage.dtype,
		.rank = 1,
		.shape = { dense->part.size / (storage.dtype->bits / 8) },
		.steps = { 1 },
		.is_big_endian = torch->is_big_endian,
	};
	dense->part.name = TMT_DATA;
	return tmt_array_to_part(torch->input->model, &dense->array, &dense->part, err);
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
			tmt_torch_read_dense(torch, call, "data", &description->main, err));
	description->parts[description->tensor.part_count++] = description->main.part;
	return 0;
}

static int add_described(struct tmt_torch *torch, struct description *description,
			 struct tmt_error *err)
{
	description->tensor.rank = description->main.array.rank;
	if (description->attributes.count > 0)
		TMT_TRY(tmt_model_keep_map(torch->input->model, &description->attributes,
					   &description->tensor.attributes, err));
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
	/* Any other call, such as that of a nested tensor, is walked for the tensors in it. */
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
