/* The command cat: prints files of the tree that a mount would show. */
#include "batch/tree_file.h"
#include "cli/command.h"
#include "messages.h"
#include "open/transforms.h"
#include "source/url.h"

static int print_bytes(void *unused, struct tmt_span bytes, struct tmt_error *err)
{
	return messages_output(bytes, err);
}

static int print_path(struct tmt_tree *tree, const char *path, struct tmt_error *err)
{
	struct tmt_entry entry;
	int rc = tmt_tree_resolve(tree, path, &entry);
	if (rc < 0)
		return tmt_fail(err, -rc, "%s", strerror(-rc));
	rc = tmt_tree_file_scan(entry.node, print_bytes, NULL, err);
	tmt_tree_forget(entry.node, 1);
	return rc;
}

int command_cat(struct invocation *invocation)
{
	struct tmt_error err;
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	if (tmt_container_open(invocation->operands[0], &invocation->options, &container, &err) <
		    0 ||
	    tmt_transforms_check_own_globs(container, &err) < 0 ||
	    tmt_tree_new(container, &tree, &err) < 0)
		return messages_fail(&err);

	/* Going on after a failure would put the next file's bytes at the wrong offset. */
	for (size_t i = 1; i < invocation->operand_count; i++)
		if (print_path(tree, invocation->operands[i], &err) < 0) {
			TMT_BUFFER(path);
			tmt_error_prefix(&err, "%s: %s", container->source->name,
					 tmt_url_add_public(&path, invocation->operands[i]));
			return messages_fail(&err);
		}
	return EXIT_SUCCESS;
}
