#include "tree/type_mismatch.h"

#include "model/wanted.h"

static int remember(struct tmt_record *record, const struct tmt_wanted *wanted,
		    struct tmt_error *err)
{
	record->wanted = tmt_type_spec_clone(&wanted->type);
	record->mismatch = strdup(TMT_SHOW(wanted->why));
	return record->wanted && record->mismatch ? 0 : tmt_fail_memory(err);
}

static int own(struct tmt_record *record, const struct tmt_tensor *tensor, struct tmt_error *err)
{
	record->tensor = tmt_tensor_copy(tensor);
	return record->tensor ? 0 : tmt_fail_memory(err);
}

int tmt_mismatch_load(struct tmt_node *node, struct tmt_error *err)
{
	const struct tmt_span stored = tmt_record_of(node)->tensor->attributes;
	struct tmt_tensor tensor = *tmt_record_of(node)->tensor;
	struct tmt_record *directory = tmt_record_of(tmt_node_parent(node));
	struct tmt_wanted wanted;
	TMT_BUFFER(rest);
	if (tmt_wanted_get(stored, TMT_WANTED_KEY, &wanted) && wanted.type.layout.bytes) {
		TMT_TRY(remember(tmt_record_of(node), &wanted, err));
		TMT_TRY(tmt_wanted_set(&tensor.attributes, &rest, TMT_WANTED_KEY, NULL, err));
	}
	/* Under other options than it was written with, the file may be in another directory. */
	if (tmt_wanted_get(stored, TMT_WANTED_DIRECTORY_KEY, &wanted) &&
	    tmt_node_parent(node) != node->tree->root && directory->role == TMT_UNSAVED &&
	    tmt_span_equal(wanted.part, tmt_node_component(node))) {
		if (!directory->tensor) {
			TMT_TRY(own(directory,
				    &(struct tmt_tensor){ .attributes = wanted.attributes }, err));
			TMT_TRY(remember(directory, &wanted, err));
		}
		TMT_TRY(tmt_wanted_set(&tensor.attributes, &rest, TMT_WANTED_DIRECTORY_KEY, NULL,
				       err));
	}
	if (tmt_cbor_count(tensor.attributes) == 0)
		tensor.attributes = TMT_NO_SPAN;
	return rest.len > 0 ? own(tmt_record_of(node), &tensor, err) : 0;
}

int tmt_mismatch_store(struct tmt_record *record, const struct tmt_record *directory,
		       struct tmt_span name, struct tmt_error *err)
{
	struct tmt_tensor stored = *record->tensor;
	TMT_BUFFER(storage);
	if (tmt_mismatch_is_pending(record))
		TMT_TRY(tmt_wanted_set(&stored.attributes, &storage, TMT_WANTED_KEY,
				       &(struct tmt_wanted){ .type = *record->wanted,
							     .why = tmt_span_of(record->mismatch) },
				       err));
	if (tmt_mismatch_is_pending(directory))
		TMT_TRY(tmt_wanted_set(&stored.attributes, &storage, TMT_WANTED_DIRECTORY_KEY,
				       &(struct tmt_wanted){
					       .type = *directory->wanted,
					       .why = tmt_span_of(directory->mismatch),
					       .attributes = directory->tensor->attributes,
					       .part = name,
				       },
				       err));
	record->stored =
		storage.len > 0 ? tmt_tensor_copy(&stored) : tmt_tensor_ref(record->tensor);
	return record->stored ? 0 : tmt_fail_memory(err);
}

static void add_remedy(struct tmt_buffer *out, const struct tmt_node *node)
{
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s/", node->tree->mountpoint ?: ".");
	tmt_dirent_add_path(&path, &node->entry);
	tmt_buffer_printf(out, "; to %s, run on a writable mount: ",
			  node->kind->file ? "make it fit" : "keep them separate");
	tmt_wanted_add_remedy(out, tmt_record_of(node)->wanted,
			      node->kind->file ? tmt_record_of(node)->tensor : NULL,
			      tmt_buffer_span(&path));
	out->failed |= path.failed;
}

static const char *consequence(const struct tmt_node *node)
{
	if (node->kind->file)
		return "stored as a flat array, since its dtype, shape and layout do not fit its "
		       "bytes";
	return tmt_mismatch_is_pending(tmt_record_of(node)) ?
		       "its files are stored as separate tensors, since they do not make one" :
		       "its attributes are not stored";
}

void tmt_mismatch_add_lines(struct tmt_buffer *out, const struct tmt_tree *tree)
{
	TMT_FOR_SUBTREE(node, tree->root) {
		if (!tmt_record_of(node)->mismatch)
			continue;
		TMT_BUFFER(path);
		tmt_dirent_add_path(&path, &node->entry);
		tmt_buffer_printf(out, "%s: %s: %s: %s",
				  TMT_SHOW(tmt_span_of(tree->container->source->name)),
				  TMT_SHOW(tmt_buffer_span(&path)), consequence(node),
				  tmt_record_of(node)->mismatch);
		if (tmt_mismatch_is_pending(tmt_record_of(node)))
			add_remedy(out, node);
		tmt_buffer_add_byte(out, '\n');
	}
}
