#include "store/space.h"

static void remove_hole(struct tmt_space *space, struct tmt_extent *hole)
{
	*hole = space->holes[--space->hole_count];
}

static struct tmt_extent *smallest_hole(struct tmt_space *space, uint64_t at_least)
{
	struct tmt_extent *best = NULL;
	TMT_FOR_EACH(hole, space->holes, space->hole_count)
		if (hole->capacity >= at_least && (!best || hole->capacity < best->capacity))
			best = hole;
	return best;
}

bool tmt_space_take_hole(struct tmt_space *space, uint64_t capacity, struct tmt_extent *out)
{
	struct tmt_extent *hole = smallest_hole(space, capacity);
	if (!hole)
		return false;
	*out = (struct tmt_extent){ hole->offset, capacity };
	hole->offset += capacity;
	hole->capacity -= capacity;
	if (hole->capacity == 0)
		remove_hole(space, hole);
	return true;
}

void tmt_space_release(struct tmt_space *space, struct tmt_extent extent)
{
	if (extent.capacity == 0)
		return;
	for (size_t i = space->hole_count; i-- > 0;) {
		struct tmt_extent *hole = &space->holes[i];
		if (hole->offset + hole->capacity != extent.offset &&
		    extent.offset + extent.capacity != hole->offset)
			continue;
		extent.offset = tmt_min(extent.offset, hole->offset);
		extent.capacity += hole->capacity;
		remove_hole(space, hole);
	}
	if (extent.offset + extent.capacity == space->tail) {
		space->tail = extent.offset;
		return;
	}
	if (space->hole_count == TMT_SPACE_MAX_HOLES)
		remove_hole(space, smallest_hole(space, 0));
	space->holes[space->hole_count++] = extent;
}
