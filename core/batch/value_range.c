#include "batch/value_range.h"

/* A multiple of 8, so that a range of any type starts at a whole byte. */
enum { RANGE_VALUES = 512 * TMT_F64_READER_BLOCK };

bool tmt_f64_reader_can_split(const struct tmt_tensor *tensor)
{
	const struct tmt_part *part = tensor->parts;
	return tmt_tensor_is_file(tensor) && !part->expression && !part->fault.bytes &&
	       !part->source->wrapper &&
	       (part->encoding == &tmt_encoding_raw || !part->encoding->codec);
}

struct tmt_value_range tmt_value_range_take(uint64_t *next, uint64_t total, bool can_split)
{
	struct tmt_value_range range = { .first = *next, .count = total - *next };
	range.is_last = !can_split || range.count <= RANGE_VALUES;
	if (!range.is_last)
		range.count = RANGE_VALUES;
	*next = range.is_last ? 0 : range.first + range.count;
	return range;
}
