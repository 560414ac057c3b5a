#include "batch/tree_file.h"

#include <fcntl.h>

#define STEP (512 * TMT_KIB)

static int scan(struct tmt_handle *handle, tmt_tree_file_visitor *visit, void *context,
		struct tmt_error *err)
{
	for (uint64_t offset = 0;; offset += STEP) {
		TMT_READ_RESULT(reading);
		TMT_TRY(tmt_handle_read(handle, STEP, offset, &reading, err));
		TMT_TRY(tmt_read_result_to_memory(&reading, err));
		for (size_t i = 0; i < reading.count; i++) {
			const struct tmt_slice *slice = &reading.slices[i];
			TMT_TRY(visit(context, (struct tmt_span){ slice->bytes, slice->len }, err));
		}
		if (reading.len < STEP)
			return 0;
	}
}

int tmt_tree_file_scan(struct tmt_node *node, tmt_tree_file_visitor *visit, void *context,
		       struct tmt_error *err)
{
	struct tmt_handle *handle;
	err->text[0] = '\0';
	int rc = tmt_tree_open(node, O_RDONLY, &handle, err);
	if (rc == 0) {
		rc = scan(handle, visit, context, err);
		tmt_handle_release(handle);
	}
	if (rc < 0 && !err->text[0])
		tmt_error_set(err, "%s", strerror(-rc));
	return rc;
}
