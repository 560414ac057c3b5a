/* Decides which tensor of A is compared with which of B. */
#pragma once

#include "batch/diff/entry.h"
#include "batch/diff/sides.h"

struct tmt_pairing {
	bool is_gguf;	    /* one side has llama.cpp's names; see gguf.h */
	char *const *globs; /* if there are any, a pair needs a name that matches one */
	size_t glob_count;
};

struct tmt_pair {
	struct tmt_diff_entry sides[TMT_SIDES];
};

/* The entry of A, or if that has no tensor of B. */
static inline const struct tmt_diff_entry *tmt_pair_first(const struct tmt_pair *pair)
{
	return &pair->sides[pair->sides[TMT_SIDE_A].tensor ? TMT_SIDE_A : TMT_SIDE_B];
}

/* Adds the tmt_pairs in the natural order of their files and names; they may point into the arena.
 * Reduces each batch's loss to what the globs match. Fails if a glob matches nothing. */
int tmt_pairs_add(struct tmt_buffer *pairs, struct tmt_sides *sides,
		  const struct tmt_pairing *pairing, struct tmt_arena *arena,
		  struct tmt_error *err);
