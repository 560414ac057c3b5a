#include "model/allowance.h"

#include "base/units.h"

enum { VALUES_PER_STORED_BYTE = 4096 };

uint64_t tmt_unstored(const struct tmt_tensor *tensor, uint64_t amount)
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
	uint64_t charge = tmt_unstored(tensor, values);
	if (charge > TMT_ALLOWANCE - *used)
		return tmt_fail(err, EFBIG,
				"it declares %" PRIu64 " values in %s of data, which is past the "
				"limit of 2^34 values that are not stored",
				values, TMT_SHOW_SIZE(tmt_tensor_stored_size(tensor)));
	*used += charge;
	return 0;
}

bool tmt_parts_are_stored(const struct tmt_tensor *tensor)
{
	return tmt_unstored(tensor, tmt_tensor_size(tensor)) == 0;
}
