/* A tensor file of a mirror, or a folder's .model: a directory that opens as a tree of its own. */
#include "base/interrupt.h"
#include "base/log.h"
#include "open/listed.h"
#include "source/file.h"
#include "tree/history/history.h"
#include "tree/mirror/mirror.h"

/* A failure is not remembered for longer, since a shard may be on its way. */
enum { RETRY_AFTER_MS = 1000 };

static int before_open(struct tmt_tree *tree, struct tmt_error *err)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(tree->host);
	if (tmt_file_is_outdated(mirror->container->source))
		return -ESTALE;
	tmt_mirror_wake(mirror);
	return 0;
}

int tmt_mirror_open_tree(struct tmt_node *node, struct tmt_error *err)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(node);
	const struct tmt_container *root = node->tree->container;
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	struct tmt_tree *tree;
	if (mirror->is_model)
		TMT_TRY(tmt_container_open_folder_within(root, mirror->path, &container, err));
	else if (mirror->kind == TMT_ENTRY_DIRECTORY)
		TMT_TRY(tmt_checkpoint_open_within(root, mirror->path, &container, err));
	else
		TMT_TRY(tmt_container_open_within(root, mirror->path, &container, err));
	if (mirror->status.is_known)
		tmt_mirror_pass_permissions_on(node, container);
	TMT_TRY(tmt_build_with_history(container, &tree, err));
	tree->root->inode = node->inode;
	tree->host = node;
	tree->before_open = mirror->status.is_known ? before_open : NULL;
	mirror->container = TMT_TAKE(container);
	mirror->tree = tree;
	if (mirror->status.is_known)
		tmt_mirror_wake(mirror);
	return 0;
}

int tmt_mirror_load(struct tmt_node *node)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(node);
	struct tmt_error err;
	if (mirror->tree)
		return 0;
	TMT_LOCK_RANK(TMT_RANK_MIRROR);
	TMT_TRY_LOCKED(&mirror->lock, &err);
	if (mirror->tree)
		return 0;
	if (mirror->failed_at_ms && tmt_now_ms() - mirror->failed_at_ms < RETRY_AFTER_MS)
		return -EIO;
	int rc = tmt_mirror_open_tree(node, &err);
	if (rc == 0 || rc == -EINTR)
		return rc;
	if (rc == -ENOMEDIUM) {
		if (mirror->is_model)
			tmt_log_once(TMT_NOTICE, "%s", err.text);
		return rc;
	}
	tmt_log(TMT_ERROR, "%s", err.text);
	if (rc == -EBADMSG || rc == -ENOEXEC)
		mirror->failed_at_ms = tmt_now_ms();
	return -EIO;
}

static int enter(struct tmt_node **node)
{
	int rc = tmt_mirror_load(*node);
	if (rc == 0)
		*node = tmt_as_mirror(*node)->tree->root;
	return rc == -ENOMEDIUM ? -ENOENT : rc;
}

void tmt_mirror_free_container(struct tmt_node *node)
{
	struct tmt_mirror_node *mirror = tmt_as_mirror(node);
	tmt_mirror_stop_watching(mirror);
	tmt_tree_free(mirror->tree);
	tmt_container_free(mirror->container);
	tmt_mirror_free(node);
}

const struct tmt_node_kind tmt_mirror_container_kind = {
	.size = sizeof(struct tmt_mirror_node),
	.directory = &(const struct tmt_directory_ops){ .enter = enter },
	.prepare = tmt_mirror_prepare,
	.describe = tmt_mirror_describe,
	.free = tmt_mirror_free_container,
};
