#include "tree/edit.h"

#include "model/side_file.h"
#include "open/commit.h"
#include "tree/type_mismatch.h"

struct tmt_staged {
	struct tmt_node *node;
	struct tmt_staged *next;
	bool is_new, moves;
	struct tmt_dirent entry; /* if it moves: where to; without a parent, out of the tree */
	uint64_t cookie;
	struct tmt_node
		*retimed; /* after the commit, a reference to a node whose mtime has changed */
	struct tmt_record record; /* without a tensor if it keeps its own */
	size_t only_part;	  /* as in a transaction */
};

void tmt_edit_free(struct tmt_edit *edit)
{
	for (struct tmt_staged *staged; (staged = edit->staged); free(staged)) {
		edit->staged = staged->next;
		if (staged->node)
			staged->node->staged = NULL;
		if (staged->node && staged->is_new)
			tmt_tree_forget(staged->node, 1);
		free(staged->entry.name);
		tmt_record_free(&staged->record);
	}
	tmt_transaction_free(&edit->transaction);
}

/* NULL without memory. */
static struct tmt_staged *stage(struct tmt_edit *edit, struct tmt_node *node)
{
	if (!node->staged && (node->staged = calloc(1, sizeof(*node->staged)))) {
		*node->staged = (struct tmt_staged){ .node = node, .next = edit->staged };
		edit->staged = node->staged;
	}
	return node->staged;
}

const struct tmt_record *tmt_staged_record(const struct tmt_node *node)
{
	return node->staged && node->staged->record.tensor ? &node->staged->record :
							     tmt_record_of(node);
}

const struct tmt_dirent *tmt_staged_entry(const struct tmt_node *node)
{
	return node->staged && node->staged->moves ? &node->staged->entry : &node->entry;
}

static uint64_t staged_cookie(const struct tmt_node *node)
{
	return node->staged && node->staged->moves ? node->staged->cookie : node->cookie;
}

static const struct tmt_node *staged_parent(const struct tmt_node *node)
{
	return (const struct tmt_node *)tmt_staged_entry(node)->parent;
}

/* Adds what the keys below the root, or below the top of the side files, start with. */
static void add_key_prefix(struct tmt_buffer *out, const struct tmt_node *node)
{
	const struct tmt_model *model = node->tree->container->model;
	bool is_side_file = tmt_as_tensor_node(node)->is_side_file;
	tmt_buffer_add_string(out, is_side_file ? TMT_SIDE_FILE_PREFIX : "");
	tmt_buffer_add_span(out, is_side_file ? model->file_prefix : model->prefix);
}

void tmt_staged_add_key(struct tmt_buffer *out, const struct tmt_node *directory,
			struct tmt_span component)
{
	if (staged_parent(directory) && directory != directory->tree->side_files) {
		tmt_staged_add_key(out, staged_parent(directory),
				   tmt_dirent_component(tmt_staged_entry(directory)));
		tmt_buffer_add_byte(out, tmt_as_tensor_node(directory)->is_side_file ?
						 '/' :
						 (unsigned char)directory->entry.separator);
	} else {
		add_key_prefix(out, directory);
	}
	tmt_buffer_add_span(out, component);
}

static void add_staged_path(struct tmt_buffer *out, const struct tmt_node *node)
{
	if (staged_parent(staged_parent(node))) {
		add_staged_path(out, staged_parent(node));
		tmt_buffer_add_byte(out, '/');
	}
	tmt_buffer_add_string(out, tmt_staged_entry(node)->name);
}

static int compare_cookies(const void *left, const void *right)
{
	return tmt_order(staged_cookie(*(struct tmt_node *const *)left),
			 staged_cookie(*(struct tmt_node *const *)right));
}

void tmt_edit_list_children(const struct tmt_edit *edit, const struct tmt_node *directory,
			    struct tmt_buffer *out)
{
	TMT_FOR_CHILDREN(child, directory)
		if (!child->staged || !child->staged->moves)
			tmt_buffer_add(out, &child, sizeof(struct tmt_node *));
	for (const struct tmt_staged *staged = edit->staged; staged; staged = staged->next)
		if (staged->moves && staged->entry.parent == &directory->entry)
			tmt_buffer_add(out, &staged->node, sizeof(struct tmt_node *));
	tmt_buffer_sort(out, sizeof(struct tmt_node *), compare_cookies);
}

int tmt_edit_add(struct tmt_edit *edit, const struct tmt_node_kind *kind, struct tmt_node **out,
		 struct tmt_error *err)
{
	TMT_TREE_LOCKED(edit->tree);
	struct tmt_node *node = tmt_node_new(edit->tree, kind);
	if (node && !stage(edit, node))
		tmt_node_unref(TMT_TAKE(node), 1);
	if (!node)
		return tmt_fail_memory(err);
	node->staged->is_new = true;
	tmt_node_touch(node, true);
	node->atime = node->mtime;
	/* Inode numbers only rise, so new tensors come last, in the order of their making. */
	if (kind->is_tensor_node)
		tmt_as_tensor_node(node)->position = TMT_MAX_TENSORS + node->inode;
	*out = node;
	return 0;
}

int tmt_edit_move(struct tmt_edit *edit, struct tmt_node *node, struct tmt_node *directory,
		  struct tmt_span name, struct tmt_span unescaped, uint64_t cookie,
		  struct tmt_error *err)
{
	struct tmt_staged *staged = stage(edit, node);
	if (!staged || !tmt_dirent_set_name(&staged->entry, name, unescaped))
		return tmt_fail_memory(err);
	staged->moves = true;
	staged->entry.parent = &directory->entry;
	TMT_TREE_LOCKED(edit->tree);
	staged->cookie = cookie ?: tmt_node_new_cookie(directory);
	return staged->cookie ? 0 : tmt_fail_memory(err);
}

int tmt_edit_remove(struct tmt_edit *edit, struct tmt_node *node, struct tmt_error *err)
{
	if (!stage(edit, node))
		return tmt_fail_memory(err);
	node->staged->moves = true;
	if (!node->kind->is_tensor_node || tmt_staged_record(node)->role == TMT_UNSAVED)
		return 0;
	struct tmt_record record = *tmt_staged_record(node);
	record.role = TMT_UNSAVED;
	return tmt_edit_set_record(edit, node, record, err);
}

int tmt_edit_set_record(struct tmt_edit *edit, struct tmt_node *node, struct tmt_record record,
			struct tmt_error *err)
{
	struct tmt_tensor tensor = *record.tensor;
	TMT_BUFFER(key);
	TMT_BUFFER(path);
	tensor.position = tmt_as_tensor_node(node)->position;
	if (record.role == TMT_PART) {
		tensor.key = tensor.name = TMT_NO_SPAN;
	} else if (!tensor.key.bytes && staged_parent(node)) {
		tmt_staged_add_key(&key, staged_parent(node),
				   tmt_dirent_component(tmt_staged_entry(node)));
		TMT_BUFFER(prefix);
		add_key_prefix(&prefix, node);
		if (key.failed || prefix.failed)
			return tmt_fail_memory(err);
		tensor.key = tmt_buffer_span(&key);
		tensor.name = tmt_span_after(tensor.key, prefix.len);
		if (tmt_as_tensor_node(node)->is_side_file)
			TMT_TRY(tmt_side_file_check_path(tensor.name, err));
		TMT_TRY(tmt_store_check_name(edit->tree->editor.store, tensor.key, err));
	}
	if (record.role == TMT_TENSOR)
		add_staged_path(&path, node);
	tensor.path = tmt_buffer_span(&path);

	/* `record` may borrow from the staged one, so that is freed last. */
	TMT_CLEANUP(tmt_record_free)
	struct tmt_record copy = {
		.tensor = tmt_tensor_copy(&tensor),
		.wanted = record.wanted ? tmt_type_spec_clone(record.wanted) : NULL,
		.mismatch = record.mismatch ? strdup(record.mismatch) : NULL,
		.role = record.role,
	};
	if (path.failed || !copy.tensor || (record.wanted && !copy.wanted) ||
	    (record.mismatch && !copy.mismatch) || !stage(edit, node))
		return tmt_fail_memory(err);
	TMT_SWAP(node->staged->record, copy);
	node->staged->only_part = 0;
	return 0;
}

struct tmt_node *tmt_edit_only_node(const struct tmt_edit *edit)
{
	return edit->staged && !edit->staged->next ? edit->staged->node : NULL;
}

int tmt_edit_set_one_part(struct tmt_edit *edit, struct tmt_node *directory,
			  const struct tmt_tensor *tensor, size_t index, struct tmt_error *err)
{
	TMT_CLEANUP(tmt_record_free) struct tmt_record record = { tensor, .role = TMT_TENSOR };
	if (!stage(edit, directory))
		return tmt_fail_memory(err);
	TMT_SWAP(directory->staged->record, record);
	directory->staged->only_part = index + 1;
	return 0;
}

static int add_to_transaction(struct tmt_edit *edit, struct tmt_staged *staged,
			      struct tmt_error *err)
{
	const struct tmt_node *node = staged->node;
	struct tmt_record *record = &staged->record;
	if (record->role == TMT_TENSOR && node->kind->directory)
		record->stored = tmt_tensor_ref(record->tensor);
	else if (record->role == TMT_TENSOR)
		TMT_TRY(tmt_mismatch_store(record, tmt_staged_record(staged_parent(node)),
					   tmt_dirent_component(tmt_staged_entry(node)), err));
	struct tmt_change change = { tmt_record_of(node)->stored, record->stored };
	if (!change.before && !change.after)
		return 0;
	struct tmt_transaction *transaction = &edit->transaction;
	bool is_alone =
		tmt_transaction_count(transaction) == 0 && !transaction->attributes.map.bytes;
	transaction->only_part = is_alone ? staged->only_part : 0;
	return tmt_transaction_add(transaction, change, err);
}

/* Gives the node the time of its staged record, if that is a new one. */
static void update_time(struct tmt_node *node, struct tmt_staged *staged)
{
	const struct tmt_tensor *old = tmt_record_of(node)->tensor, *new = staged->record.tensor;
	if (new->time_kind != TMT_TIME_OWN || (old && old->mtime == new->mtime) ||
	    new->mtime == tmt_time_from(node->mtime))
		return;
	node->mtime = tmt_time_to_timespec(new->mtime);
	/* With one reference it is known only to its directory, and not to the kernel. */
	if (!staged->is_new && node->references > 1) {
		node->references++;
		staged->retimed = node;
	}
}

/* Leaves in `staged` what the node had before. */
static void update_node(struct tmt_staged *staged)
{
	struct tmt_node *node = TMT_TAKE(staged->node);
	struct tmt_node *directory = (struct tmt_node *)staged->entry.parent;
	node->staged = NULL;
	tmt_node_touch(node, false);
	if (staged->record.tensor) {
		update_time(node, staged);
		TMT_SWAP(*tmt_record_of(node), staged->record);
		tmt_as_tensor_node(node)->version++;
	}
	if (directory) {
		TMT_SWAP(node->entry.name, staged->entry.name);
		node->entry.unescaped = staged->entry.unescaped;
		tmt_node_attach(directory, node, staged->cookie);
		tmt_node_touch(directory, true);
	} else if (staged->moves) {
		/* Its own .as refers to it, and would keep it alive. */
		struct tmt_node *views = tmt_node_child(node, TMT_SPAN(".as"));
		if (views && views->cookie == 0)
			tmt_node_remove(views);
		tmt_node_unref(node, 1);
	}
}

static void update_nodes(struct tmt_edit *edit, bool changes_model)
{
	struct tmt_tree *tree = edit->tree;
	int64_t time = changes_model ? tmt_store_times(tree->editor.store).changed : 0;
	TMT_TREE_LOCKED(tree);
	/* All leave their places first, since one may take another's. */
	for (struct tmt_staged *staged = edit->staged; staged; staged = staged->next)
		if (staged->moves && !staged->is_new) {
			tmt_node_touch(tmt_node_parent(staged->node), true);
			tmt_node_detach(staged->node);
		}
	for (struct tmt_staged *staged = edit->staged; staged; staged = staged->next)
		update_node(staged);
	tree->mode_is_stale = true;
	if (changes_model) {
		tree->generation++;
		tree->mtime = tmt_time_to_timespec(time);
	}
}

static int store(struct tmt_tree *tree, struct tmt_transaction *transaction, struct tmt_error *err)
{
	struct tmt_live_attributes *attributes = &tree->model.attributes;
	int rc = tmt_live_attributes_prepare(attributes, transaction, err);
	if (rc == 0 && transaction->attributes.is_patch &&
	    !tmt_container_takes_attribute_patches(tree->container)) {
		TMT_BUFFER(all);
		tmt_live_attributes_add(attributes, &all);
		tmt_live_attributes_cancel(attributes);
		TMT_TRY(tmt_buffer_check(&all, err));
		rc = tmt_transaction_set_attributes(transaction, tmt_buffer_span(&all), err);
	}
	if (rc == 0)
		rc = tmt_container_commit(tree->container, transaction, err);
	if (rc < 0)
		tmt_live_attributes_cancel(attributes);
	return rc;
}

int tmt_edit_commit(struct tmt_edit *edit, struct tmt_error *err)
{
	struct tmt_transaction *transaction = &edit->transaction;
	for (struct tmt_staged *staged = edit->staged; staged; staged = staged->next)
		if (staged->record.tensor)
			TMT_TRY(add_to_transaction(edit, staged, err));
	bool changes_model =
		tmt_transaction_count(transaction) > 0 || transaction->attributes.map.bytes;
	if (changes_model) {
		TMT_TRY(store(edit->tree, transaction, err));
		tmt_live_model_apply(&edit->tree->model, transaction);
	}
	update_nodes(edit, changes_model);
	for (struct tmt_staged *staged = edit->staged; staged; staged = staged->next)
		if (staged->retimed) {
			tmt_tree_notify(staged->retimed, "");
			tmt_tree_forget(TMT_TAKE(staged->retimed), 1);
		}
	return 0;
}
