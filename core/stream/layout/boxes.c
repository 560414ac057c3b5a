/* Checks that a list of boxes covers an array exactly once.
 *
 * Comparing boxes in pairs would take quadratic time. Instead each index along each axis gets a
 * random number, and a box weighs the product over the axes of the number at its end less that at
 * its start. Weight adds up as volume does, so boxes that tile a region weigh what it weighs, and
 * any others do only by a chance of about 2^-55. Halving a region that fails leads to the fault. */
#include "base/buffer.h"
#include "base/digest.h"
#include "stream/layout/chunks.h"

#include <sys/random.h>

#define PRIME (((uint64_t)1 << 61) - 1)

struct region {
	const struct tmt_chunks *chunks;
	uint64_t seed;
	uint64_t start[TMT_MAX_RANK], shape[TMT_MAX_RANK];
};

/* The weight of the part of a box that lies in the region. */
static uint64_t weigh(const struct region *region, const uint64_t *start, const uint64_t *shape)
{
	uint64_t weight = 1;
	for (size_t axis = 0; axis < region->chunks->rank; axis++) {
		uint64_t from = tmt_max(start[axis], region->start[axis]);
		uint64_t to = tmt_min(start[axis] + shape[axis],
				      region->start[axis] + region->shape[axis]);
		if (from >= to)
			return 0;
		uint64_t low = tmt_hash(&from, sizeof(from), region->seed + axis) % PRIME;
		uint64_t high = tmt_hash(&to, sizeof(to), region->seed + axis) % PRIME;
		weight = (uint64_t)(__extension__(unsigned __int128) weight * (high + PRIME - low) %
				    PRIME);
	}
	return weight;
}

static bool is_tiled(const struct region *region)
{
	uint64_t sum = 0;
	TMT_FOR_EACH(box, region->chunks->boxes, region->chunks->box_count)
		sum = (sum + weigh(region, box->start, box->shape)) % PRIME;
	return sum == weigh(region, region->start, region->shape);
}

static const char *add_numbers(struct tmt_buffer *out, const uint64_t *numbers, size_t count)
{
	for (size_t i = 0; i < count; i++)
		tmt_buffer_printf(out, "%s%" PRIu64, i ? "," : "", numbers[i]);
	return tmt_buffer_string(out);
}

static int name_fault(struct region *region, struct tmt_error *err)
{
	for (size_t axis = 0; axis < region->chunks->rank; axis++)
		while (region->shape[axis] > 1) {
			uint64_t whole = region->shape[axis];
			region->shape[axis] /= 2;
			if (!is_tiled(region))
				continue;
			region->start[axis] += region->shape[axis];
			region->shape[axis] = whole - region->shape[axis];
		}
	bool is_covered = false;
	TMT_FOR_EACH(box, region->chunks->boxes, region->chunks->box_count)
		is_covered |= weigh(region, box->start, box->shape) != 0;
	TMT_BUFFER(place);
	add_numbers(&place, region->start, region->chunks->rank);
	return is_covered ?
		       tmt_malformed(err, "its chunks overlap at [%s]", tmt_buffer_string(&place)) :
		       tmt_malformed(err, "its chunks leave a gap at [%s]; a rank may be missing",
				     tmt_buffer_string(&place));
}

static int compare_boxes(const void *left, const void *right, void *rank)
{
	const struct tmt_box *a = left, *b = right;
	int order = 0;
	for (size_t axis = 0; order == 0 && axis < *(size_t *)rank; axis++)
		order = tmt_order(a->start[axis], b->start[axis]);
	for (size_t axis = 0; order == 0 && axis < *(size_t *)rank; axis++)
		order = tmt_order(a->shape[axis], b->shape[axis]);
	return order;
}

static int drop_empty(struct tmt_chunks *chunks, struct tmt_error *err)
{
	size_t kept = 0;
	TMT_FOR_EACH(box, chunks->boxes, chunks->box_count) {
		bool is_empty = false, is_inside = true;
		for (size_t axis = 0; axis < chunks->rank; axis++) {
			is_empty |= box->shape[axis] == 0;
			is_inside &=
				tmt_within(box->start[axis], box->shape[axis], chunks->shape[axis]);
		}
		TMT_BUFFER(place);
		if (!is_empty && !is_inside)
			return tmt_malformed(err, "its chunk at [%s] reaches outside it",
					     add_numbers(&place, box->start, chunks->rank));
		if (!is_empty)
			chunks->boxes[kept++] = *box;
	}
	chunks->box_count = kept;
	return 0;
}

int tmt_boxes_arrange(struct tmt_chunks *chunks, struct tmt_error *err)
{
	TMT_TRY(drop_empty(chunks, err));
	struct tmt_box *boxes = chunks->boxes;
	if (chunks->box_count > 1)
		qsort_r(boxes, chunks->box_count, sizeof(*boxes), compare_boxes, &chunks->rank);
	size_t kept = 0;
	TMT_FOR_EACH(box, boxes, chunks->box_count) {
		TMT_BUFFER(place);
		if (kept == 0 || compare_boxes(&boxes[kept - 1], box, &chunks->rank) != 0)
			boxes[kept++] = *box;
		else if (chunks->differ && chunks->differ(&boxes[kept - 1], box))
			return tmt_malformed(err, "two of its chunks lie at [%s], and they differ",
					     add_numbers(&place, box->start, chunks->rank));
	}
	chunks->box_count = kept;

	struct region region = { chunks, .seed = tmt_now_ms() };
	if (kept > 1 && getrandom(&region.seed, sizeof(region.seed), GRND_NONBLOCK) < 0)
		region.seed = (uintptr_t)&region;
	for (size_t axis = 0; axis < chunks->rank; axis++)
		region.shape[axis] = chunks->shape[axis];
	return is_tiled(&region) ? 0 : name_fault(&region, err);
}
