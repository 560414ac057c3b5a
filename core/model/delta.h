/* The chain of bases of a part that is stored as a delta; see tensormount-delta(5).
 *
 * A base is a range of the part's own file that decodes to as many bytes as the part. Each but the
 * last is a delta of the next. No tensor need refer to it. */
#pragma once

#include "model/tensor.h"

/* The most that a reader accepts. */
enum { TMT_MAX_BASES = 16 };

/* Whether `bases`, a checked CBOR item, is a chain that lies within the first `end` bytes. */
bool tmt_bases_are_valid(struct tmt_span bases, uint64_t end);

/* 0 for a part that is no delta. */
size_t tmt_part_base_count(const struct tmt_part *part);

/* One of the bases, nearest first, as a part without a digest or bases of its own. */
struct tmt_part tmt_part_base(const struct tmt_part *part, size_t index);

/* Adds the `bases` of a delta that is made from this part. */
void tmt_part_add_as_base(struct tmt_buffer *out, const struct tmt_part *part);

/* Gives each base the offset that `new_offset` returns for it, in memory from the arena. Does
 * nothing to a part that is no delta. */
typedef uint64_t tmt_base_mover(const void *context, const struct tmt_part *base);
int tmt_part_move_bases(struct tmt_part *part, tmt_base_mover *new_offset, const void *context,
			struct tmt_arena *arena, struct tmt_error *err);
