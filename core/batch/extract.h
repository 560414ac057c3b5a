/* Copying tensors out as the files that a mount would show. */
#pragma once

#include "batch/batch.h"
#include "tree/tree.h"

struct tmt_extraction {
	const char *directory; /* made if it is missing */
	bool as_npy;
	bool replace;
	struct tmt_progress *progress;
};

/* Writes the selected tensors. Below the directory no link is followed, and a file gets its name
 * only when it is complete. A tensor that cannot be read is logged and costs only itself, but makes
 * the result a failure; one that cannot be written stops the work. What is made is
 * no more readable than the source. */
int tmt_extract(const struct tmt_batch *batch, const struct tmt_extraction *extraction,
		struct tmt_error *err);

/* Reads one such file from start to end. Stops at the first failure, and always fills `err`. */
typedef int tmt_tree_file_visitor(void *context, struct tmt_span bytes, struct tmt_error *err);
int tmt_tree_file_scan(struct tmt_node *node, tmt_tree_file_visitor *visit, void *context,
		       struct tmt_error *err);
