#include "command.h"
#include "messages.h"
#include "tree/tree.h"

#include <fcntl.h>

#define STEP (512 * TMT_KIB)

static int print_file(struct tmt_handle *handle, struct tmt_error *err)
{
	for (uint64_t offset = 0;; offset += STEP) {
		TMT_READING(reading);
		TMT_TRY(tmt_handle_read(handle, STEP, offset, &reading, err));
		TMT_TRY(tmt_reading_to_memory(&reading, err));
		for (size_t i = 0; i < reading.count; i++)
			TMT_TRY(messages_output(
				(struct tmt_span){ reading.slices[i].bytes, reading.slices[i].len },
				err));
		if (reading.len < STEP)
			return 0;
	}
}

static int print_path(struct tmt_tree *tree, const char *path, struct tmt_error *err)
{
	struct tmt_entry entry;
	struct tmt_handle *handle;
	TMT_TRY(tmt_tree_resolve(tree, path, &entry));
	int rc = tmt_tree_open(tree, entry.node, O_RDONLY, &handle, err);
	if (rc == 0) {
		rc = print_file(handle, err);
		tmt_handle_release(handle);
	}
	tmt_tree_forget(tree, entry.node, 1);
	return rc;
}

int command_cat(struct invocation *invocation)
{
	const char *source = invocation->operands[0];
	struct tmt_error err;
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	if (tmt_container_open(source, &invocation->options, &container, &err) < 0 ||
	    tmt_tree_new(container, &tree, &err) < 0)
		return messages_fail(&err);

	/* Going on after a failure would put the next file's bytes at the wrong offset. */
	for (size_t i = 1; i < invocation->operand_count; i++) {
		err.text[0] = '\0';
		int rc = print_path(tree, invocation->operands[i], &err);
		if (rc < 0) {
			tmt_log(TMT_ERROR, "%s: %s: %s", source, invocation->operands[i],
				err.text[0] ? err.text : strerror(-rc));
			return EXIT_FAILURE;
		}
	}
	return EXIT_SUCCESS;
}
