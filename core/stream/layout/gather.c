/* A block of output is split into a few boxes, each a range of indices on every axis. A box is
 * halved along the axis on which it reaches furthest in the input, until the bytes that it spans
 * there are few and mostly wanted, and is then read in one piece. So a transpose reads short runs
 * from every row, and blocks are large to keep those runs long. */
#include "stream/layout/gather.h"

#include "stream/blocks.h"

#define MAX_BLOCK (16 * TMT_MIB)
#define MAX_READ (256 * TMT_KIB)
/* Up to this size, the cost of a read is mostly that of the call. */
#define CHEAP_READ (2 * TMT_KIB)

struct gather {
	struct tmt_blocks blocks;
	struct tmt_stream *inner;
	size_t element_size, rank;
	uint64_t shape[TMT_MAX_RANK];
	uint64_t from_steps[TMT_MAX_RANK], to_steps[TMT_MAX_RANK]; /* in bytes */
};

struct box {
	const struct gather *gather;
	uint64_t counts[TMT_MAX_RANK];
	char *input;
	struct tmt_error *err;
};

static inline void copy_row(char *to, uint64_t to_step, const char *from, uint64_t from_step,
			    uint64_t count, size_t size)
{
	for (; count > 0; count--, to += to_step, from += from_step)
		memcpy(to, from, size);
}

/* Copies the dimensions from `axis` on, of which those past `last` have a count of 1. */
static void copy_axes(const struct box *box, size_t axis, size_t last, char *to, const char *from)
{
	uint64_t count = box->counts[axis], size = box->gather->element_size;
	uint64_t to_step = box->gather->to_steps[axis], from_step = box->gather->from_steps[axis];
	if (axis < last)
		for (uint64_t i = 0; i < count; i++)
			copy_axes(box, axis + 1, last, to + i * to_step, from + i * from_step);
	else if (to_step == size && from_step == size)
		memcpy(to, from, count * size);
	else if (size == 4) /* With a constant size, memcpy is one move. */
		copy_row(to, to_step, from, from_step, count, 4);
	else if (size == 2)
		copy_row(to, to_step, from, from_step, count, 2);
	else
		copy_row(to, to_step, from, from_step, count, size);
}

static int copy_box(struct box *box, char *to, uint64_t from)
{
	const struct gather *gather = box->gather;
	uint64_t span = gather->element_size, wanted = gather->element_size, widest_reach = 0;
	size_t widest = 0, last = 0;
	for (size_t axis = 0; axis < gather->rank; axis++) {
		uint64_t reach = (box->counts[axis] - 1) * gather->from_steps[axis];
		span += reach;
		wanted *= box->counts[axis];
		last = box->counts[axis] > 1 ? axis : last;
		widest = reach > widest_reach ? axis : widest;
		widest_reach = tmt_max(reach, widest_reach);
	}
	if (span <= MAX_READ && span <= CHEAP_READ + 4 * wanted) {
		TMT_TRY(tmt_stream_read(gather->inner, box->input, span, from, box->err));
		copy_axes(box, 0, last, to, box->input);
		return 0;
	}
	uint64_t count = box->counts[widest], half = count / 2;
	box->counts[widest] = half;
	TMT_TRY(copy_box(box, to, from));
	box->counts[widest] = count - half;
	TMT_TRY(copy_box(box, to + half * gather->to_steps[widest],
			 from + half * gather->from_steps[widest]));
	box->counts[widest] = count;
	return 0;
}

/* Sets the largest box that starts at output `offset` and has at most `len` bytes. Returns its
 * size, and in `*from` where it starts in the source. */
static uint64_t next_box(struct box *box, uint64_t offset, uint64_t len, uint64_t *from)
{
	const struct gather *gather = box->gather;
	uint64_t size = 0;
	*from = 0;
	for (size_t axis = 0; axis < gather->rank; axis++) {
		uint64_t step = gather->to_steps[axis], index = offset / step % gather->shape[axis];
		*from += index * gather->from_steps[axis];
		box->counts[axis] = size ? gather->shape[axis] : 1;
		if (size == 0 && offset % step == 0 && len >= step) {
			box->counts[axis] = tmt_min(len / step, gather->shape[axis] - index);
			size = box->counts[axis] * step;
		}
	}
	return size;
}

static int gather_fill(struct tmt_blocks *blocks, struct tmt_block *block, struct tmt_error *err)
{
	const struct gather *gather = (struct gather *)blocks;
	TMT_AUTOFREE char *input = malloc(MAX_READ);
	if (!input)
		return tmt_fail_memory(err);
	struct box box = { .gather = gather, .input = input, .err = err };
	uint64_t start = block->key.index * gather->blocks.block_size;
	for (uint64_t done = 0, size, from; done < block->size; done += size) {
		size = next_box(&box, start + done, block->size - done, &from);
		TMT_TRY(copy_box(&box, (char *)block->bytes + done, from));
	}
	return 0;
}

static const struct tmt_blocks_ops gather_ops = { .fill = gather_fill };

int tmt_gather_open(struct tmt_stream *inner, bool seeks_slowly, const struct tmt_strides *strides,
		    struct tmt_stream **out, struct tmt_error *err)
{
	assert(strides->rank > 0 && strides->rank <= TMT_MAX_RANK);
	TMT_AUTOFREE struct gather *gather = calloc(1, sizeof(*gather));
	if (!gather)
		return tmt_fail_memory(err);
	uint64_t size = gather->element_size = strides->element_size;
	gather->rank = strides->rank;
	for (size_t axis = strides->rank; axis-- > 0;) {
		gather->shape[axis] = strides->shape[axis];
		gather->from_steps[axis] = strides->steps[axis] * strides->element_size;
		gather->to_steps[axis] = size;
		size *= strides->shape[axis];
	}

	/* Every block of a transpose needs some of every block of its source. */
	uint64_t room = tmt_cache_room(inner->runtime->cache);
	TMT_AUTOSTREAM struct tmt_stream *spilled = NULL;
	if (seeks_slowly && inner->size > room / 4)
		TMT_TRY(tmt_stream_spill(inner, &spilled, err));
	size_t block_size = tmt_round_up(tmt_min(room / 16, MAX_BLOCK), 4096);
	tmt_blocks_init(&gather->blocks, &gather_ops, inner->runtime, size, block_size,
			tmt_divide_up(size, block_size));
	gather->inner = tmt_stream_add_input(&gather->blocks.stream, spilled ?: inner);
	*out = &TMT_TAKE(gather)->blocks.stream;
	return 0;
}
