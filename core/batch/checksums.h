/* Checksums that cover more or less than one tensor: a zTensor shard's digest, and the CRC of a
 * member of a zip archive. */
#pragma once

#include "batch/batch.h"
#include "batch/progress.h"

struct tmt_checksum {
	const struct tmt_container *container;
	struct tmt_part range; /* the bytes that it covers; `name` is a member's */
	bool is_used;	       /* a selected tensor lies in those bytes */
	const char *failure;   /* NULL if they match it */
};

struct tmt_checksums {
	struct tmt_buffer list; /* tmt_checksum, by source and offset */
	struct tmt_arena arena;
};

void tmt_checksums_free(struct tmt_checksums *checksums);

/* Lists the checksums of a batch whose tensors are all selected, and adds their bytes to the total.
 */
int tmt_checksums_find(struct tmt_checksums *checksums, const struct tmt_batch *batch,
		       struct tmt_progress *progress, struct tmt_error *err);

/* Checks them on all processors. A mismatch is no failure of this call. */
int tmt_checksums_check(struct tmt_checksums *checksums, struct tmt_progress *progress,
			struct tmt_error *err);

/* The checksum that covers all of a part's stored bytes, or NULL. */
const struct tmt_checksum *tmt_checksum_of(const struct tmt_checksums *checksums,
					   const struct tmt_part *part);
