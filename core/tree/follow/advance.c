#include "tree/follow/advance.h"

#include "base/interrupt.h"
#include "tree/handle.h"

/* A proxy that has lost its name, and the directory that it was in. Each has a reference. */
struct departure {
	struct tmt_node *node, *directory;
};

struct advance {
	struct tmt_state *old, *new;
	struct tmt_buffer departures;
};

static bool is_stopping(void)
{
	struct tmt_error ignored;
	return tmt_interrupt_check(&ignored) < 0;
}

static bool keeps_bytes(enum tmt_succession succession)
{
	return succession == TMT_SAME_BYTES || succession == TMT_GROWN;
}

/* Sets the proxy's `next`. Only a file that is open is worth reading to find that out. */
static void choose_next(const struct advance *advance, struct tmt_proxy *proxy)
{
	bool is_open = proxy->opens > 0;
	if (proxy->next.state == advance->new->number)
		return;
	const struct tmt_part *part = tmt_part_of_file(proxy->inner);
	struct tmt_node *inner = tmt_state_file_at(advance->new, proxy->inner);
	enum tmt_succession succession =
		inner ? tmt_succession_infer(part, tmt_part_of_file(inner)) : TMT_REPLACED;
	if (is_open && !keeps_bytes(succession)) {
		inner = tmt_state_renamed_file(advance->new, proxy->inner) ?: inner;
		succession = inner ? tmt_succession_find(advance->new->container->runtime, part,
							 tmt_part_of_file(inner)) :
				     TMT_REPLACED;
	}
	proxy->next.state = advance->new->number;
	proxy->next.inner = inner;
	proxy->next.succession = succession;
}

/* Adds each open tensor file of the old state, with a reference. */
static void list_open_files(struct tmt_tree *tree, const struct advance *advance,
			    struct tmt_buffer *out)
{
	TMT_TREE_LOCKED(tree);
	for (const struct tmt_handle *handle = tree->handles; handle; handle = handle->next) {
		struct tmt_proxy *proxy = (struct tmt_proxy *)handle->node, **slot;
		if (proxy->opens > 0 && proxy->state == advance->old &&
		    (slot = tmt_buffer_extend(out, sizeof(struct tmt_proxy *)))) {
			proxy->node.references++;
			*slot = proxy;
		}
	}
}

static void for_open_files(struct tmt_tree *tree, const struct advance *advance,
			   void (*visit)(const struct advance *advance, struct tmt_proxy *proxy))
{
	TMT_BUFFER(files);
	list_open_files(tree, advance, &files);
	TMT_FOR_ITEMS(struct tmt_proxy *, file, &files) {
		if ((*file)->state == advance->old)
			visit(advance, *file);
		tmt_tree_forget(&(*file)->node, 1);
	}
}

static bool is_described_alike(const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	return a->parts->dtype == b->parts->dtype && a->rank == b->rank &&
	       (a->rank == 0 || memcmp(a->shape, b->shape, a->rank * sizeof(*a->shape)) == 0) &&
	       tmt_span_equal(a->layout, b->layout) && tmt_span_equal(a->attributes, b->attributes);
}

/* A tensor's ctime is the container's, and so is its mtime unless it has its own. Those change with
 * every state, and would make programs take the tensor for changed. */
static void choose_times(struct tmt_proxy *proxy)
{
	const struct tmt_tensor *before = tmt_record_of(proxy->inner)->tensor,
				*after = tmt_record_of(proxy->next.inner)->tensor;
	bool is_unchanged = proxy->next.succession == TMT_SAME_BYTES &&
			    is_described_alike(before, after) &&
			    (after->time_kind != TMT_TIME_OWN || after->mtime == before->mtime);
	struct tmt_entry old;
	tmt_tree_stat(proxy->inner, &old);
	TMT_TREE_LOCKED(proxy->node.tree);
	if (!proxy->keeps_times) {
		proxy->node.atime = old.status.st_atim;
		proxy->node.mtime = old.status.st_mtim;
		proxy->node.ctime = old.status.st_ctim;
	}
	proxy->keeps_times = is_unchanged;
}

/* Takes a tensor's file into the new state, if it has kept its bytes there. */
static void advance_file(const struct advance *advance, struct tmt_proxy *proxy)
{
	choose_next(advance, proxy);
	if (!keeps_bytes(proxy->next.succession))
		return;
	choose_times(proxy);
	/* The kernel has filled the last page with zeros. That page must go before anyone learns
	 * the new size, and so while the bindings are held. */
	if (tmt_proxy_carry_over(proxy, advance->new, proxy->next.inner, proxy->next.succession) &&
	    proxy->next.succession == TMT_GROWN && proxy->was_opened && !is_stopping())
		tmt_tree_notify(&proxy->node, NULL);
}

static void add_departure(struct advance *advance, struct tmt_proxy *proxy,
			  struct tmt_node *directory)
{
	TMT_TREE_LOCKED(directory->tree);
	/* With one reference it is known only to its directory, and not to the kernel. */
	struct departure *slot =
		proxy->node.references > 1 ?
			tmt_buffer_extend(&advance->departures, sizeof(struct departure)) :
			NULL;
	if (slot) {
		*slot = (struct departure){ &proxy->node, directory };
		directory->references += directory != directory->tree->root;
	} else {
		tmt_node_unref(&proxy->node, 1);
	}
}

static void advance_children(struct advance *advance, struct tmt_proxy *directory, bool exists);

/* `inner` has the proxy's name in the new state, or is NULL. Gives the proxy that then has it. */
static struct tmt_proxy *advance_child(struct advance *advance, struct tmt_proxy *proxy,
				       struct tmt_node *inner)
{
	struct tmt_node *directory = tmt_node_parent(&proxy->node);
	if (proxy->node.kind->directory) {
		bool stays = inner && inner->kind->directory;
		if (stays)
			tmt_proxy_bind(proxy, advance->new, inner);
		advance_children(advance, proxy, stays);
	} else if (tmt_is_tensor_file(proxy->inner)) {
		advance_file(advance, proxy);
		proxy->may_have_grown = proxy->next.succession == TMT_UNDECIDED &&
					tmt_part_of_file(proxy->next.inner)->size >
						tmt_part_of_file(proxy->inner)->size;
	}
	if (proxy->inner == inner)
		return proxy;
	struct tmt_proxy *heir = tmt_proxy_replace(proxy, advance->new, inner);
	add_departure(advance, proxy, directory);
	return heir;
}

static void advance_children(struct advance *advance, struct tmt_proxy *directory, bool exists)
{
	struct tmt_proxy **kept = TMT_ITEMS(&directory->children, struct tmt_proxy *);
	size_t count = 0;
	TMT_FOR_ITEMS(struct tmt_proxy *, child, &directory->children) {
		struct tmt_node *inner = NULL;
		if (exists)
			tmt_node_find(directory->inner, tmt_span_of((*child)->node.entry.name),
				      &inner);
		struct tmt_proxy *named = advance_child(advance, *child, inner);
		if (inner)
			tmt_tree_forget(inner, 1);
		if (named)
			kept[count++] = named;
	}
	directory->children.len = count * sizeof(struct tmt_proxy *);
}

static void advance_all(struct tmt_tree *tree, struct advance *advance)
{
	struct tmt_proxy *root = &tmt_proxy_root_of(tree)->proxy;
	TMT_BINDINGS_LOCKED(tree, wrlock);
	tmt_proxy_bind(root, advance->new, advance->new->tree->root);
	advance_children(advance, root, true);
	/* Open files that were renamed in an earlier state are in no directory. */
	for_open_files(tree, advance, advance_file);
	tree->model.tensor_count = advance->new->tree->model.tensor_count;
	tree->model.total_size = advance->new->tree->model.total_size;
}

void tmt_follow_advance(struct tmt_tree *tree, struct tmt_state *state)
{
	/* Held here, so that it is not freed while requests wait. */
	TMT_AUTOSTATE struct tmt_state *old = tmt_state_ref(tmt_proxy_root_of(tree)->proxy.state);
	struct advance advance = { .old = old, .new = state };
	/* This may read much, so it is done while requests go on. */
	for_open_files(tree, &advance, choose_next);
	advance_all(tree, &advance);

	/* The kernel asks again for each name anyway. But until it forgets a node, that keeps its
	 * state alive. */
	TMT_FOR_ITEMS(struct departure, departure, &advance.departures) {
		if (!is_stopping())
			tmt_tree_notify(departure->directory, departure->node->entry.name);
		tmt_tree_forget(departure->node, 1);
		tmt_tree_forget(departure->directory, 1);
	}
	tmt_buffer_free(&advance.departures);
	tmt_state_forget_other_verdicts(state);
}
