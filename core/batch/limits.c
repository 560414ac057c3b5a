#include "batch/limits.h"

#include "base/units.h"

#include <sys/statvfs.h>

static uint64_t add_saturating(uint64_t a, uint64_t b)
{
	return a + tmt_min(b, UINT64_MAX - a);
}

void tmt_space_needed_add(struct tmt_space_needed *needed, const struct tmt_tensor *tensor,
			  uint64_t size)
{
	needed->total = add_saturating(needed->total, size);
	needed->largest = tmt_max(needed->largest, size);
	needed->unstored = add_saturating(needed->unstored, tmt_unstored(tensor, size));
}

int tmt_space_check(const struct tmt_space_needed *needed, uint64_t least, int fd,
		    struct tmt_error *err)
{
	struct statvfs disk;
	/* Some filesystems do not say how large they are. */
	if (fstatvfs(fd, &disk) < 0 || disk.f_blocks == 0)
		return 0;
	uint64_t size = needed->unstored > TMT_ALLOWANCE ? needed->total : least;
	if (size / tmt_max(disk.f_frsize, 1) <= disk.f_bfree)
		return 0;
	return tmt_fail(err, ENOSPC, "%s: the tensors take %s, and %s are free", strerror(ENOSPC),
			TMT_SHOW_SIZE(needed->total), TMT_SHOW_SIZE(disk.f_bavail * disk.f_frsize));
}
