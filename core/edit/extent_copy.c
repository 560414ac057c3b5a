#include "edit/extent_copy.h"

#include "base/disk.h"

enum { BLOCK = 4096 };

static int copy_within(int fd, uint64_t from, uint64_t to, uint64_t len, struct tmt_error *err)
{
	/* The kernel shares nothing of a range that starts within a block. */
	uint64_t head = tmt_min(len, tmt_round_up(from, BLOCK) - from);
	TMT_TRY(tmt_disk_zero(fd, to, len, err));
	TMT_TRY(tmt_disk_copy(fd, from, fd, to, head, err));
	return tmt_disk_copy(fd, from + head, fd, to + head, len - head, err);
}

int tmt_extent_copy(struct tmt_store *store, uint64_t offset, uint64_t len, uint64_t needed,
		    uint64_t hoped, struct tmt_extent *out, struct tmt_error *err)
{
	/* The copy must lie within the blocks as the original does. */
	uint64_t alignment = tmt_store_version(store)->alignment;
	bool shifts = len >= TMT_MIN_SHARED_COPY && alignment < BLOCK && offset % alignment == 0;
	uint64_t slack = shifts ? BLOCK : 0;
	struct tmt_extent extent = { 0 };
	TMT_TRY(tmt_store_grow(store, &extent, tmt_max(len, needed) + slack, hoped + slack, err));
	uint64_t shift = shifts ? (offset - extent.offset) % BLOCK : 0;
	int rc = copy_within(tmt_store_source(store)->fd, offset, extent.offset + shift, len, err);
	if (rc < 0) {
		tmt_store_trim(store, &extent, 0, shift + len);
		return rc;
	}
	*out = (struct tmt_extent){ extent.offset + shift, extent.capacity - shift };
	return 0;
}
