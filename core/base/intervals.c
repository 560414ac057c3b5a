#include "base/intervals.h"

static struct tmt_interval *at(const struct tmt_buffer *set, size_t index)
{
	return TMT_ITEMS(set, struct tmt_interval) + index;
}

/* The index of the first interval that ends after `offset`, or their number. */
static size_t find(const struct tmt_buffer *set, uint64_t offset)
{
	size_t low = 0, high = tmt_intervals_count(set);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (at(set, middle)->end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static struct tmt_interval clip(struct tmt_interval whole, uint64_t start, uint64_t end)
{
	start = tmt_max(start, whole.start);
	return (struct tmt_interval){ start, tmt_min(end, whole.end),
				      whole.position + (start - whole.start) };
}

bool tmt_intervals_first(const struct tmt_buffer *set, uint64_t start, uint64_t end,
			 struct tmt_interval *out)
{
	size_t index = find(set, start);
	if (start >= end || index == tmt_intervals_count(set) || at(set, index)->start >= end)
		return false;
	*out = clip(*at(set, index), start, end);
	return true;
}

uint64_t tmt_intervals_measure(const struct tmt_buffer *set, uint64_t start, uint64_t end)
{
	uint64_t bytes = 0;
	TMT_FOR_INTERVALS(found, set, start, end)
		bytes += found.end - found.start;
	return bytes;
}

static void insert(struct tmt_buffer *set, size_t index, struct tmt_interval added)
{
	size_t behind = tmt_intervals_count(set) - index;
	if (!tmt_buffer_extend(set, sizeof(added)))
		return;
	memmove(at(set, index + 1), at(set, index), behind * sizeof(added));
	*at(set, index) = added;
}

void tmt_intervals_add(struct tmt_buffer *set, struct tmt_interval added)
{
	if (added.start >= added.end)
		return;
	size_t index = find(set, added.start);
	struct tmt_interval *before = index > 0 ? at(set, index - 1) : NULL;
	if (before && before->end == added.start &&
	    before->position + (before->end - before->start) == added.position)
		before->end = added.end;
	else
		insert(set, index, added);
}

void tmt_intervals_remove(struct tmt_buffer *set, uint64_t start, uint64_t end)
{
	size_t first = find(set, start), last = find(set, end), count = tmt_intervals_count(set);
	if (start >= end || first == count || at(set, first)->start >= end)
		return;
	struct tmt_interval head = clip(*at(set, first), 0, start);
	if (last < count)
		*at(set, last) = clip(*at(set, last), end, UINT64_MAX);
	if (head.start < head.end && first == last) {
		insert(set, first, head);
		return;
	}
	if (head.start < head.end)
		*at(set, first++) = head;
	if (first < last)
		memmove(at(set, first), at(set, last), (count - last) * sizeof(head));
	set->len -= (last - first) * sizeof(head);
}

static int compare_starts(const void *left, const void *right)
{
	return tmt_order(((const struct tmt_interval *)left)->start,
			 ((const struct tmt_interval *)right)->start);
}

void tmt_intervals_unite(struct tmt_buffer *intervals)
{
	tmt_buffer_sort(intervals, sizeof(struct tmt_interval), compare_starts);
	size_t kept = 0;
	TMT_FOR_ITEMS(const struct tmt_interval, next, intervals) {
		struct tmt_interval *last = kept > 0 ? at(intervals, kept - 1) : NULL;
		if (last && next->start <= last->end)
			last->end = tmt_max(last->end, next->end);
		else
			*at(intervals, kept++) = *next;
	}
	intervals->len = kept * sizeof(struct tmt_interval);
}
