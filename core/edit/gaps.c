#include "edit/gaps.h"

enum { MAX_GAPS = 1 << 16 };

static void limit(struct tmt_buffer *gaps)
{
	if (gaps->failed || gaps->len == 0 || tmt_intervals_count(gaps) > MAX_GAPS)
		tmt_buffer_free(gaps);
}

void tmt_gaps_open(struct tmt_buffer *gaps, uint64_t start, uint64_t end)
{
	tmt_intervals_add(gaps, (struct tmt_interval){ start, end, start });
	limit(gaps);
}

void tmt_gaps_close(struct tmt_buffer *gaps, uint64_t start, uint64_t end)
{
	tmt_intervals_remove(gaps, start, end);
	limit(gaps);
}

static bool changes_only_zeros(const char *old, const char *new, size_t len)
{
	if (tmt_all_zero(old, len))
		return true;
	bool changes_other = false;
	for (size_t i = 0; i < len; i++)
		changes_other |= (old[i] != 0) & (old[i] != new[i]);
	return !changes_other;
}

bool tmt_gaps_take(const struct tmt_buffer *gaps, const char *old, struct tmt_span bytes,
		   uint64_t offset)
{
	size_t done = 0;
	TMT_FOR_INTERVALS(gap, gaps, offset, offset + bytes.len) {
		size_t at = gap.start - offset;
		if (memcmp(old + done, bytes.bytes + done, at - done) != 0 ||
		    !changes_only_zeros(old + at, bytes.bytes + at, gap.end - gap.start))
			return false;
		done = gap.end - offset;
	}
	return memcmp(old + done, bytes.bytes + done, bytes.len - done) == 0;
}
