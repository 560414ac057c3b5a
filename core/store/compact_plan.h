/* Where compacting puts the blobs of the states that it keeps. Blobs with equal bytes get one
 * place, and those that overlap, as the states of a tensor that has grown do, stay as they lie. */
#pragma once

#include "base/table.h"
#include "format/zt/zt.h"

/* Start it zeroed, and set the first two. */
struct tmt_compact_plan {
	const struct tmt_zt_file *file;
	/* Reads no data: it checks no digest, and takes blobs with equal digests for equal. */
	bool is_estimate;

	/* The result. */
	struct tmt_buffer ranges;  /* tmt_blob: what to copy from the old file */
	struct tmt_buffer targets; /* uint64_t: where each goes */
	uint64_t alignment, data_end;

	struct tmt_table table; /* each distinct blob */
	struct tmt_buffer blobs;
	struct tmt_arena arena;
};

void tmt_compact_plan_free(struct tmt_compact_plan *plan);

/* Adds a state as it is stored. Refuses a damaged tensor, unless checksums are ignored: what
 * compacting drops may hold its last good copy. */
int tmt_compact_plan_add(struct tmt_compact_plan *plan, const struct tmt_model *model,
			 struct tmt_error *err);

int tmt_compact_plan_finish(struct tmt_compact_plan *plan, struct tmt_error *err);

/* The new offset of a part that was added, or of one of its bases. `context` is the plan. */
uint64_t tmt_compact_plan_offset(const void *context, const struct tmt_part *part);
