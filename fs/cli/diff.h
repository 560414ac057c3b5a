/* What the command diff shares with the files that print its result. */
#pragma once

#include "batch/diff/diff.h"

enum diff_status {
	DIFF_ADDED,
	DIFF_REMOVED,
	DIFF_CHANGED,
	DIFF_UNREADABLE,
	DIFF_EQUAL,
	DIFF_STATUSES
};

static inline const char *diff_status_word(enum diff_status status)
{
	return TMT_WORDS("added", "removed", "changed", "unreadable", "equal")[status];
}

/* Of something that differs. */
static inline enum diff_status diff_status_by_sides(bool is_in_a, bool is_in_b)
{
	return !is_in_a ? DIFF_ADDED : !is_in_b ? DIFF_REMOVED : DIFF_CHANGED;
}

static inline enum diff_status diff_status_of(const struct tmt_difference *difference)
{
	const struct tmt_diff_entry *sides = difference->pair->sides;
	if (!sides[TMT_SIDE_A].tensor || !sides[TMT_SIDE_B].tensor)
		return diff_status_by_sides(sides[TMT_SIDE_A].tensor, sides[TMT_SIDE_B].tensor);
	return difference->failure ? DIFF_UNREADABLE :
	       difference->changes ? DIFF_CHANGED :
				     DIFF_EQUAL;
}

struct diff_summary {
	size_t counts[DIFF_STATUSES]; /* of tensors */
	size_t lost;		      /* skipped arrays, unless the user accepts that */
	bool are_equal;
};

/* `names_sides` adds each side's own name for a tensor. */
void diff_add_json(struct tmt_buffer *out, const struct tmt_diff *diff,
		   const struct diff_summary *summary, bool names_sides);

/* A terminal gets the columns that fit it, and if the tensors are sorted the rows that do. */
void diff_add_text(struct tmt_buffer *out, const struct tmt_diff *diff,
		   const struct diff_summary *summary, bool is_sorted);
