/* How a part of a file's later state relates to a part of an earlier one. Parts whose sources have
 * one `id` lie in one file, which has only been appended to in between. */
#pragma once

#include "model/tensor.h"

enum tmt_succession {
	TMT_REPLACED,
	TMT_SAME_BYTES,
	TMT_GROWN, /* the old bytes, and more behind them */
	TMT_UNDECIDED,
};

/* What the descriptions alone tell. */
enum tmt_succession tmt_succession_infer(const struct tmt_part *old, const struct tmt_part *new);

/* Reads the parts if it has to, and so never gives TMT_UNDECIDED. A part that cannot be read
 * counts as replaced. It can be interrupted. */
enum tmt_succession tmt_succession_find(struct tmt_runtime *runtime, const struct tmt_part *old,
					const struct tmt_part *new);

/* The part that this one is a cast of, or else the part itself. */
const struct tmt_part *tmt_part_before_cast(const struct tmt_part *part);

/* Each state gives a growing part a new digest of all its bytes. This keeps the hash running, so
 * that checking a state costs only the bytes that it adds. Start it zeroed. Not thread-safe. */
struct tmt_growth_check {
	struct tmt_digest *digest; /* release it with free() */
	enum tmt_digest_kind kind;
	uint64_t source_id, offset, hashed;
};

/* Tells the runtime if the part fits its digest. Otherwise leaves it to the usual check. */
void tmt_growth_check_advance(struct tmt_growth_check *check, struct tmt_runtime *runtime,
			      const struct tmt_part *part);
