#include "tree/revise.h"

#include "model/layout.h"
#include "tree/type_mismatch.h"

struct tmt_staged {
	struct tmt_node *node;
	struct tmt_record record;
	struct tmt_staged *next;
};

/* The record as the plan has it so far. */
static const struct tmt_record *planned(const struct tmt_node *node)
{
	return node->staged ? &node->staged->record : &node->record;
}

void tmt_plan_typing(const struct tmt_node *node, struct tmt_type_spec *out)
{
	const struct tmt_record *record = planned(node);
	if (record->wanted)
		*out = *record->wanted;
	else
		tmt_type_spec_of(record->tensor ? record->tensor : &(struct tmt_tensor){ 0 }, out);
}

/* Stages a copy of `record`. A tensor without a key gets the one that its path gives. */
static int stage(struct tmt_tree *tree, struct tmt_node *node, struct tmt_record record,
		 struct tmt_error *err)
{
	struct tmt_tensor tensor = *record.tensor;
	TMT_BUFFER(key);
	if (record.role == TMT_PART) {
		tensor.key = tensor.name = TMT_NO_SPAN;
	} else if (!tensor.key.bytes && node->parent) {
		tmt_node_add_key(&key, tree, node->parent, tmt_node_component(node));
		TMT_TRY(tmt_buffer_check(&key, err));
		tensor.key = tmt_buffer_span(&key);
		tensor.name = tmt_span_after(tensor.key, tree->container->model->prefix.len);
		TMT_TRY(tmt_store_check_name(tree->editor.store, tensor.key, err));
	}

	struct tmt_record copy = {
		.tensor = tmt_tensor_copy(&tensor),
		.is_owned = true,
		.role = record.role,
		.wanted = record.wanted ? tmt_type_spec_clone(record.wanted) : NULL,
		.mismatch = record.mismatch ? strdup(record.mismatch) : NULL,
	};
	struct tmt_staged *staged = node->staged ? node->staged : calloc(1, sizeof(*staged));
	if (staged && !node->staged) {
		*staged = (struct tmt_staged){ .node = node, .next = tree->staged };
		tree->staged = node->staged = staged;
	}
	if (!staged || !copy.tensor || (record.wanted && !copy.wanted) ||
	    (record.mismatch && !copy.mismatch)) {
		tmt_record_free(&copy);
		return tmt_fail_memory(err);
	}
	tmt_record_free(&staged->record);
	staged->record = copy;
	return 0;
}

static int stage_role(struct tmt_tree *tree, struct tmt_node *node, enum tmt_role role,
		      struct tmt_error *err)
{
	struct tmt_record record = *planned(node);
	if (record.role == role)
		return 0;
	record.role = role;
	return stage(tree, node, record, err);
}

static int commit(struct tmt_tree *tree, struct tmt_error *err)
{
	TMT_BUFFER(changes);
	TMT_ARENA(arena);
	for (const struct tmt_staged *staged = tree->staged; staged; staged = staged->next) {
		const struct tmt_record *before = &staged->node->record, *after = &staged->record;
		struct tmt_change change = {
			before->role == TMT_TENSOR ? before->tensor : NULL,
			after->role == TMT_TENSOR ? after->tensor : NULL,
		};
		if (change.after && staged->node->file)
			TMT_TRY(tmt_mismatch_store(&change.after, after,
						   planned(staged->node->parent),
						   tmt_node_component(staged->node), &arena, err));
		if (change.before || change.after)
			tmt_buffer_add(&changes, &change, sizeof(change));
	}
	TMT_TRY(tmt_buffer_check(&changes, err));
	if (changes.len == 0)
		return 0;
	return tmt_store_apply(tree->editor.store, TMT_ITEMS(&changes, struct tmt_change),
			       TMT_ITEM_COUNT(&changes, struct tmt_change), NULL, err);
}

/* Leaves the node's old record in `record`. */
static void adopt_record(struct tmt_tree *tree, struct tmt_node *node, struct tmt_record *record)
{
	tree->tensor_count += record->role == TMT_TENSOR;
	tree->tensor_count -= node->record.role == TMT_TENSOR;
	TMT_SWAP(node->record, *record);
	node->version++;
	tmt_node_touch(node, false);
}

int tmt_plan_finish(struct tmt_tree *tree, int rc, struct tmt_error *err)
{
	if (rc == 0)
		rc = commit(tree, err);
	while (tree->staged) {
		struct tmt_staged *staged = tree->staged;
		tree->staged = staged->next;
		staged->node->staged = NULL;
		if (rc == 0)
			adopt_record(tree, staged->node, &staged->record);
		tmt_record_free(&staged->record);
		free(staged);
	}
	if (rc == 0)
		tmt_tree_note_change(tree);
	return rc;
}

static const struct tmt_tensor *as_stored(const struct tmt_node *node)
{
	return node->record.role == TMT_UNSAVED ? NULL : node->record.tensor;
}

static bool can_be_part(const struct tmt_node *child, const struct tmt_type_spec *type)
{
	return child->file && planned(child)->role != TMT_UNSAVED && type->layout.bytes &&
	       tmt_layout_allows_part(type->layout, tmt_node_component(child));
}

static int gather_parts(const struct tmt_node *directory, const struct tmt_type_spec *type,
			struct tmt_buffer *parts, struct tmt_error *err)
{
	if (!type->layout.bytes)
		return tmt_malformed(err, "it has no layout, so it is a plain directory");
	TMT_FOR_CHILDREN(child, directory) {
		if (!can_be_part(child, type))
			continue;
		const struct tmt_tensor *file = planned(child)->tensor;
		if (tmt_cbor_count(file->attributes) > 0)
			return tmt_malformed(err, "'%s' has attributes, which a part cannot have",
					     child->name);
		if (planned(child)->mismatch)
			return tmt_malformed(err, "'%s' does not fit its own dtype and shape",
					     TMT_SHOW(tmt_span_of(child->name)));
		struct tmt_part part = file->parts[0];
		part.name = tmt_node_component(child);
		tmt_buffer_add(parts, &part, sizeof(part));
	}
	if (parts->len == sizeof(struct tmt_part) &&
	    tmt_span_equal(TMT_ITEMS(parts, struct tmt_part)->name, TMT_DATA))
		return tmt_malformed(err, "a tensor whose only part is 'data' has to be a file");
	return tmt_buffer_check(parts, err);
}

/* With `all_files`, also those whose role stays, since they store what is wanted for the directory.
 */
static int stage_children(struct tmt_tree *tree, struct tmt_node *directory, bool all_files,
			  struct tmt_error *err)
{
	struct tmt_type_spec type;
	tmt_plan_typing(directory, &type);
	TMT_FOR_CHILDREN(child, directory) {
		if (planned(directory)->role == TMT_TENSOR && can_be_part(child, &type))
			TMT_TRY(stage_role(tree, child, TMT_PART, err));
		else if (planned(child)->role == TMT_PART)
			TMT_TRY(stage_role(tree, child, TMT_TENSOR, err));
		else if (all_files && child->file && planned(child)->role == TMT_TENSOR)
			TMT_TRY(stage(tree, child, *planned(child), err));
	}
	return 0;
}

static int revise_directory(struct tmt_tree *tree, struct tmt_node *directory,
			    const struct tmt_revision *revision, struct tmt_error *err)
{
	struct tmt_record record = *planned(directory);
	struct tmt_type_spec type;
	TMT_ASSEMBLY(assembly);
	TMT_BUFFER(parts);
	tmt_plan_typing(directory, &type);
	if (revision->type)
		type = *revision->type;
	if (record.tensor)
		assembly.tensor = *record.tensor;
	if (revision->attributes)
		assembly.tensor.attributes = *revision->attributes;

	struct tmt_error why;
	int rc = gather_parts(directory, &type, &parts, &why);
	assembly.tensor.parts = TMT_ITEMS(&parts, struct tmt_part);
	assembly.tensor.part_count = TMT_ITEM_COUNT(&parts, struct tmt_part);
	if (rc == 0)
		rc = tmt_type_spec_fit(&type, as_stored(directory), &assembly, &why);
	if (rc == -ENOMEM)
		return tmt_fail_memory(err);
	bool fits = rc == 0;
	if (!fits)
		assembly.tensor.part_count = 0;

	bool was_tensor = record.role == TMT_TENSOR;
	bool was_pending = tmt_mismatch_is_pending(&record);
	bool has_anything = type.layout.bytes || type.has_shape ||
			    tmt_cbor_count(assembly.tensor.attributes) > 0;
	record.tensor = &assembly.tensor;
	record.role = fits ? TMT_TENSOR : TMT_UNSAVED;
	record.wanted = fits ? NULL : &type;
	record.mismatch = !fits && has_anything ? why.text : NULL;
	/* First, because its parts borrow from the children's records. */
	TMT_TRY(stage(tree, directory, record, err));
	bool all_files = was_pending || tmt_mismatch_is_pending(&record);
	return fits || was_tensor || all_files ? stage_children(tree, directory, all_files, err) :
						 0;
}

int tmt_plan_regroup(struct tmt_tree *tree, struct tmt_node *directory, struct tmt_error *err)
{
	if (!directory || !planned(directory)->tensor)
		return 0;
	return revise_directory(tree, directory, &(struct tmt_revision){ 0 }, err);
}

/* New bytes take the place of the old, and keep what the container says of the part besides. */
static struct tmt_part with_bytes(struct tmt_part part, const struct tmt_part *bytes)
{
	struct tmt_part updated = *bytes;
	updated.name = part.name;
	updated.dtype = part.dtype;
	updated.foreign_type = part.foreign_type;
	updated.native = part.native;
	return updated;
}

static int revise_file(struct tmt_tree *tree, struct tmt_node *node,
		       const struct tmt_revision *revision, struct tmt_error *err)
{
	struct tmt_record record = *planned(node);
	struct tmt_part part = record.tensor->parts[0];
	struct tmt_type_spec type;
	TMT_ASSEMBLY(assembly);
	tmt_plan_typing(node, &type);
	if (revision->type)
		type = *revision->type;
	bool is_resized = revision->bytes && revision->bytes->size != part.size;
	if (revision->bytes) {
		part = with_bytes(part, revision->bytes);
		if (record.role == TMT_UNSAVED && node->parent)
			record.role = TMT_TENSOR;
	}
	assembly.tensor = *record.tensor;
	assembly.tensor.parts = &part;
	if (revision->attributes)
		assembly.tensor.attributes = *revision->attributes;
	record.tensor = &assembly.tensor;
	record.wanted = &type;
	if (revision->type_waits)
		return stage(tree, node, record, err);

	if (is_resized && !type.is_requested)
		tmt_type_spec_fit_rows(&type, &assembly.tensor);
	struct tmt_error why;
	int rc = tmt_type_spec_fit_file(&type, revision->replaces ?: as_stored(node), &assembly,
					&why);
	if (rc == -ENOMEM)
		return tmt_fail_memory(err);
	bool fits = rc == 0;
	if (!fits && revision->only_if_it_fits)
		return 0;
	record.mismatch = fits ? NULL : why.text;
	/* Codes that get another type are no longer those of their quantized layer. */
	if (part.dtype != planned(node)->tensor->parts[0].dtype)
		assembly.tensor.scheme = NULL;
	/* Any dtype fits no bytes, and they are probably still to come. */
	bool is_settled = fits && (part.size > 0 || !type.is_requested);
	type.is_requested &= !is_settled;
	if (is_settled && !tmt_type_spec_infers(&type))
		record.wanted = NULL;
	return stage(tree, node, record, err);
}

int tmt_plan_revise(struct tmt_tree *tree, struct tmt_node *node,
		    const struct tmt_revision *revision, struct tmt_error *err)
{
	if (!node->file)
		return revise_directory(tree, node, revision, err);
	TMT_TRY(revise_file(tree, node, revision, err));
	return tmt_plan_regroup(tree, node->parent, err);
}

static int rekey(struct tmt_tree *tree, struct tmt_node *node, size_t depth, struct tmt_error *err)
{
	struct tmt_record record = *planned(node);
	if (depth > TMT_MAX_DEPTH && record.role != TMT_PART)
		return tmt_fail(err, ENAMETOOLONG, "directories would nest too deeply");
	if (record.tensor && record.role != TMT_PART) {
		struct tmt_tensor tensor = *record.tensor;
		tensor.key = tensor.name = TMT_NO_SPAN;
		record.tensor = &tensor;
		TMT_TRY(stage(tree, node, record, err));
	}
	if (!node->file)
		TMT_FOR_CHILDREN(child, node)
			TMT_TRY(rekey(tree, child, depth + 1, err));
	return 0;
}

int tmt_plan_move(struct tmt_tree *tree, struct tmt_node *node, struct tmt_error *err)
{
	/* A part becomes a tensor, until its new directory takes it in. */
	if (planned(node)->role == TMT_PART)
		return stage_role(tree, node, TMT_TENSOR, err);
	return rekey(tree, node, tmt_node_depth(node), err);
}

int tmt_plan_copy(struct tmt_tree *tree, struct tmt_node *node, const struct tmt_node *original,
		  struct tmt_error *err)
{
	struct tmt_record record = original->record;
	record.tensor = node->record.tensor;
	record.role = TMT_TENSOR;
	TMT_TRY(stage(tree, node, record, err));
	return tmt_plan_regroup(tree, node->parent, err);
}

int tmt_plan_drop(struct tmt_tree *tree, struct tmt_node *node, struct tmt_error *err)
{
	return stage_role(tree, node, TMT_UNSAVED, err);
}
