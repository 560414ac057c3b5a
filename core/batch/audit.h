/* The work of 'tensormount verify': reads all that is stored, and checks all that it can. */
#pragma once

#include "batch/batch.h"

struct tmt_audit {
	struct tmt_progress *progress;
	/* These run on the calling thread. `failure` is NULL for a sound tensor. `has_checksum`
	 * says whether all its bytes were checked against a digest or a CRC. */
	void (*visit_tensor)(void *context, const struct tmt_selected *selected, bool has_checksum,
			     const char *failure);
	/* For damage that belongs to no one tensor that is served. */
	void (*visit_damage)(void *context, const struct tmt_container *container,
			     const char *failure);
	void *context;
};

/* Works on all processors, and visits the tensors in order. All of them must be selected. */
int tmt_audit_run(const struct tmt_audit *audit, const struct tmt_batch *batch,
		  struct tmt_error *err);
