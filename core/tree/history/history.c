#include "tree/history/history.h"

#include "base/interrupt.h"
#include "base/log.h"
#include "open/state_container.h"
#include "tree/fills.h"
#include "tree/history/restore.h"
#include "tree/views/views.h"

struct history_node {
	struct tmt_node node;
	pthread_mutex_t lock; /* for the rest, and for changing the entries or the states */
	bool is_listed;
	uint64_t generation; /* of the states that are listed */
};

struct state_node {
	struct tmt_node node;
	struct tmt_state state; /* its name is the node's; without a manifest if mkdir made it */
	uint64_t size;		/* as in tmt_history */
	uint64_t generation;	/* in which it was last listed; guarded by the directory's lock */
	pthread_mutex_t lock;	/* for opening it */
	struct tmt_container *container;
	struct tmt_tree *_Atomic tree;
};

static int before_open(struct tmt_tree *tree, struct tmt_error *err)
{
	struct tmt_tree *outer = tree->host->tree;
	return outer->before_open ? outer->before_open(outer, err) : 0;
}

static int locate_state(struct state_node *state, struct tmt_error *err)
{
	TMT_HISTORY(history);
	const struct tmt_state *found;
	TMT_TRY(tmt_states_list(state->node.tree->container, &history, err));
	TMT_TRY(tmt_history_find(&history, state->state.name, &found, err));
	state->state.manifest = found->manifest;
	state->size = history.size;
	return 0;
}

static int open_state(struct state_node *state, struct tmt_error *err)
{
	TMT_LOCK_RANK(TMT_RANK_MIRROR);
	TMT_TRY_LOCKED(&state->lock, err);
	if (state->tree)
		return 0;
	struct tmt_container *container;
	struct tmt_tree *tree;
	if (state->state.manifest.length == 0)
		TMT_TRY(locate_state(state, err));
	TMT_TRY(tmt_state_container_open(state->node.tree->container, &state->state, state->size,
					 &container, err));
	int rc = tmt_build_model(container, &tree, err);
	if (rc < 0) {
		tmt_state_container_free(container);
		return rc;
	}
	tree->root->inode = state->node.inode;
	tree->host = &state->node;
	tree->before_open = before_open;
	tree->link_out = tmt_history_restore;
	state->container = container;
	state->tree = tree;
	return 0;
}

/* For the calls that have no way to explain a failure. */
static int report(const struct tmt_node *node, int rc, const struct tmt_error *err)
{
	if (rc >= 0 || rc == -EINTR)
		return rc;
	tmt_tree_report(node, err);
	return rc == -ENOMEM ? rc : -EIO;
}

static int enter_state(struct tmt_node **node)
{
	struct state_node *state = (struct state_node *)*node;
	struct tmt_error err;
	if (!state->tree)
		TMT_TRY(report(*node, open_state(state, &err), &err));
	*node = state->tree->root;
	return 0;
}

static void free_state(struct tmt_node *node)
{
	struct state_node *state = (struct state_node *)node;
	tmt_tree_free(state->tree);
	tmt_state_container_free(state->container);
}

static void prepare(struct tmt_node *node)
{
	tmt_access_update(node->tree);
}

/* Earlier states hold much the same as the present one, so only those who may read all of that may
 * enter. */
static void describe(struct tmt_node *node, struct tmt_entry *entry)
{
	mode_t readers = node->tree->model_mode & 0444;
	entry->status.st_mode &= readers | readers >> 1 | readers >> 2;
	entry->status.st_nlink = 1; /* which tells find(1) that subdirectories are not counted */
	entry->is_volatile = tmt_tree_is_writable(node->tree);
}

static const struct tmt_node_kind state_kind = {
	.size = sizeof(struct state_node),
	.directory = &(const struct tmt_directory_ops){ .enter = enter_state },
	.is_state = true,
	.has_derived_permissions = true,
	.prepare = prepare,
	.describe = describe,
	.free = free_state,
};

/* Needs both of the tree's locks. NULL without memory. */
static struct state_node *add_state(struct tmt_node *directory, const struct tmt_state *state,
				    uint64_t size)
{
	struct state_node *added =
		(struct state_node *)tmt_node_add(directory, &state_kind, state->name.bytes, true);
	if (!added)
		return NULL;
	added->state = *state;
	added->state.name = tmt_span_of(added->node.entry.name);
	added->size = size;
	pthread_mutex_init(&added->lock, NULL);
	added->node.atime = added->node.mtime = added->node.ctime =
		tmt_time_to_timespec(state->time);
	return added;
}

static int set_entries(struct tmt_node *directory, const struct tmt_history *history,
		       uint64_t generation, struct tmt_error *err)
{
	TMT_EDIT_LOCKED(directory->tree);
	TMT_TREE_LOCKED(directory->tree);
	TMT_FOR_STATES(state, history) {
		struct state_node *node =
			(struct state_node *)tmt_node_child(directory, state->name);
		if (!node && !(node = add_state(directory, state, history->size)))
			return tmt_fail_memory(err);
		node->generation = generation;
	}
	for (struct tmt_node *node = tmt_node_child_after(directory, 0), *next; node; node = next) {
		next = tmt_node_child_after(directory, node->cookie);
		if (((struct state_node *)node)->generation != generation)
			tmt_node_remove(node);
	}
	return 0;
}

/* Needs the directory's lock. */
static int refresh(struct history_node *directory, struct tmt_error *err)
{
	const struct tmt_container *container = directory->node.tree->container;
	uint64_t generation = tmt_states_generation(container);
	if (directory->is_listed && directory->generation == generation)
		return 0;
	TMT_HISTORY(history);
	TMT_TRY(tmt_states_list(container, &history, err));
	TMT_TRY(set_entries(&directory->node, &history, generation, err));
	if (!directory->is_listed)
		tmt_history_warn_of_losses(&history, tmt_states_file(container)->source->name);
	directory->is_listed = true;
	directory->generation = generation;
	return 0;
}

#define HISTORY_LOCKED(directory, err)                                                             \
	TMT_LOCK_RANK(TMT_RANK_MIRROR);                                                            \
	TMT_TRY_LOCKED(&(directory)->lock, err)

static int provide(struct tmt_node *node, struct tmt_span name)
{
	struct history_node *directory = (struct history_node *)node;
	struct tmt_error err;
	HISTORY_LOCKED(directory, &err);
	return report(node, refresh(directory, &err), &err);
}

struct naming {
	struct tmt_place place;
	struct state_node *node;
};

static struct state_node *add_unread_state(struct tmt_place place)
{
	TMT_TREE_LOCKED(place.directory->tree);
	struct tmt_state state = { .name = tmt_span_of(place.name), .time = tmt_time_now() };
	return add_state(place.directory, &state, 0);
}

/* The node is made first, since nothing may fail once the state is kept. */
static int keep_state(void *context, struct tmt_error *err)
{
	struct naming *naming = context;
	struct tmt_node *directory = naming->place.directory;
	struct tmt_tree *tree = directory->tree;
	TMT_EDIT_LOCKED(tree);
	if (!(naming->node = add_unread_state(naming->place)))
		return tmt_fail_memory(err);
	int rc = tmt_states_keep(tree->container, NULL, naming->node->state.name, err);
	TMT_TREE_LOCKED(tree);
	if (rc < 0) {
		tmt_node_remove(&naming->node->node);
		return rc;
	}
	naming->node->node.references++;
	tmt_node_touch(directory, true);
	return 0;
}

static int make_state(struct tmt_place place, struct tmt_permissions permissions,
		      struct tmt_node **out, struct tmt_error *err)
{
	struct history_node *directory = (struct history_node *)place.directory;
	struct tmt_tree *tree = place.directory->tree;
	struct naming naming = { place, NULL };
	HISTORY_LOCKED(directory, err);
	TMT_TRY(tmt_states_check_name(tree->container, tmt_span_of(place.name), err));
	TMT_TRY(refresh(directory, err));
	TMT_TRY(tmt_tree_without_fills(tree, keep_state, &naming, err));
	*out = &naming.node->node;
	return 0;
}

static int remove_state(struct tmt_place place, bool is_directory, struct tmt_error *err)
{
	struct history_node *directory = (struct history_node *)place.directory;
	struct tmt_tree *tree = place.directory->tree;
	HISTORY_LOCKED(directory, err);
	TMT_TRY(refresh(directory, err));
	TMT_EDIT_LOCKED(tree);
	struct tmt_node *node = tmt_node_child(place.directory, tmt_span_of(place.name));
	if (!node || !is_directory)
		return node ? -EISDIR : -ENOENT;
	TMT_TRY(tmt_states_remove(tree->container, tmt_span_of(place.name), err));
	TMT_TREE_LOCKED(tree);
	tmt_node_remove(node);
	tmt_node_touch(place.directory, true);
	return 0;
}

static const struct tmt_node_kind history_kind = {
	.size = sizeof(struct history_node),
	.directory = &(const struct tmt_directory_ops){ .provide = provide,
							.mkdir = make_state,
							.remove = remove_state },
	.has_derived_permissions = true,
	.has_volatile_names = true,
	.prepare = prepare,
	.describe = describe,
};

static bool add_history(struct tmt_tree *tree)
{
	TMT_TREE_LOCKED(tree);
	struct tmt_node *node = tmt_node_add(tree->root, &history_kind, ".history", false);
	if (node)
		pthread_mutex_init(&((struct history_node *)node)->lock, NULL);
	return node;
}

int tmt_build_with_history(struct tmt_container *container, struct tmt_tree **out,
			   struct tmt_error *err)
{
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	TMT_TRY(tmt_build_model(container, &tree, err));
	if (!container->options.state && tmt_states_file(container) && !add_history(tree))
		return tmt_fail_memory(err);
	*out = TMT_TAKE(tree);
	return 0;
}
