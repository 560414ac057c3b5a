#include "format/zt/plan.h"

#include "format/export.h"
#include "model/canonical.h"
#include "model/layout.h"
#include "model/verify.h"

/* How deep an attribute's value may nest in zTensor 2, given where it lies in the manifest. */
enum { FILE_VALUE_DEPTH = 30, TENSOR_VALUE_DEPTH = 28 };

/* The model, and the version that it is being adapted to. */
struct target {
	struct tmt_runtime *runtime;
	struct tmt_model *model;
	const struct tmt_zt_version *version;
	bool is_version_2;
};

static int check_name(const struct target *target, struct tmt_span name, struct tmt_error *err)
{
	if (!tmt_utf8_valid(name))
		return tmt_fail(err, ENOTSUP, "zTensor cannot hold a name that is not UTF-8");
	if (target->is_version_2 &&
	    (name.len == 0 || name.len > target->version->max_name || tmt_span_has(name, '\0')))
		return tmt_fail(err, ENOTSUP,
				"zTensor 2 holds names of 1 to %zu bytes without NUL; -o zt=1.2 "
				"holds any",
				target->version->max_name);
	return 0;
}

static int check_attribute(const struct target *target, struct tmt_span key, struct tmt_span value,
			   unsigned depth, struct tmt_error *err)
{
	TMT_TRY(check_name(target, key, err));
	if (target->is_version_2 &&
	    tmt_cbor_check(value, (struct tmt_cbor_rules){ true, depth }, err) < 0)
		return tmt_fail_in(err, -ENOTSUP, "zTensor 2 cannot hold its value");
	return 0;
}

static int adapt_attributes(const struct target *target, struct tmt_span *attributes,
			    unsigned depth, struct tmt_error *err)
{
	if (!attributes->bytes)
		return 0;
	TMT_BUFFER(canonical);
	tmt_canonical_add(&canonical, *attributes);
	TMT_TRY(tmt_buffer_check(&canonical, err));
	if (!tmt_span_equal(*attributes, tmt_buffer_span(&canonical)))
		TMT_TRY(tmt_model_keep(target->model, &canonical, attributes, err));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(*attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		int rc = check_attribute(target, key, value, depth, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "attribute '%s'", TMT_SHOW(key));
	}
	return 0;
}

static int check_wide_indices(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	TMT_FOR_PARTS(part, tensor)
		if (!tmt_span_is(part->name, "values") && !tmt_dtype_is(part->dtype, "u64"))
			return tmt_fail(err, ENOTSUP, "zTensor 1.2 holds only u64 as indices");
	return 0;
}

/* The versions spell the sparse layouts differently, and each has a rule that the other lacks. */
static int adapt_layout(const struct target *target, struct tmt_tensor *tensor,
			struct tmt_error *err)
{
	bool is_csr = tmt_span_is(tensor->layout, "sparse_csr");
	if (!is_csr && !tmt_span_is(tensor->layout, "sparse_coo"))
		return tmt_span_equal(tensor->layout, TMT_DENSE) ? tmt_layout_check(tensor, err) :
								   0;
	/* An invalid sparse tensor keeps its source's spelling, so readers take it as bytes. */
	int rc = tmt_layout_check(tensor, err);
	if (rc < 0)
		return tensor->native_layout.bytes ? 0 : rc;
	tensor->native_layout = TMT_NO_SPAN;
	if (!target->is_version_2)
		return check_wide_indices(tensor, err);
	if (!is_csr)
		return 0;
	tensor->native_layout = TMT_SPAN("zt.sparse_csr/1");
	rc = tmt_verify_indices(target->runtime, tensor, err);
	return rc == -EBADMSG ? tmt_fail_in(err, rc, "zTensor 2 cannot hold it") : rc;
}

static int compare_parts(const void *left, const void *right)
{
	return tmt_span_compare(((const struct tmt_part *)left)->name,
				((const struct tmt_part *)right)->name);
}

static int adapt_parts(const struct target *target, struct tmt_tensor *tensor,
		       struct tmt_error *err)
{
	const struct tmt_part *original = tensor->parts;
	if (tensor->part_count > 1) {
		TMT_TRY(tmt_model_make_parts(target->model, tensor, tensor->part_count, err));
		memcpy(tensor->parts, original, tensor->part_count * sizeof(*original));
		qsort(tensor->parts, tensor->part_count, sizeof(*original), compare_parts);
	}
	TMT_FOR_PARTS(part, tensor) {
		int rc = part > tensor->parts && compare_parts(part - 1, part) == 0 ?
				 tmt_fail(err, ENOTSUP, "there are two of that name") :
				 check_name(target, part->name, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "part '%s'", TMT_SHOW(part->name));
	}
	return 0;
}

static int adapt_tensor(const struct target *target, struct tmt_tensor *tensor,
			struct tmt_error *err)
{
	tensor->native = TMT_NO_SPAN;
	TMT_TRY(check_name(target, tensor->key, err));
	TMT_TRY(adapt_parts(target, tensor, err));
	TMT_TRY(adapt_attributes(target, &tensor->attributes, TENSOR_VALUE_DEPTH, err));
	return adapt_layout(target, tensor, err);
}

static int keep_attribute_types(struct tmt_model *model, struct tmt_error *err)
{
	if (!model->attribute_types.bytes)
		return 0;
	TMT_BUFFER(all);
	tmt_attributes_with(&all, model->attributes, TMT_SPAN(TMT_GGUF_TYPES_KEY),
			    model->attribute_types);
	return tmt_model_keep(model, &all, &model->attributes, err);
}

static int compare_tensors(const void *left, const void *right)
{
	return tmt_span_compare(((const struct tmt_tensor *)left)->key,
				((const struct tmt_tensor *)right)->key);
}

int tmt_zt_plan(struct tmt_runtime *runtime, struct tmt_model *model,
		const struct tmt_zt_version *version, struct tmt_error *err)
{
	struct target target = { runtime, model, version, version == &tmt_zt2 };
	TMT_TRY(keep_attribute_types(model, err));
	TMT_TRY(adapt_attributes(&target, &model->attributes, FILE_VALUE_DEPTH, err));
	tmt_buffer_add_span(&model->tensors, tmt_buffer_span(&model->files));
	TMT_TRY(tmt_buffer_check(&model->tensors, err));
	tmt_buffer_sort(&model->tensors, sizeof(struct tmt_tensor), compare_tensors);
	TMT_FOR_TENSORS(tensor, model) {
		if (tensor > tmt_model_at(model, 0) && compare_tensors(tensor - 1, tensor) == 0)
			return tmt_fail(
				err, ENOTSUP,
				"'%s' is both a tensor and a side file; --no-files leaves those out",
				TMT_SHOW(tensor->key));
		int rc = adapt_tensor(&target, tensor, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->key));
	}
	return 0;
}
