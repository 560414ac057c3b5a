#include "tree/follow/proxy.h"

#include "base/interrupt.h"
#include "tree/handle.h"

#include <fcntl.h>
#include <stdio.h>

/* How long reads of a file whose source has changed wait for a state that may take them over. */
enum { TAKE_OVER_WAIT_MS = 1000, TAKE_OVER_POLL_MS = 10 };

/* An open of a tensor's file in one state, which all opens of its proxy share. */
struct tmt_proxy_reader {
	atomic_uint references;
	struct tmt_state *state;
	struct tmt_handle *handle;
	atomic_bool is_checked;
	_Atomic uint64_t outdated_at_ms; /* 0 until its source was seen to have changed */
};

static const struct tmt_node_kind directory_kind, tensor_kind, view_kind;

static struct tmt_proxy *as_proxy(const struct tmt_node *node)
{
	return (struct tmt_proxy *)node;
}

static void reader_unref(struct tmt_proxy_reader *reader)
{
	if (!reader || --reader->references > 0)
		return;
	if (reader->handle)
		tmt_handle_free(reader->handle);
	tmt_state_unref(reader->state);
	free(reader);
}
TMT_DEFINE_CLEANUP(reader_unref, struct tmt_proxy_reader)
#define AUTOREADER TMT_CLEANUP(reader_unref_at)

static int reader_open(struct tmt_state *state, struct tmt_node *inner,
		       struct tmt_proxy_reader **out, struct tmt_error *err)
{
	AUTOREADER struct tmt_proxy_reader *reader = calloc(1, sizeof(*reader));
	if (!reader)
		return tmt_fail_memory(err);
	reader->references = 1;
	reader->state = tmt_state_ref(state);
	TMT_TRY(tmt_tree_open(inner, O_RDONLY, &reader->handle, err));
	*out = TMT_TAKE(reader);
	return 0;
}

static struct tmt_proxy_reader *hold_reader(struct tmt_proxy *proxy)
{
	TMT_LOCKED(&proxy->lock);
	if (proxy->reader)
		proxy->reader->references++;
	return proxy->reader;
}

/* Puts `*reader` in the place of the proxy's, if that is still open. */
static void swap_reader(struct tmt_proxy *proxy, struct tmt_proxy_reader **reader)
{
	TMT_LOCKED(&proxy->lock);
	if (proxy->opens > 0)
		TMT_SWAP(proxy->reader, *reader);
}

static int tensor_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	struct tmt_proxy *proxy = as_proxy(handle->node);
	TMT_BINDINGS_LOCKED(handle->node->tree, rdlock);
	/* The kernel then looks the name up again, rather than leave a reader on a dead end. */
	if (proxy->may_have_grown)
		return -ESTALE;
	AUTOREADER struct tmt_proxy_reader *reader = NULL;
	TMT_TRY(reader_open(proxy->state, proxy->inner, &reader, err));
	TMT_LOCKED(&proxy->lock);
	if (proxy->opens++ == 0)
		proxy->reader = TMT_TAKE(reader);
	proxy->was_opened = handle->counts_as_reader = true;
	return 0;
}

static void tensor_close(struct tmt_handle *handle)
{
	struct tmt_proxy *proxy = as_proxy(handle->node);
	AUTOREADER struct tmt_proxy_reader *unused = NULL;
	TMT_LOCKED(&proxy->lock);
	if (handle->counts_as_reader && --proxy->opens == 0)
		unused = TMT_TAKE(proxy->reader);
	(void)unused;
}

static bool should_wait_for_next(struct tmt_proxy_reader *reader)
{
	struct tmt_error ignored;
	if (tmt_source_check(reader->state->container->source, &ignored) == 0) {
		reader->outdated_at_ms = 0;
		return false;
	}
	uint64_t none = 0;
	atomic_compare_exchange_strong(&reader->outdated_at_ms, &none, tmt_now_ms());
	return tmt_now_ms() < reader->outdated_at_ms + TAKE_OVER_WAIT_MS;
}

static int check_growth(struct tmt_proxy *proxy, struct tmt_proxy_reader *reader,
			struct tmt_error *err)
{
	if (!proxy->has_grown || reader->is_checked)
		return 0;
	TMT_TRY_LOCKED(&proxy->check_lock, err);
	if (!reader->is_checked)
		tmt_growth_check_advance(&proxy->check, reader->state->container->runtime,
					 tmt_part_of_file(reader->handle->node));
	reader->is_checked = true;
	return 0;
}

static int tensor_read(struct tmt_handle *handle, size_t len, uint64_t offset,
		       struct tmt_read_result *out, struct tmt_error *err)
{
	struct tmt_proxy *proxy = as_proxy(handle->node);
	for (;; tmt_sleep_ms(TAKE_OVER_POLL_MS)) {
		AUTOREADER struct tmt_proxy_reader *reader = hold_reader(proxy);
		if (!should_wait_for_next(reader)) {
			TMT_TRY(check_growth(proxy, reader, err));
			return tmt_handle_read(reader->handle, len, offset, out, err);
		}
		TMT_TRY(tmt_interrupt_check(err));
	}
}

static struct tmt_file_traits tensor_traits(const struct tmt_handle *handle)
{
	AUTOREADER struct tmt_proxy_reader *reader = hold_reader(as_proxy(handle->node));
	return (struct tmt_file_traits){ .size = tmt_part_of_file(reader->handle->node)->size,
					 .small_reads = handle->node->small_reads };
}

/* A view's proxy is never bound again. */
static int view_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	return tmt_tree_open(as_proxy(handle->node)->inner, flags, &handle->inner, err);
}

static int view_read(struct tmt_handle *handle, size_t len, uint64_t offset,
		     struct tmt_read_result *out, struct tmt_error *err)
{
	return tmt_handle_read(handle->inner, len, offset, out, err);
}

static struct tmt_file_traits view_traits(const struct tmt_handle *handle)
{
	struct tmt_file_traits traits = tmt_handle_traits(handle->inner);
	traits.small_reads = handle->node->small_reads;
	return traits;
}

/* Gives a proxy a new node in a directory. Needs the tree lock. NULL without memory. */
static struct tmt_proxy *add_proxy(struct tmt_node *directory, const char *name,
				   const struct tmt_node *inner)
{
	const struct tmt_node_kind *kind = !inner->kind->file	     ? &directory_kind :
					   tmt_is_tensor_file(inner) ? &tensor_kind :
								       &view_kind;
	struct tmt_proxy *proxy = as_proxy(tmt_node_add(directory, kind, name, false));
	if (proxy) {
		pthread_mutex_init(&proxy->lock, NULL);
		pthread_mutex_init(&proxy->check_lock, NULL);
	}
	return proxy;
}

static void take_reference(struct tmt_node *inner)
{
	TMT_TREE_LOCKED(inner->tree);
	/* A root's references are not counted. */
	inner->references += inner != inner->tree->root;
}

static void unbind(struct tmt_proxy *proxy)
{
	if (proxy->inner)
		tmt_tree_forget(proxy->inner, 1);
	tmt_state_unref(proxy->state);
}

void tmt_proxy_bind(struct tmt_proxy *proxy, struct tmt_state *state, struct tmt_node *inner)
{
	take_reference(inner);
	unbind(proxy);
	proxy->state = tmt_state_ref(state);
	proxy->inner = inner;
}

/* Whether the reader is better left in its state: a decoder would have to start again. */
static bool is_worth_keeping(const struct tmt_proxy_reader *reader, const struct tmt_state *state)
{
	const struct tmt_part *part = tmt_part_before_cast(tmt_part_of_file(reader->handle->node));
	return part->encoding != &tmt_encoding_raw &&
	       reader->state->container->source->id == state->container->source->id;
}

bool tmt_proxy_carry_over(struct tmt_proxy *proxy, struct tmt_state *state, struct tmt_node *inner,
			  enum tmt_succession succession)
{
	struct tmt_error ignored;
	AUTOREADER struct tmt_proxy_reader *old = hold_reader(proxy);
	AUTOREADER struct tmt_proxy_reader *new = NULL;
	if (old && (succession == TMT_GROWN || !is_worth_keeping(old, state)) &&
	    reader_open(state, inner, &new, &ignored) < 0)
		return false;
	if (succession == TMT_GROWN)
		proxy->has_grown = true;
	if (new)
		swap_reader(proxy, &new);
	tmt_proxy_bind(proxy, state, inner);
	return true;
}

static struct tmt_proxy *hand_over_name(struct tmt_node *node, const struct tmt_node *inner)
{
	struct tmt_node *directory = tmt_node_parent(node);
	TMT_TREE_LOCKED(node->tree);
	tmt_node_detach(node);
	struct tmt_proxy *heir = inner ? add_proxy(directory, node->entry.name, inner) : NULL;
	if (heir)
		tmt_node_list(&heir->node, node->cookie);
	return heir;
}

struct tmt_proxy *tmt_proxy_replace(struct tmt_proxy *proxy, struct tmt_state *state,
				    struct tmt_node *inner)
{
	/* Whoever finds the new proxy waits for the bindings before it looks into it. */
	struct tmt_proxy *heir = hand_over_name(&proxy->node, inner);
	if (heir)
		tmt_proxy_bind(heir, state, inner);
	return heir;
}

/* Sees to it that the directory has a proxy of this name. A new one takes `*inner`, with its
 * reference. */
static int add_child(struct tmt_proxy *directory, const char *name, struct tmt_node **inner,
		     bool is_listed)
{
	TMT_TREE_LOCKED(directory->node.tree);
	struct tmt_proxy *child = as_proxy(tmt_node_child(&directory->node, tmt_span_of(name)));
	if (!child) {
		struct tmt_proxy **slot =
			tmt_buffer_extend(&directory->children, sizeof(struct tmt_proxy *));
		directory->children.failed = false;
		if (!slot)
			return -ENOMEM;
		if (!(child = *slot = add_proxy(&directory->node, name, *inner))) {
			directory->children.len -= sizeof(struct tmt_proxy *);
			return -ENOMEM;
		}
		child->state = tmt_state_ref(directory->state);
		child->inner = TMT_TAKE(*inner);
	}
	if (!is_listed || child->node.cookie)
		return 0;
	tmt_node_list(&child->node, tmt_node_new_cookie(&directory->node));
	return child->node.cookie ? 0 : -ENOMEM;
}

static int fill_name(struct tmt_proxy *directory, struct tmt_span name)
{
	char text[NAME_MAX + 1];
	struct tmt_node *inner;
	snprintf(text, sizeof(text), "%.*s", (int)name.len, name.bytes);
	int rc = tmt_node_find(directory->inner, name, &inner);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	rc = add_child(directory, text, &inner, false);
	if (inner)
		tmt_tree_forget(inner, 1);
	return rc;
}

struct filling {
	struct tmt_proxy *directory;
	int rc;
};

static bool fill_entry(void *context, const char *name, const struct tmt_entry *entry,
		       uint64_t cookie)
{
	struct filling *filling = context;
	struct tmt_node *inner = entry->node;
	if (!inner)
		return true;
	take_reference(inner);
	filling->rc = add_child(filling->directory, name, &inner, true);
	if (inner)
		tmt_tree_forget(inner, 1);
	return filling->rc == 0;
}

static bool has_whole_listing(const struct tmt_proxy *directory)
{
	TMT_TREE_LOCKED(directory->node.tree);
	return directory->listed_state == directory->state->number;
}

/* The listing is the proxy's own, so that its cookies outlast a state. */
static int fill_listing(struct tmt_proxy *directory)
{
	struct filling filling = { directory, 0 };
	if (has_whole_listing(directory))
		return 0;
	TMT_TRY(tmt_tree_list(directory->inner, 0, false, fill_entry, &filling));
	TMT_TRY(filling.rc);
	TMT_TREE_LOCKED(directory->node.tree);
	directory->listed_state = directory->state->number;
	return 0;
}

static int provide(struct tmt_node *node, struct tmt_span name)
{
	TMT_BINDINGS_LOCKED(node->tree, rdlock);
	if (!tmt_node_is_attached(node) || tmt_span_is(name, ".") || tmt_span_is(name, ".."))
		return 0;
	return name.bytes ? fill_name(as_proxy(node), name) : fill_listing(as_proxy(node));
}

static void proxy_prepare(struct tmt_node *node)
{
	struct tmt_proxy *proxy = as_proxy(node);
	struct tmt_entry shown;
	TMT_BINDINGS_LOCKED(node->tree, rdlock);
	tmt_tree_stat(proxy->inner, &shown);
	shown.status.st_ino = node->inode;
	if (proxy->keeps_times) {
		shown.status.st_atim = node->atime;
		shown.status.st_mtim = node->mtime;
		shown.status.st_ctim = node->ctime;
	}
	TMT_TREE_LOCKED(node->tree);
	proxy->shown = shown;
}

/* Even a size that is cached for a moment is too long: tail(1) takes a file that seems shorter than
 * what it has read for one that was truncated. */
static void proxy_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	entry->status = as_proxy(node)->shown.status;
	entry->is_volatile = true;
}

static int proxy_get_xattr(struct tmt_node *node, const char *name, struct tmt_buffer *out)
{
	TMT_BINDINGS_LOCKED(node->tree, rdlock);
	struct tmt_node *inner = as_proxy(node)->inner;
	return name ? tmt_xattr_get(inner, name, out) : tmt_xattr_list(inner, out);
}

static void proxy_free(struct tmt_node *node)
{
	struct tmt_proxy *proxy = as_proxy(node);
	unbind(proxy);
	tmt_buffer_free(&proxy->children);
	free(proxy->check.digest);
}

#define PROXY_KIND(type)                                                                           \
	.size = sizeof(type), .prepare = proxy_prepare, .describe = proxy_describe,                \
	.has_volatile_names = true, .has_mirrored_names = true, .get_xattr = proxy_get_xattr,      \
	.free = proxy_free

static const struct tmt_directory_ops directory_operations = { .provide = provide };

static const struct tmt_file_ops tensor_operations = {
	.open = tensor_open,
	.read = tensor_read,
	.traits = tensor_traits,
	.close = tensor_close,
};

static const struct tmt_file_ops view_operations = {
	.open = view_open,
	.read = view_read,
	.traits = view_traits,
};

const struct tmt_node_kind tmt_proxy_root_kind = { PROXY_KIND(struct tmt_proxy_root),
						   .directory = &directory_operations };
static const struct tmt_node_kind directory_kind = { PROXY_KIND(struct tmt_proxy),
						     .directory = &directory_operations };
static const struct tmt_node_kind tensor_kind = { PROXY_KIND(struct tmt_proxy),
						  .file = &tensor_operations };
static const struct tmt_node_kind view_kind = { PROXY_KIND(struct tmt_proxy),
						.file = &view_operations };
