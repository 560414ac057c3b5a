/* A ShardedTensor records the offsets of its pieces. A DTensor has only this rank's coordinates in
 * a mesh and a placement for each axis of that, which are applied in turn to the indices that the
 * rank still has. Those are runs along each axis of the tensor, and its pieces are all their
 * products. */
#include "format/torch/placement.h"

/* Of one DTensor on one rank. */
enum { MAX_RUNS = 4096, MAX_BOXES = 65536 };

struct run {
	uint64_t start, len;
};

struct runs {
	struct tmt_buffer of_axis[TMT_MAX_RANK]; /* struct run, in the order of the local tensor */
};

static void runs_free(struct runs *runs)
{
	TMT_FOR_ARRAY(axis, runs->of_axis)
		tmt_buffer_free(axis);
}

static uint64_t total_of(const struct tmt_buffer *runs)
{
	uint64_t total = 0;
	TMT_FOR_ITEMS(struct run, run, runs)
		total += run->len;
	return total;
}

/* The share that torch.chunk() gives number `index` of `count`. */
static struct run share_of(struct run whole, uint64_t index, uint64_t count)
{
	uint64_t step = tmt_divide_up(whole.len, count), start = tmt_min(index * step, whole.len);
	return (struct run){ whole.start + start, tmt_min(step, whole.len - start) };
}

/* Adds the indices at the positions `wanted` among `runs`. */
static void add_runs(struct tmt_buffer *out, const struct tmt_buffer *runs, struct run wanted)
{
	uint64_t at = 0;
	TMT_FOR_ITEMS(struct run, run, runs) {
		uint64_t from = tmt_max(at, wanted.start);
		uint64_t to = tmt_min(at + run->len, wanted.start + wanted.len);
		if (from < to)
			tmt_buffer_add(out, &(struct run){ run->start + from - at, to - from },
				       sizeof(struct run));
		at += run->len;
	}
}

static int apply_placement(struct tmt_torch *torch, struct runs *runs, size_t rank,
			   const struct tmt_pickled *placement, uint64_t coordinate,
			   uint64_t extent, struct tmt_error *err)
{
	struct tmt_span class = last_word(tmt_pickled_name(placement));
	bool is_strided = tmt_span_is(class, "_StridedShard");
	if (tmt_span_is(class, "Replicate"))
		return 0;
	if (tmt_span_ends(class, "Partial"))
		return tmt_fail(
			err, ENOTSUP,
			"its placement is %s: the ranks' values were saved before being reduced",
			TMT_SHOW(class));
	if (!is_strided && !tmt_span_is(class, "Shard"))
		return tmt_fail(err, ENOTSUP, "its placement %s cannot be joined", TMT_SHOW(class));
	const struct tmt_pickled *dim = tmt_pickled_field(placement, "dim");
	uint64_t splits = 1;
	if (!tmt_pickled_is(dim, TMT_PICKLED_INTEGER) || dim->integer >= (int64_t)rank ||
	    dim->integer < -(int64_t)rank ||
	    (is_strided &&
	     !tmt_pickled_size(tmt_pickled_field(placement, "split_factor"), &splits)) ||
	    splits == 0 || splits > MAX_RUNS)
		return tmt_malformed(err, "its placement is damaged");
	struct tmt_buffer *axis =
		&runs->of_axis[dim->integer + (dim->integer < 0 ? (int64_t)rank : 0)];
	TMT_TRY(tmt_pickle_spend(&torch->allowance, splits * (axis->len + 1), err));
	TMT_BUFFER(kept);
	struct run whole = { 0, total_of(axis) };
	for (uint64_t i = 0; i < splits; i++)
		add_runs(&kept, axis, share_of(share_of(whole, i, splits), coordinate, extent));
	TMT_SWAP(*axis, kept);
	return tmt_buffer_check(axis, err);
}

/* Newer versions describe a mesh by a layout, whose axes may be nested tuples. */
static bool multiply_by(const struct tmt_pickled *value, uint64_t *product, unsigned depth)
{
	uint64_t factor;
	if (tmt_pickled_size(value, &factor))
		return !__builtin_mul_overflow(*product, factor, product);
	bool is_valid = tmt_pickled_is(value, TMT_PICKLED_SEQUENCE) && depth < 3 &&
			value->items.count <= 16;
	for (size_t i = 0; is_valid && i < value->items.count; i++)
		is_valid = multiply_by(value->items.at[i], product, depth + 1);
	return is_valid;
}

static bool read_extent(const struct tmt_pickled *mesh, size_t axis, uint64_t *out)
{
	const struct tmt_pickled *layout = tmt_pickled_field(mesh, "_layout");
	const struct tmt_pickled *axes = tmt_pickled_field(layout, "axes");
	const struct tmt_pickled *ranks =
		tmt_pickled_field(mesh, "mesh") ?: tmt_pickled_field(mesh, "_mesh");
	const struct tmt_pickled *extent =
		axes   ? tmt_pickled_field(tmt_pickled_item(axes, axis), "shape") :
		layout ? tmt_pickled_item(tmt_pickled_field(layout, "shape"), axis) :
			 tmt_pickled_item(tmt_pickled_argument(ranks, 2), axis);
	*out = 1;
	return multiply_by(extent, out, 0) && *out > 0 && *out <= UINT32_MAX;
}

/* A spec may say that the mesh's axes cut one axis of the tensor in an order of its own. */
static int check_order(const struct tmt_pickled *spec, struct tmt_error *err)
{
	const struct tmt_pickled *order = tmt_pickled_field(spec, "shard_order");
	for (size_t i = 0; i < TMT_MAX_RANK && tmt_pickled_item(order, i); i++) {
		const struct tmt_pickled *axes =
			tmt_pickled_argument(tmt_pickled_item(order, i), 1);
		uint64_t a, b;
		for (size_t j = 1;
		     j < TMT_MAX_RANK && tmt_pickled_size(tmt_pickled_item(axes, j), &b); j++)
			if (tmt_pickled_size(tmt_pickled_item(axes, j - 1), &a) && a > b)
				return tmt_fail(
					err, ENOTSUP,
					"it has a shard_order of its own, which cannot be joined");
	}
	return 0;
}

static int find_runs(struct tmt_torch *torch, const struct tmt_pickled *spec,
		     const struct tmt_joined *tensor, struct runs *runs, struct tmt_error *err)
{
	const struct tmt_pickled *mesh = tmt_pickled_field(spec, "mesh");
	const struct tmt_pickled *placements = tmt_pickled_field(spec, "placements");
	const struct tmt_pickled *coordinates = tmt_pickled_field(mesh, "_coordinate_on_dim");
	if (!placements || !coordinates || placements->items.count != coordinates->items.count ||
	    placements->items.count > TMT_MAX_RANK)
		return tmt_malformed(err, "its placements do not go with its mesh");
	TMT_TRY(check_order(spec, err));
	for (size_t axis = 0; axis < tensor->rank; axis++) {
		struct run all = { 0, tensor->shape[axis] };
		tmt_buffer_add(&runs->of_axis[axis], &all, all.len ? sizeof(all) : 0);
		TMT_TRY(tmt_buffer_check(&runs->of_axis[axis], err));
	}
	for (size_t i = 0; i < placements->items.count; i++) {
		uint64_t coordinate, extent;
		if (!tmt_pickled_size(coordinates->items.at[i], &coordinate) ||
		    !read_extent(mesh, i, &extent) || coordinate >= extent)
			return tmt_malformed(err, "its mesh is of an unknown form");
		TMT_TRY(apply_placement(torch, runs, tensor->rank, placements->items.at[i],
					coordinate, extent, err));
	}
	return 0;
}

/* The boxes of one local tensor, as they are being listed. */
struct product {
	struct tmt_joiner *joiner;
	struct tmt_joined *tensor;
	const struct runs *runs;
	const uint64_t *steps; /* of the local tensor */
	struct tmt_stored_piece piece;
	uint64_t start[TMT_MAX_RANK], shape[TMT_MAX_RANK];
};

static int add_boxes(struct product *product, size_t axis, uint64_t first, struct tmt_error *err)
{
	if (axis == product->tensor->rank) {
		product->piece.start = first;
		return tmt_joiner_add(
			product->joiner, product->tensor,
			(struct tmt_box){ product->start, product->shape, &product->piece },
			sizeof(product->piece), err);
	}
	TMT_FOR_ITEMS(struct run, run, &product->runs->of_axis[axis]) {
		product->start[axis] = run->start;
		product->shape[axis] = run->len;
		TMT_TRY(add_boxes(product, axis + 1, first, err));
		first += run->len * product->steps[axis];
	}
	return 0;
}

static int add_dtensor(const struct tmt_rank_file *file, struct tmt_torch *torch,
		       struct tmt_span name, const struct tmt_torch_wrapper *wrapper,
		       struct tmt_error *err)
{
	const struct tmt_pickled holder = { TMT_PICKLED_OBJECT, .state = wrapper->state };
	const struct tmt_pickled *spec = tmt_pickled_field(&holder, "_spec");
	TMT_CLEANUP(runs_free) struct runs runs = { 0 };
	struct product product = { file->joiner, .runs = &runs };
	struct dense local;
	const struct tmt_dtype *dtype;
	size_t rank;
	TMT_TRY(tmt_torch_read_dtype(tmt_pickled_name(wrapper->dtype), &dtype, err));
	TMT_TRY(tmt_torch_read_sizes(wrapper->shape, product.shape, &rank, err));
	TMT_TRY(tmt_joiner_tensor(file->joiner, name, dtype, product.shape, rank, &product.tensor,
				  err));
	/* This rank is not in the tensor's mesh. */
	if (tmt_pickled_is(tmt_pickled_field(tmt_pickled_field(spec, "mesh"), "_coordinate_on_dim"),
			   TMT_PICKLED_NONE))
		return 0;
	TMT_TRY(find_runs(torch, spec, product.tensor, &runs, err));
	TMT_TRY(tmt_torch_read_piece(torch, tmt_pickled_field(&holder, "_local_tensor"), &local,
				     err));
	uint64_t boxes = 1;
	bool fits = local.part.dtype == dtype && local.array.rank == rank, has_gaps = false;
	for (size_t axis = 0; axis < rank; axis++) {
		size_t count = TMT_ITEM_COUNT(&runs.of_axis[axis], struct run);
		boxes = tmt_min(boxes * count, MAX_BOXES + 1);
		has_gaps |= axis > 0 && count > 1;
		fits = fits && local.array.shape[axis] == total_of(&runs.of_axis[axis]);
	}
	if (boxes == 0 && local.part.size == 0)
		return 0;
	if (!fits)
		return tmt_malformed(
			err, "its piece has another type or shape than its placements give");
	if (boxes > MAX_BOXES)
		return tmt_fail(err, EFBIG,
				"it is in more pieces than the limit of 65,536 for a rank");
	TMT_TRY(tmt_pickle_spend(&torch->allowance, boxes * (64 + 16 * rank), err));
	tmt_array_pack(&local.array, false);
	product.steps = local.array.steps;
	if (has_gaps &&
	    !(product.piece.steps = tmt_arena_dup(&file->joiner->input->files->arena, product.steps,
						  rank * sizeof(uint64_t))))
		return tmt_fail_memory(err);
	TMT_TRY(tmt_joiner_keep(file->joiner, file->name, local.part, &product.piece.array, err));
	return add_boxes(&product, 0, 0, err);
}

static int add_sharded(const struct tmt_rank_file *file, struct tmt_torch *torch,
		       struct tmt_span name, const struct tmt_torch_wrapper *wrapper,
		       struct tmt_error *err)
{
	const struct tmt_pickled *shards = tmt_pickled_item(wrapper->state, 0);
	const struct tmt_pickled *whole = tmt_pickled_item(wrapper->state, 1);
	const struct tmt_pickled *properties = tmt_pickled_field(whole, "tensor_properties");
	const struct tmt_pickled *type = tmt_pickled_item(properties ? properties->state : NULL, 0);
	const struct tmt_dtype *dtype;
	uint64_t start[TMT_MAX_RANK], shape[TMT_MAX_RANK];
	size_t rank, start_rank;
	struct tmt_joined *tensor;
	TMT_TRY(tmt_torch_read_dtype(tmt_pickled_name(type ?: wrapper->dtype), &dtype, err));
	TMT_TRY(tmt_torch_read_sizes(tmt_pickled_field(whole, "size"), shape, &rank, err));
	TMT_TRY(tmt_joiner_tensor(file->joiner, name, dtype, shape, rank, &tensor, err));
	for (size_t i = 0; tmt_pickled_item(shards, i); i++) {
		const struct tmt_pickled *shard = tmt_pickled_item(shards, i);
		const struct tmt_pickled *place = tmt_pickled_field(shard, "metadata");
		struct tmt_stored_piece piece = { 0 };
		struct dense local;
		TMT_TRY(tmt_torch_read_piece(torch, tmt_pickled_field(shard, "tensor"), &local,
					     err));
		TMT_TRY(tmt_torch_read_sizes(tmt_pickled_field(place, "shard_offsets"), start,
					     &start_rank, err));
		TMT_TRY(tmt_torch_read_sizes(tmt_pickled_field(place, "shard_sizes"), shape, &rank,
					     err));
		if (local.part.dtype != dtype || rank != tensor->rank || start_rank != rank ||
		    local.array.rank != rank ||
		    memcmp(shape, local.array.shape, rank * sizeof(*shape)) != 0)
			return tmt_malformed(
				err, "its piece has another type or shape than its metadata");
		TMT_TRY(tmt_joiner_keep(file->joiner, file->name, local.part, &piece.array, err));
		TMT_TRY(tmt_joiner_add(file->joiner, tensor,
				       (struct tmt_box){ start, shape, &piece }, sizeof(piece),
				       err));
	}
	return 0;
}

int tmt_placement_add(const struct tmt_rank_file *file, struct tmt_torch *torch,
		      struct tmt_span name, const struct tmt_torch_wrapper *wrapper,
		      struct tmt_error *err)
{
	int rc = tmt_span_ends(wrapper->class, ".DTensor") ?
			 add_dtensor(file, torch, name, wrapper, err) :
			 add_sharded(file, torch, name, wrapper, err);
	return rc < 0 ? tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(name)) : 0;
}
