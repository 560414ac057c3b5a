#include "tree/revise.h"

#include "model/layout.h"
#include "model/times.h"
#include "tree/revise_part.h"
#include "tree/type_mismatch.h"

void tmt_revise_get_type(const struct tmt_node *node, struct tmt_type_spec *out)
{
	const struct tmt_record *record = tmt_staged_record(node);
	if (record->wanted)
		*out = *record->wanted;
	else
		tmt_type_spec_of(record->tensor ?: &(struct tmt_tensor){ 0 }, out);
}

static int set_role(struct tmt_edit *edit, struct tmt_node *node, enum tmt_role role,
		    struct tmt_error *err)
{
	struct tmt_record record = *tmt_staged_record(node);
	record.role = role;
	return tmt_edit_set_record(edit, node, record, err);
}

/* The node's tensor before the edit, if the container has it. */
static const struct tmt_tensor *committed_tensor(const struct tmt_node *node)
{
	return tmt_record_of(node)->role == TMT_UNSAVED ? NULL : tmt_record_of(node)->tensor;
}

static bool can_be_part(const struct tmt_node *child, const struct tmt_type_spec *type)
{
	return child->kind->file && tmt_staged_record(child)->role != TMT_UNSAVED &&
	       type->layout.bytes &&
	       tmt_layout_allows_part(type->layout, tmt_dirent_component(tmt_staged_entry(child)));
}

static int gather_parts(const struct tmt_buffer *children, const struct tmt_type_spec *type,
			struct tmt_buffer *parts, struct tmt_error *err)
{
	if (!type->layout.bytes)
		return tmt_malformed(err, "it has no layout, so it is a plain directory");
	TMT_FOR_ITEMS(struct tmt_node *, child, children) {
		const struct tmt_dirent *entry = tmt_staged_entry(*child);
		const struct tmt_record *record = tmt_staged_record(*child);
		if (!can_be_part(*child, type))
			continue;
		if (tmt_cbor_count(record->tensor->attributes) > 0)
			return tmt_malformed(err, "'%s' has attributes, which a part cannot have",
					     entry->name);
		if (record->mismatch)
			return tmt_malformed(err, "'%s' does not fit its own dtype and shape",
					     TMT_SHOW(tmt_span_of(entry->name)));
		struct tmt_part part = record->tensor->parts[0];
		part.name = tmt_dirent_component(entry);
		tmt_buffer_add(parts, &part, sizeof(part));
	}
	if (parts->len == sizeof(struct tmt_part) &&
	    tmt_span_equal(TMT_ITEMS(parts, struct tmt_part)->name, TMT_DATA))
		return tmt_malformed(err, "a tensor whose only part is 'data' has to be a file");
	return tmt_buffer_check(parts, err);
}

/* `parts_of` is the directory's type if it is one tensor, else NULL. With `all_files`, files whose
 * role stays are staged too, since they store what is wanted for the directory. */
static int revise_children(struct tmt_edit *edit, const struct tmt_buffer *children,
			   const struct tmt_type_spec *parts_of, bool all_files,
			   struct tmt_error *err)
{
	TMT_FOR_ITEMS(struct tmt_node *, child, children) {
		enum tmt_role role = tmt_staged_record(*child)->role;
		if ((*child)->kind->directory || role == TMT_UNSAVED)
			continue;
		enum tmt_role wanted =
			parts_of && can_be_part(*child, parts_of) ? TMT_PART : TMT_TENSOR;
		if (wanted != role || (all_files && role == TMT_TENSOR))
			TMT_TRY(set_role(edit, *child, wanted, err));
	}
	return 0;
}

static int revise_directory(struct tmt_edit *edit, struct tmt_node *directory,
			    const struct tmt_revision *revision, struct tmt_error *err)
{
	struct tmt_record record = *tmt_staged_record(directory);
	struct tmt_type_spec type;
	TMT_TENSOR_BUILDER(builder);
	TMT_BUFFER(children);
	TMT_BUFFER(parts);
	tmt_revise_get_type(directory, &type);
	if (revision->type)
		type = *revision->type;
	if (record.tensor)
		builder.tensor = *record.tensor;
	if (revision->attributes)
		builder.tensor.attributes = *revision->attributes;
	bool was_tensor = record.role == TMT_TENSOR, was_pending = tmt_mismatch_is_pending(&record);
	/* A plain directory with attributes may be large, and is revised for each new file. */
	if (type.layout.bytes || type.has_shape || was_tensor || was_pending)
		tmt_edit_list_children(edit, directory, &children);

	struct tmt_error why;
	int rc = gather_parts(&children, &type, &parts, &why);
	builder.tensor.parts = TMT_ITEMS(&parts, struct tmt_part);
	builder.tensor.part_count = TMT_ITEM_COUNT(&parts, struct tmt_part);
	if (rc == 0)
		rc = tmt_type_spec_fit(&type, committed_tensor(directory), &builder, &why);
	if (rc == -ENOMEM || children.failed)
		return tmt_fail_memory(err);
	bool fits = rc == 0;
	if (!fits)
		builder.tensor.part_count = 0;
	else if (!was_tensor || tmt_tensor_hash(&builder.tensor) != tmt_tensor_hash(record.tensor))
		tmt_tensor_set_time(&builder.tensor, tmt_time_now());

	bool has_anything = type.layout.bytes || type.has_shape ||
			    tmt_cbor_count(builder.tensor.attributes) > 0;
	record.tensor = &builder.tensor;
	record.role = fits ? TMT_TENSOR : TMT_UNSAVED;
	record.wanted = fits ? NULL : &type;
	record.mismatch = !fits && has_anything ? why.text : NULL;
	bool all_files = was_pending || tmt_mismatch_is_pending(&record);
	/* First, because its parts borrow from the children's records. */
	TMT_TRY(tmt_edit_set_record(edit, directory, record, err));
	tmt_revise_get_type(directory, &type);
	return revise_children(edit, &children, fits ? &type : NULL, all_files, err);
}

int tmt_revise_directory(struct tmt_edit *edit, struct tmt_node *directory, struct tmt_error *err)
{
	if (!directory || !tmt_staged_record(directory)->tensor)
		return 0;
	int is_done = tmt_revise_one_part(edit, directory, err);
	TMT_TRY(is_done);
	return is_done ? 0 : revise_directory(edit, directory, &(struct tmt_revision){ 0 }, err);
}

static int64_t time_of_last_write(const struct tmt_node *node)
{
	TMT_TREE_LOCKED(node->tree);
	return tmt_time_from(node->mtime);
}

static int revise_file(struct tmt_edit *edit, struct tmt_node *node,
		       const struct tmt_revision *revision, struct tmt_error *err)
{
	struct tmt_record record = *tmt_staged_record(node);
	struct tmt_part part = record.tensor->parts[0];
	const struct tmt_dtype *old_dtype = part.dtype;
	struct tmt_type_spec type;
	TMT_TENSOR_BUILDER(builder);
	tmt_revise_get_type(node, &type);
	if (revision->type)
		type = *revision->type;
	bool is_resized = revision->bytes && revision->bytes->size != part.size;
	if (revision->bytes) {
		/* New bytes keep what the container says of the part besides. */
		const struct tmt_part *old = record.tensor->parts;
		part = *revision->bytes;
		part.name = old->name;
		part.dtype = old->dtype;
		part.foreign_type = old->foreign_type;
		part.native = old->native;
		if (record.role == TMT_UNSAVED && tmt_staged_entry(node)->parent)
			record.role = TMT_TENSOR;
	}
	builder.tensor = *record.tensor;
	builder.tensor.parts = &part;
	if (revision->bytes)
		tmt_tensor_set_time(&builder.tensor, time_of_last_write(node));
	uint64_t old_hash = tmt_tensor_hash(record.tensor);
	if (revision->attributes)
		builder.tensor.attributes = *revision->attributes;
	record.tensor = &builder.tensor;
	record.wanted = &type;
	if (revision->type_waits)
		return tmt_edit_set_record(edit, node, record, err);

	if (is_resized && !type.is_requested)
		tmt_type_spec_fit_rows(&type, &builder.tensor);
	struct tmt_error why;
	int rc = tmt_type_spec_fit_file(&type, revision->replaces ?: committed_tensor(node),
					&builder, &why);
	if (rc == -ENOMEM)
		return tmt_fail_memory(err);
	bool fits = rc == 0;
	if (!fits && revision->only_if_it_fits)
		return 0;
	record.mismatch = fits ? NULL : why.text;
	/* Codes that get another type are no longer those of their quantized layer. */
	if (part.dtype != old_dtype)
		builder.tensor.scheme = NULL;
	/* rsync sets the time of its temporary file before it renames that. */
	if (!revision->bytes && !revision->replaces && !tmt_as_tensor_node(node)->has_pinned_time &&
	    tmt_tensor_hash(&builder.tensor) != old_hash)
		tmt_tensor_set_time(&builder.tensor, tmt_time_now());
	/* Any dtype fits an empty file, whose bytes are probably still to come. */
	bool is_settled = fits && (part.size > 0 || !type.is_requested);
	type.is_requested &= !is_settled;
	if (is_settled)
		record.wanted = NULL;
	return tmt_edit_set_record(edit, node, record, err);
}

int tmt_revise(struct tmt_edit *edit, struct tmt_node *node, const struct tmt_revision *revision,
	       struct tmt_error *err)
{
	if (node->kind->directory)
		return revise_directory(edit, node, revision, err);
	TMT_TRY(revise_file(edit, node, revision, err));
	return tmt_revise_directory(edit, (struct tmt_node *)tmt_staged_entry(node)->parent, err);
}

void tmt_revise_moved(struct tmt_tensor *tensor)
{
	tensor->key = tensor->name = TMT_NO_SPAN;
	if (tensor->time_kind == TMT_TIME_INHERITED)
		tmt_tensor_set_time(tensor, tmt_time_now());
}

static int stage_moved(struct tmt_edit *edit, struct tmt_node *node, enum tmt_role role,
		       struct tmt_error *err)
{
	struct tmt_record record = *tmt_staged_record(node);
	if (!record.tensor)
		return 0;
	struct tmt_tensor tensor = *record.tensor;
	tmt_revise_moved(&tensor);
	record.tensor = &tensor;
	record.role = role;
	return tmt_edit_set_record(edit, node, record, err);
}

static int rename_below(struct tmt_edit *edit, struct tmt_node *node, size_t depth,
			struct tmt_error *err)
{
	enum tmt_role role = tmt_staged_record(node)->role;
	if (role != TMT_PART && depth > TMT_MAX_DEPTH)
		return tmt_fail(err, ENAMETOOLONG, "directories would nest too deeply");
	TMT_TRY(stage_moved(edit, node, role, err));
	TMT_FOR_CHILDREN(child, node)
		TMT_TRY(rename_below(edit, child, depth + 1, err));
	return 0;
}

int tmt_revise_names(struct tmt_edit *edit, struct tmt_node *node, struct tmt_error *err)
{
	/* A part becomes a tensor, until its new directory takes it in. */
	if (tmt_staged_record(node)->role == TMT_PART)
		return stage_moved(edit, node, TMT_TENSOR, err);
	const struct tmt_node *directory = (struct tmt_node *)tmt_staged_entry(node)->parent;
	return rename_below(edit, node, tmt_node_depth(directory) + 1, err);
}
