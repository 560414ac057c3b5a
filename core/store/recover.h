/* Telling a whole zTensor file from one that power loss has torn, and mending the latter. */
#pragma once

#include "format/zt/zt.h"

/* Checks the digests of the blobs that the manifest's journal calls unsynced. -EUCLEAN if one
 * did not reach the disk. Needless while their writer is alive. */
int tmt_recover_check(struct tmt_runtime *runtime, const struct tmt_model *model,
		      struct tmt_error *err);

/* Warns if another program has edited a local file that a killed writer left with records. */
int tmt_recover_warn_of_lost_records(const struct tmt_model *model, struct tmt_error *err);

struct tmt_repair_report {
	uint64_t size_before, size_after;
	size_t tensors;
	size_t records; /* that were made part of the manifest */
	char *cut_path; /* the file with the bytes that were cut, or NULL; free it */
};

/* Cuts a locked file back to its last whole state, after saving what it cuts beside it, and
 * makes its records part of its manifest. */
int tmt_repair(struct tmt_runtime *runtime, struct tmt_source *source,
	       struct tmt_repair_report *report, struct tmt_error *err);
