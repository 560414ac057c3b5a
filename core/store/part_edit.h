/* Edits one part of a tensor in the manifest, without encoding or hashing its other parts. */
#pragma once

#include "model/transaction.h"
#include "store/manifest.h"

/* The sum of the hashes of the parts of the tensor that was last edited so. Start it zeroed. */
struct tmt_part_edit_memo {
	const struct tmt_tensor *tensor; /* a reference, or NULL */
	uint64_t sum;
};

/* A change cut down to the one part that it is about. It points into itself, and borrows the rest.
 */
struct tmt_part_edit {
	struct tmt_transaction transaction;
	struct tmt_change change;
	struct tmt_tensor before, after;
};

/* Makes the tentative edits, those of the status too, for a transaction with `only_part`. */
int tmt_part_edit_apply(struct tmt_manifest *manifest, const struct tmt_transaction *transaction,
			struct tmt_part_edit_memo *memo, struct tmt_part_edit *out,
			struct tmt_error *err);
