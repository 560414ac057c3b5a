/* Making the tree of a container, and freeing it. */
#include "base/log.h"
#include "tree/import/import.h"
#include "tree/logs.h"
#include "tree/tensor_file.h"
#include "tree/times.h"
#include "tree/type_mismatch.h"
#include "tree/views/views.h"

int tmt_build_empty(struct tmt_container *container, const struct tmt_node_kind *root,
		    struct tmt_tree **out, struct tmt_error *err)
{
	const struct tmt_options *options = &container->options;
	struct tmt_tree *tree = *out = calloc(1, sizeof(*tree));
	if (!tree)
		return tmt_fail_memory(err);
	*tree = (struct tmt_tree){
		.container = container,
		.editor = { .store = container->store,
			    .runtime = container->runtime,
			    .compress = options->compress,
			    .compress_level = options->compress_level,
			    .planes = options->planes,
			    .base_is_remote = container->source->is_remote,
			    .late_compression = PTHREAD_MUTEX_INITIALIZER },
		.generator_lock = PTHREAD_MUTEX_INITIALIZER,
		.edit_lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.mtime = container->mtime,
		.model_mode = ACCESSPERMS,
	};
	if (options->planes && container->store && tmt_store_version(container->store) != &tmt_zt2)
		tmt_log(TMT_WARNING,
			"%s: option 'planes' needs zTensor 2; new tensors are stored as plain zstd",
			container->source->name);
	if (!tmt_table_init(&tree->names) || !(tree->root = tmt_node_new(tree, root)))
		return tmt_fail_memory(err);
	return tmt_live_model_init(&tree->model, container->model, err);
}

/* The node is made even if something else fails, so that the tree frees its memory. */
static int make_node(struct tmt_tree *tree, const struct tmt_placement *placement,
		     struct tmt_error *err)
{
	struct tmt_tensor_node *made = (struct tmt_tensor_node *)placement->entry;
	struct tmt_node *node = &made->node;
	const struct tmt_tensor *tensor = placement->tensor;
	tmt_node_init(node, tree,
		      node->entry.is_directory ? &tmt_tensor_directory_kind :
						 &tmt_tensor_file_kind);
	made->position = tensor ? tensor->position : TMT_MAX_TENSORS + node->inode;
	if (tensor)
		made->record = (struct tmt_record){ tensor, tensor, .role = TMT_TENSOR };
	if (placement->part)
		made->record = (struct tmt_record){
			tmt_tensor_of_part(placement->part,
					   tmt_record_of(tmt_node_parent(node))->tensor),
			.role = TMT_PART
		};
	uint64_t cookie = tmt_node_new_cookie(tmt_node_parent(node));
	if (!cookie || (placement->part && !made->record.tensor))
		return tmt_fail_memory(err);
	tmt_node_list(node, cookie);
	return tensor && node->kind->file && tensor->attributes.bytes ?
		       tmt_mismatch_load(node, err) :
		       0;
}

static int add_tensors(struct tmt_tree *tree, struct tmt_error *err)
{
	TMT_BUFFER(placements);
	int rc = tmt_paths_lay_out(&tree->names, &tree->root->entry, tree->container->model,
				   sizeof(struct tmt_tensor_node), tree->container->source->name,
				   &placements, err);
	TMT_FOR_ITEMS(struct tmt_placement, placement, &placements) {
		int made = make_node(tree, placement, err);
		rc = rc ?: made;
	}
	return rc;
}

static bool add_views(struct tmt_tree *tree)
{
	TMT_TREE_LOCKED(tree);
	return tmt_meta_build(tree) && tmt_as_build(tree->root) && tmt_import_build(tree);
}

int tmt_build_model(struct tmt_container *container, struct tmt_tree **out, struct tmt_error *err)
{
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	TMT_TRY(tmt_build_empty(container, &tmt_tensor_directory_kind, &tree, err));
	TMT_TRY(add_tensors(tree, err));
	TMT_TRY(tmt_logs_start(tree, err));
	if (!add_views(tree))
		return tmt_fail_memory(err);
	tmt_times_load(tree);
	*out = TMT_TAKE(tree);
	return 0;
}

void tmt_tree_free(struct tmt_tree *tree)
{
	if (!tree)
		return;
	tmt_logs_stop(tree);
	tree->observer = NULL;
	/* The kernel does not release what was open when the mount went. */
	while (tree->handles)
		tmt_handle_free(tree->handles);
	tmt_node_free_list(TMT_TAKE(tree->nodes));
	tmt_table_free(&tree->names);
	tmt_live_model_free(&tree->model);
	free(tree);
}
