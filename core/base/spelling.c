#include "base/spelling.h"

#include <ctype.h>

enum { MAX_WORD = 24 };

/* How many letters have to be added, dropped, changed or swapped with a neighbour. */
static size_t distance_between(struct tmt_span a, struct tmt_span b)
{
	size_t cost[MAX_WORD + 1][MAX_WORD + 1] = { 0 };
	for (size_t i = 0; i <= a.len; i++)
		for (size_t j = 0; j <= b.len; j++) {
			if (i == 0 || j == 0) {
				cost[i][j] = i + j;
				continue;
			}
			bool differ = tolower((unsigned char)a.bytes[i - 1]) != b.bytes[j - 1];
			cost[i][j] = tmt_min(tmt_min(cost[i - 1][j], cost[i][j - 1]) + 1,
					     cost[i - 1][j - 1] + differ);
			if (i > 1 && j > 1 && a.bytes[i - 1] == b.bytes[j - 2] &&
			    a.bytes[i - 2] == b.bytes[j - 1])
				cost[i][j] = tmt_min(cost[i][j], cost[i - 2][j - 2] + 1);
		}
	return cost[a.len][b.len];
}

void tmt_guess_consider(struct tmt_guess *guess, const char *candidate)
{
	struct tmt_span typed = guess->typed, word = tmt_span_of(candidate);
	if (typed.len > MAX_WORD || word.len > MAX_WORD)
		return;
	size_t distance = distance_between(typed, word), allowed = typed.len > 5 ? 2 : 1;
	size_t shared = tmt_min(typed.len, word.len);
	bool is_prefix = shared >= 4 && memcmp(typed.bytes, word.bytes, shared) == 0 &&
			 !tmt_span_has(typed, '.');
	if ((distance <= allowed || is_prefix) && (!guess->best || distance < guess->distance)) {
		guess->best = candidate;
		guess->distance = distance;
	}
}
