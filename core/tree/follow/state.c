#include "tree/follow/state.h"

#include "model/succession.h"
#include "stream/check.h"

struct blob {
	uint64_t source_id, offset, stored_size;
	struct tmt_node *file;
};

static int compare_places(const void *left, const void *right)
{
	const struct blob *a = left, *b = right;
	return tmt_order(a->source_id, b->source_id) ?: tmt_order(a->offset, b->offset);
}

static void add_blobs(struct tmt_buffer *blobs, struct tmt_node *file, const struct tmt_part *part)
{
	if (tmt_part_is_computed(part)) {
		for (size_t i = 0; i < part->expression->input_count; i++)
			add_blobs(blobs, file, part->expression->inputs[i]);
	} else if (part->source && part->stored_size > 0) {
		struct blob blob = { part->source->id, part->offset, part->stored_size, file };
		tmt_buffer_add(blobs, &blob, sizeof(blob));
	}
}

static int list_blobs(struct tmt_state *state, struct tmt_error *err)
{
	TMT_TREE_LOCKED(state->tree);
	TMT_FOR_SUBTREE(node, state->tree->root)
		if (tmt_is_tensor_file(node))
			add_blobs(&state->blobs, node, tmt_part_of_file(node));
	tmt_buffer_sort(&state->blobs, sizeof(struct blob), compare_places);
	return tmt_buffer_check(&state->blobs, err);
}

/* The first of the blobs at a place, and how many there are. Linked tensors share a blob. */
static const struct blob *find_blobs(const struct tmt_state *state, uint64_t source_id,
				     uint64_t offset, size_t *count)
{
	const struct blob key = { source_id, offset, 0, NULL };
	const struct blob *blobs = TMT_ITEMS(&state->blobs, struct blob);
	size_t total = TMT_ITEM_COUNT(&state->blobs, struct blob);
	const struct blob *first =
		total ? bsearch(&key, blobs, total, sizeof(key), compare_places) : NULL;
	while (first && first > blobs && compare_places(first - 1, &key) == 0)
		first--;
	for (*count = 0; first && first + *count < blobs + total; ++*count)
		if (compare_places(first + *count, &key) != 0)
			break;
	return first;
}

int tmt_state_open(const struct tmt_container *followed, const struct tmt_state *previous,
		   struct tmt_state_list *list, struct tmt_state **out, struct tmt_error *err)
{
	TMT_AUTOSTATE struct tmt_state *state = calloc(1, sizeof(*state));
	if (!state)
		return tmt_fail_memory(err);
	state->references = 1;
	state->number = previous ? previous->number + 1 : 1;
	TMT_TRY(tmt_followed_open_state(followed, previous ? previous->container : NULL,
					&state->container, &state->mark, err));
	TMT_TRY(tmt_build_model(state->container, &state->tree, err));
	TMT_TRY(list_blobs(state, err));

	TMT_LOCKED(&list->lock);
	state->list = list;
	LIST_INSERT_HEAD(&list->states, state, link);
	*out = TMT_TAKE(state);
	return 0;
}

struct tmt_state *tmt_state_ref(struct tmt_state *state)
{
	state->references++;
	return state;
}

void tmt_state_unref(struct tmt_state *state)
{
	if (!state || --state->references > 0)
		return;
	if (state->list) {
		TMT_LOCKED(&state->list->lock);
		LIST_REMOVE(state, link);
	}
	tmt_buffer_free(&state->blobs);
	tmt_tree_free(state->tree);
	tmt_container_free(state->container);
	free(state);
}

/* The names and parents of a state's tensor nodes never change, so `other` needs no lock. */
static struct tmt_node *node_at(struct tmt_tree *tree, const struct tmt_node *other)
{
	if (!tmt_node_parent(other))
		return other == other->tree->root ? tree->root : NULL;
	const struct tmt_node *directory = node_at(tree, tmt_node_parent(other));
	return directory ? tmt_node_child(directory, tmt_span_of(other->entry.name)) : NULL;
}

static struct tmt_node *file_at(struct tmt_tree *tree, const struct tmt_node *other)
{
	TMT_TREE_LOCKED(tree);
	struct tmt_node *node = node_at(tree, other);
	return tmt_is_tensor_file(node) ? node : NULL;
}

struct tmt_node *tmt_state_file_at(const struct tmt_state *state, const struct tmt_node *file)
{
	return file_at(state->tree, file);
}

struct tmt_node *tmt_state_renamed_file(const struct tmt_state *state, const struct tmt_node *file)
{
	const struct tmt_part *part = tmt_part_before_cast(tmt_part_of_file(file));
	if (!part->source || part->stored_size == 0)
		return NULL;
	size_t count;
	const struct blob *first = find_blobs(state, part->source->id, part->offset, &count);
	TMT_FOR_EACH(blob, first, count) {
		/* A tensor that had these bytes before is a link, and so another file. */
		const struct tmt_node *before = file_at(file->tree, blob->file);
		if (!before ||
		    tmt_part_before_cast(tmt_part_of_file(before))->offset != part->offset)
			return blob->file;
	}
	return NULL;
}

static bool has_blob(void *state, uint64_t source_id, uint64_t offset, uint64_t stored_size)
{
	size_t count;
	const struct blob *first = find_blobs(state, source_id, offset, &count);
	TMT_FOR_EACH(blob, first, count)
		if (blob->stored_size == stored_size)
			return true;
	return false;
}

void tmt_state_forget_other_verdicts(struct tmt_state *state)
{
	tmt_verdicts_forget(state->container->runtime, has_blob, state);
}

void tmt_states_check_sources(struct tmt_state_list *list)
{
	struct tmt_error ignored;
	TMT_BUFFER(sources);
	pthread_mutex_lock(&list->lock);
	for (struct tmt_state *state = LIST_FIRST(&list->states); state;
	     state = LIST_NEXT(state, link)) {
		struct tmt_source **slot = tmt_buffer_extend(&sources, sizeof(struct tmt_source *));
		if (slot)
			*slot = tmt_source_ref(state->container->source);
	}
	pthread_mutex_unlock(&list->lock);
	TMT_FOR_ITEMS(struct tmt_source *, source, &sources) {
		tmt_source_check(*source, &ignored);
		tmt_source_unref(*source);
	}
}
