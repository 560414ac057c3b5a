#include "batch/limits.h"

#include "base/units.h"

#include <sys/statvfs.h>

enum { VALUES_PER_STORED_BYTE = 4096 };
#define ALLOWANCE ((uint64_t)1 << 34)

static uint64_t add_saturating(uint64_t a, uint64_t b)
{
	return a + tmt_min(b, UINT64_MAX - a);
}

/* How much of `amount` the tensor's stored bytes do not account for. */
static uint64_t excess(const struct tmt_tensor *tensor, uint64_t amount)
{
	uint64_t stored = tmt_tensor_stored_size(tensor);
	return stored > amount / VALUES_PER_STORED_BYTE ? 0 :
							  amount - stored * VALUES_PER_STORED_BYTE;
}

int tmt_allowance_charge(uint64_t *used, const struct tmt_tensor *tensor, struct tmt_error *err)
{
	uint64_t values;
	if (!tmt_tensor_count(tensor, &values))
		values = UINT64_MAX;
	/* The parts of a layout that we do not know need not follow from the shape. */
	values = tmt_max(values, tmt_tensor_size(tensor) / sizeof(double));
	uint64_t charge = excess(tensor, values);
	if (charge > ALLOWANCE - *used)
		return tmt_fail(err, EFBIG,
				"it declares %" PRIu64 " values in %s of data, which is past the "
				"limit of 2^34 values that are not stored",
				values, TMT_SHOW_SIZE(tmt_tensor_stored_size(tensor)));
	*used += charge;
	return 0;
}

bool tmt_parts_are_stored(const struct tmt_tensor *tensor)
{
	return excess(tensor, tmt_tensor_size(tensor)) == 0;
}

void tmt_space_needed_add(struct tmt_space_needed *needed, const struct tmt_tensor *tensor,
			  uint64_t size)
{
	needed->total = add_saturating(needed->total, size);
	needed->largest = tmt_max(needed->largest, size);
	needed->unstored = add_saturating(needed->unstored, excess(tensor, size));
}

int tmt_space_check(const struct tmt_space_needed *needed, uint64_t least, int fd,
		    struct tmt_error *err)
{
	struct statvfs disk;
	/* Some filesystems do not say how large they are. */
	if (fstatvfs(fd, &disk) < 0 || disk.f_blocks == 0)
		return 0;
	uint64_t size = needed->unstored > ALLOWANCE ? needed->total : least;
	if (size / tmt_max(disk.f_frsize, 1) <= disk.f_bfree)
		return 0;
	return tmt_fail(err, ENOSPC, "%s: the tensors take %s, and %s are free", strerror(ENOSPC),
			TMT_SHOW_SIZE(needed->total), TMT_SHOW_SIZE(disk.f_bavail * disk.f_frsize));
}
