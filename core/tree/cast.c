#include "tree/cast.h"

#include "model/dense.h"
#include "model/transform/scheme.h"
#include "stream/numeric/numbers.h"
#include "tree/tensor_file.h"

struct cast {
	struct tmt_held_file held;
	struct tmt_writer writer;
	const struct tmt_tensor *before; /* a reference */
};

static void cast_free(struct cast *cast)
{
	tmt_tensor_unref(cast->before);
	tmt_tensor_file_release(&cast->held);
}

static int take_tensor(struct cast *cast, struct tmt_error *err)
{
	struct tmt_node *node = cast->held.node;
	TMT_EDIT_LOCKED(node->tree);
	const struct tmt_record *record = tmt_record_of(node);
	if (record->role != TMT_TENSOR)
		return tmt_fail(err, EINVAL, "only a whole tensor that has been saved can be cast");
	if (record->mismatch)
		return tmt_fail(err, EINVAL, "its bytes do not fit its type; see .meta/errors");
	if (tmt_as_tensor_node(node)->is_being_saved)
		return tmt_fail(err, EBUSY, "it is being saved through .as/npy");
	if (record->tensor->scheme && record->tensor->scheme_role == TMT_SCHEME_CODES)
		return tmt_fail(err, EINVAL,
				"it holds the codes of a quantized layer, not its values");
	cast->before = tmt_tensor_copy(record->tensor);
	return cast->before ? 0 : tmt_fail_memory(err);
}

static int write_values(void *context, const void *bytes, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	struct cast *cast = context;
	return tmt_content_write(cast->held.content, &cast->writer, (struct tmt_span){ bytes, len },
				 offset, err);
}

/* The values are read from the committed bytes, which the draft does not touch. */
static int rewrite(struct cast *cast, struct tmt_stream *values, const struct tmt_type_spec *type,
		   struct tmt_error *err)
{
	struct tmt_content *content = cast->held.content;
	tmt_content_add_writer(content, &cast->writer);
	tmt_content_set_row_size(content, 0);
	int rc = tmt_content_resize(content, &cast->writer, 0, err);
	if (rc == 0) {
		tmt_content_expect(content, values->size);
		rc = tmt_stream_scan(values, values->size, write_values, cast, err);
	}
	if (rc == 0)
		rc = tmt_tensor_file_commit_as(&cast->held, type, true, err);
	else
		tmt_content_discard(content, rc);
	tmt_content_remove_writer(content, &cast->writer);
	return rc;
}

static void touch(struct tmt_node *node)
{
	TMT_TREE_LOCKED(node->tree);
	tmt_node_touch(node, true);
}

static int cast_file(struct tmt_node *node, const struct tmt_dtype *dtype, struct tmt_error *err)
{
	TMT_CLEANUP(cast_free) struct cast cast = { 0 };
	TMT_TRY(tmt_tensor_file_hold(node, &cast.held, err));
	if (!cast.held.content)
		return tmt_fail(err, EINVAL, "only a tensor that is a file can be cast");
	TMT_TRY(tmt_tensor_file_commit(&cast.held, false, err));
	TMT_TRY(take_tensor(&cast, err));
	if (tmt_dense_check(cast.before, err) < 0)
		return -EINVAL;
	if (cast.before->parts->dtype == dtype && tmt_span_equal(cast.before->layout, TMT_DENSE))
		return 0;

	struct tmt_type_spec type;
	tmt_type_spec_of(cast.before, &type);
	type.dtype = dtype;
	type.layout = TMT_DENSE;
	type.native_layout = TMT_NO_SPAN;
	TMT_AUTOSTREAM struct tmt_stream *values = NULL;
	TMT_TRY(tmt_dense_open(node->tree->container->runtime, cast.before, dtype, &values, err));
	struct timespec before = node->mtime;
	touch(node);
	int rc = rewrite(&cast, values, &type, err);
	if (rc < 0) {
		TMT_TREE_LOCKED(node->tree);
		node->mtime = before;
	}
	return rc;
}

int tmt_cast_tensor(struct tmt_node *node, struct tmt_span type, struct tmt_error *err)
{
	struct tmt_type_spec wanted = { 0 };
	if (tmt_type_spec_set_dtype(&wanted, type, err) < 0 || wanted.foreign_type.bytes ||
	    !tmt_number_is_plain_float(tmt_number_type_named(wanted.dtype->name)))
		return tmt_fail(err, EINVAL, "'%s' is not f64, f32, f16 or bf16", TMT_SHOW(type));
	int rc = cast_file(node, wanted.dtype, err);
	/* The kernel does not expect an xattr to change a file's size and pages. */
	tmt_tree_notify(node, NULL);
	return rc;
}
