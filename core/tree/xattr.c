/* Extended attributes: user.tensor.* describe a tensor, and user.KEY is the container's own KEY. */
#include "model/location.h"
#include "model/side_file.h"
#include "model/wanted.h"
#include "tree/cast.h"
#include "tree/revise.h"
#include "tree/tensor_file.h"
#include "tree/views/attribute_file.h"
#include "tree/views/views.h"

#include <linux/limits.h>
#include <sys/xattr.h>

#define USER "user."
#define OURS "user.tensor."

/* ext4 keeps all of a file's xattrs in one block, and cp -a fails if they do not fit. */
enum { LIST_BUDGET = 3 * 1024, LIST_COST_EACH = 24 };

/* What a node is, as far as its xattrs go. What it is not is NULL. */
struct subject {
	const struct tmt_model *container;
	const struct tmt_tensor *tensor;
	const struct tmt_part *part; /* a part, or a tensor's only one */
	/* A directory that is no tensor yet shows what it has been given. */
	const struct tmt_type_spec *pending;
	struct tmt_span attributes; /* but not the root's */
	struct tmt_node *node;
	bool is_dirty; /* known only for a location */
};

static struct subject subject_of(struct tmt_node *node)
{
	struct tmt_tree *tree = node->tree;
	struct subject subject = { .node = node };
	if (!node->kind->is_tensor_node || tmt_as_tensor_node(node)->is_side_file)
		return subject;
	const struct tmt_record *record = tmt_record_of(node);
	if (node == tree->root) {
		subject.container = tree->container->model;
	} else if (record->tensor) {
		subject.part = node->kind->file ? record->tensor->parts : NULL;
		subject.attributes = record->tensor->attributes;
		if (!node->kind->file && record->role == TMT_UNSAVED)
			subject.pending = record->wanted;
		else if (record->role != TMT_PART)
			subject.tensor = record->tensor;
	}
	return subject;
}

static struct tmt_span attribute_of(const struct subject *subject, struct tmt_span key)
{
	return subject->container ?
		       tmt_live_attributes_get(&subject->node->tree->model.attributes, key) :
		       tmt_attributes_get(subject->attributes, key);
}

static bool add_if_present(struct tmt_buffer *out, struct tmt_span text)
{
	tmt_buffer_add_span(out, text);
	return text.bytes;
}

static bool get_name(const struct subject *subject, struct tmt_buffer *out)
{
	if (!subject->tensor || subject->tensor->key.bytes)
		return subject->tensor && add_if_present(out, subject->tensor->name);
	/* A new file gets its key when it is first committed. */
	TMT_BUFFER(key);
	if (subject->node->entry.parent)
		tmt_staged_add_key(&key, tmt_node_parent(subject->node),
				   tmt_node_component(subject->node));
	size_t prefix = subject->node->tree->container->model->prefix.len;
	return key.len > prefix &&
	       add_if_present(out, tmt_span_after(tmt_buffer_span(&key), prefix));
}

static bool get_dtype(const struct subject *subject, struct tmt_buffer *out)
{
	return subject->part && add_if_present(out, tmt_part_type_name(subject->part));
}

static bool get_shape(const struct subject *subject, struct tmt_buffer *out)
{
	const struct tmt_type_spec *pending = subject->pending;
	uint64_t count = subject->part ? tmt_part_count(subject->part) : 0;
	struct tmt_tensor shaped = { .shape = &count, .rank = 1 };
	if (subject->tensor)
		shaped = *subject->tensor;
	else if (pending && pending->has_shape && !tmt_type_spec_infers(pending))
		shaped = (struct tmt_tensor){ .shape = pending->shape, .rank = pending->rank };
	else if (!subject->part)
		return false;
	tmt_tensor_add_shape(out, &shaped);
	return true;
}

static bool get_layout(const struct subject *subject, struct tmt_buffer *out)
{
	if (subject->pending)
		return add_if_present(out, subject->pending->layout);
	return subject->tensor && add_if_present(out, subject->tensor->layout);
}

static bool get_numpy(const struct subject *subject, struct tmt_buffer *out)
{
	const struct tmt_part *part = subject->part;
	return part && !part->foreign_type.bytes && part->dtype->numpy &&
	       add_if_present(out, tmt_span_of(part->dtype->numpy));
}

static bool get_encoding(const struct subject *subject, struct tmt_buffer *out)
{
	return subject->part && add_if_present(out, tmt_part_encoding_name(subject->part));
}

static bool get_stored_size(const struct subject *subject, struct tmt_buffer *out)
{
	if (subject->part)
		tmt_buffer_add_u64(out, subject->part->stored_size);
	return subject->part;
}

static bool get_digest(const struct subject *subject, struct tmt_buffer *out)
{
	const struct tmt_part *part = subject->part;
	if (!part)
		return false;
	bool stored_as_served =
		part->encoding == &tmt_encoding_raw && !tmt_changes_words(part->words);
	return (!part->digest_is_of_stored || stored_as_served) &&
	       add_if_present(out, part->digest);
}

/* A file that is being changed no longer has the bytes that are stored. */
static struct tmt_span locate(const struct subject *subject, struct tmt_locator *locator)
{
	return subject->part && !subject->is_dirty ? tmt_locator_find(locator, subject->part) :
						     TMT_NO_SPAN;
}

static bool get_source(const struct subject *subject, struct tmt_buffer *out)
{
	TMT_LOCATOR(locator);
	return add_if_present(out, locate(subject, &locator));
}

static bool get_offset(const struct subject *subject, struct tmt_buffer *out)
{
	TMT_LOCATOR(locator);
	if (!locate(subject, &locator).bytes)
		return false;
	tmt_buffer_add_u64(out, subject->part->offset);
	return true;
}

static bool get_format(const struct subject *subject, struct tmt_buffer *out)
{
	return subject->container && add_if_present(out, tmt_span_of(subject->container->format));
}

static bool get_wanted(const struct subject *subject, struct tmt_buffer *out)
{
	if (!subject->part || !tmt_record_of(subject->node)->mismatch)
		return false;
	tmt_type_spec_add_text(out, tmt_record_of(subject->node)->wanted);
	return true;
}

static void unset_dtype(struct tmt_type_spec *type, const struct tmt_node *node)
{
	type->dtype = tmt_u8;
	type->foreign_type = TMT_NO_SPAN;
}

static void unset_shape(struct tmt_type_spec *type, const struct tmt_node *node)
{
	type->has_shape = false;
}

static void unset_layout(struct tmt_type_spec *type, const struct tmt_node *node)
{
	type->layout = node->kind->file ? TMT_DENSE : TMT_NO_SPAN;
	type->native_layout = TMT_NO_SPAN;
}

static void unset_wanted(struct tmt_type_spec *type, const struct tmt_node *node)
{
	if (node->kind->file && tmt_record_of(node)->mismatch)
		tmt_type_spec_of(tmt_record_of(node)->tensor, type);
}

static const struct property {
	const char *name;
	bool (*get)(const struct subject *subject, struct tmt_buffer *out);
	/* NULL for those that only describe. */
	int (*set)(struct tmt_type_spec *type, struct tmt_span text, struct tmt_error *err);
	void (*unset)(struct tmt_type_spec *type, const struct tmt_node *node);
} properties[] = {
	{ OURS "name", get_name, NULL, NULL },
	{ OURS "dtype", get_dtype, tmt_type_spec_set_dtype, unset_dtype },
	{ OURS "shape", get_shape, tmt_type_spec_set_shape, unset_shape },
	{ OURS "layout", get_layout, tmt_type_spec_set_layout, unset_layout },
	{ OURS "numpy", get_numpy, NULL, NULL },
	{ OURS "encoding", get_encoding, NULL, NULL },
	{ OURS "stored_size", get_stored_size, NULL, NULL },
	{ OURS "digest", get_digest, NULL, NULL },
	{ OURS "format", get_format, NULL, NULL },
	{ OURS "source", get_source, NULL, NULL },
	{ OURS "offset", get_offset, NULL, NULL },
	/* Last, so that a copy gets it after the flat description that it overrides. */
	{ OURS "wanted", get_wanted, tmt_type_spec_set_text, unset_wanted },
};

/* These say where the bytes are stored. That is untrue of a copy, so they are not listed. */
static bool is_location(const struct property *property)
{
	return property->get == get_source || property->get == get_offset;
}

static const struct property *find_property(const char *name)
{
	TMT_FOR_ARRAY(property, properties)
		if (strcmp(name, property->name) == 0)
			return property;
	return NULL;
}

static bool has_prefix(const char *name, const char *prefix)
{
	return tmt_span_starts(tmt_span_of(name), prefix);
}

static struct tmt_span key_of(const char *name)
{
	return tmt_span_of(name + strlen(USER));
}

/* In a mirror, a tensor file's directory has the xattrs of that model's root. */
static int enter(struct tmt_node **node)
{
	const struct tmt_directory_ops *ops = (*node)->kind->directory;
	return ops && ops->enter && !(*node)->kind->is_tensor_node ? ops->enter(node) : 0;
}

int tmt_xattr_get(struct tmt_node *node, const char *name, struct tmt_buffer *out)
{
	/* With ENODATA instead, ls -l would ask for ACLs and labels again for every file. */
	if (!has_prefix(name, USER))
		return -EOPNOTSUPP;
	if (node->kind->get_xattr)
		return node->kind->get_xattr(node, name, out);
	TMT_TRY(enter(&node));
	const struct property *property = find_property(name);
	struct tmt_error ignored;
	TMT_HELD_FILE(held);
	if (property && is_location(property) && tmt_tree_is_writable(node->tree))
		TMT_TRY(tmt_tensor_file_hold(node, &held, &ignored));
	TMT_EDIT_LOCKED(node->tree);
	struct subject subject = subject_of(node);
	subject.is_dirty = held.content && tmt_content_is_dirty(held.content);
	if (has_prefix(name, OURS)) {
		if (!property || !property->get(&subject, out))
			return -ENODATA;
	} else {
		struct tmt_span value = attribute_of(&subject, key_of(name));
		if (!value.bytes)
			return -ENODATA;
		tmt_attribute_show(out, value);
	}
	return out->failed ? -ENOMEM : out->len > XATTR_SIZE_MAX ? -E2BIG : 0;
}

static bool is_listed(const struct tmt_buffer *list, struct tmt_span key)
{
	for (size_t at = 0; at < list->len; at += strlen(list->bytes + at) + 1)
		if (tmt_span_equal(key_of(list->bytes + at), key))
			return true;
	return false;
}

static void list_attributes(struct tmt_span attributes, size_t spent, struct tmt_buffer *out)
{
	TMT_BUFFER(text);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct tmt_span key, value;
	     !out->failed && tmt_attributes_next(&cursor, &key, &value);) {
		size_t name_len = strlen(USER) + key.len;
		/* No value is shown in less than a third of its encoded size. */
		if (key.len == 0 || name_len > XATTR_NAME_MAX || tmt_span_has(key, '\0') ||
		    tmt_span_starts(key, key_of(OURS).bytes) ||
		    spent + name_len + LIST_COST_EACH + value.len / 3 > LIST_BUDGET ||
		    is_listed(out, key))
			continue;
		text.len = 0;
		tmt_attribute_show(&text, value);
		size_t cost = name_len + text.len + LIST_COST_EACH;
		if (spent + cost > LIST_BUDGET)
			continue;
		spent += cost;
		tmt_buffer_add_string(out, USER);
		tmt_buffer_add_span(out, key);
		tmt_buffer_add_byte(out, '\0');
	}
	out->failed |= text.failed;
}

int tmt_xattr_list(struct tmt_node *node, struct tmt_buffer *out)
{
	if (node->kind->get_xattr)
		return node->kind->get_xattr(node, NULL, out);
	TMT_BUFFER(text);
	TMT_TRY(enter(&node));
	TMT_EDIT_LOCKED(node->tree);
	struct subject subject = subject_of(node);
	size_t spent = 0;
	TMT_FOR_ARRAY(property, properties) {
		text.len = 0;
		if (is_location(property) || !property->get(&subject, &text) ||
		    text.len > XATTR_SIZE_MAX)
			continue;
		tmt_buffer_add(out, property->name, strlen(property->name) + 1);
		spent += strlen(property->name) + text.len + LIST_COST_EACH;
	}
	struct tmt_error ignored;
	if (subject.container)
		TMT_TRY(tmt_live_attributes_map(&node->tree->model.attributes, &subject.attributes,
						&ignored));
	list_attributes(subject.attributes, spent, out);
	return out->failed || text.failed ? -ENOMEM : 0;
}

static int stage_property(struct tmt_edit *edit, struct tmt_node *node,
			  const struct property *property, struct tmt_span value,
			  struct tmt_revision revision, struct tmt_error *err)
{
	struct tmt_type_spec type;
	tmt_revise_get_type(node, &type);
	if (value.bytes)
		TMT_TRY(property->set(&type, value, err));
	else
		property->unset(&type, node);
	type.is_requested |= value.bytes != NULL;
	revision.type = &type;
	return tmt_revise(edit, node, &revision, err);
}

static int check_flags(bool exists, struct tmt_span value, int flags)
{
	if (!exists && (!value.bytes || flags & XATTR_REPLACE))
		return -ENODATA;
	return exists && flags & XATTR_CREATE ? -EEXIST : 0;
}

static int stage_attribute(struct tmt_edit *edit, struct tmt_node *node, struct tmt_span key,
			   struct tmt_span text, struct tmt_revision revision,
			   struct tmt_error *err)
{
	TMT_BUFFER(value);
	TMT_BUFFER(updated);
	struct tmt_span attributes = subject_of(node).attributes;
	if (tmt_record_of(node)->role == TMT_PART)
		return tmt_fail(err, EOPNOTSUPP, "a part has no attributes; its directory has");
	if (text.bytes && (tmt_wanted_is_key(key) || tmt_span_is(key, TMT_SIDE_FILE_KEY)))
		return tmt_fail(err, EINVAL, "the name is reserved");
	TMT_TRY(tmt_store_check_name(edit->tree->editor.store, key, err));
	if (text.bytes)
		TMT_TRY(tmt_attribute_parse(&value, text, tmt_attributes_get(attributes, key),
					    err));
	tmt_attributes_with(&updated, attributes, key,
			    text.bytes ? tmt_buffer_span(&value) : TMT_NO_SPAN);
	TMT_TRY(tmt_buffer_check(&updated, err));
	attributes = tmt_buffer_span(&updated);
	revision.attributes = &attributes;
	return tmt_revise(edit, node, &revision, err);
}

static int set_xattr(struct tmt_node *node, const char *name, struct tmt_span value, int flags,
		     struct tmt_revision revision, struct tmt_error *err)
{
	TMT_EDIT(edit, node->tree);
	if (node->kind->directory && !tmt_node_is_attached(node))
		return -ENOENT;
	const struct property *property = find_property(name);
	if (property) {
		TMT_TRY(stage_property(&edit, node, property, value, revision, err));
		TMT_TRY(tmt_edit_commit(&edit, err));
		tmt_as_tensor_node(node)->is_typed = value.bytes;
		return 0;
	}
	struct tmt_span key = key_of(name);
	if (key.len == 0)
		return -EINVAL;
	struct subject subject = subject_of(node);
	TMT_TRY(check_flags(attribute_of(&subject, key).bytes, value, flags));
	if (node == node->tree->root)
		return tmt_attributes_set(&edit, key, value, err);
	TMT_TRY(stage_attribute(&edit, node, key, value, revision, err));
	return tmt_edit_commit(&edit, err);
}

int tmt_xattr_set(struct tmt_node *node, const char *name, struct tmt_span value, int flags,
		  struct tmt_error *err)
{
	if (tmt_is_attribute_file(node))
		return tmt_attribute_file_set_xattr(node, name, value, err);
	if (!has_prefix(name, USER) || !node->kind->is_tensor_node ||
	    tmt_as_tensor_node(node)->is_side_file)
		return -EOPNOTSUPP;
	struct tmt_tree *tree = node->tree;
	TMT_TRY(tmt_tree_check_writable(tree, err));
	if (value.bytes && strcmp(name, OURS "cast") == 0) {
		int rc = tmt_cast_tensor(node, value, err);
		return rc < 0 ? tmt_fail_in(err, rc, "%s", name) : 0;
	}
	const struct property *property = find_property(name);
	if (has_prefix(name, OURS) && !property) {
		if (!value.bytes)
			return -ENODATA;
		return tmt_fail(err, EINVAL,
				"'%s' is not one of " OURS "dtype, shape, layout and cast",
				TMT_SHOW(tmt_span_of(name)));
	}
	/* cp -a and rsync -X copy all of ours, also those that only describe. */
	if (property && (!property->set || node == tree->root))
		return 0;

	/* The attribute is meant for the bytes that have been written, so they go in with it. */
	TMT_HELD_FILE(held);
	TMT_TRY(tmt_tensor_file_hold(node, &held, err));
	if (held.content && tmt_content_has_writes(held.content))
		TMT_TRY(tmt_tensor_file_commit(&held, false, err));
	struct tmt_revision revision = { .type_waits = held.content &&
						       tmt_content_is_dirty(held.content) };
	int rc = set_xattr(node, name, value, flags, revision, err);
	if (rc < 0)
		return err->text[0] ? tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(name))) : rc;
	TMT_TREE_LOCKED(tree);
	tmt_node_touch(node, false);
	return 0;
}
