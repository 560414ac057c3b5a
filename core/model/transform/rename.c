/* -o rename: gives tensors other names, as sed would. */
#include "base/log.h"
#include "base/substitution.h"
#include "model/attributes.h"
#include "model/name.h"
#include "model/transform/transform.h"

struct renaming {
	struct tmt_span from, to; /* `from` comes first, for tmt_name_search() */
};

static int compare_old_names(const void *left, const void *right)
{
	return tmt_span_compare(((const struct renaming *)left)->from,
				((const struct renaming *)right)->from);
}

static int compare_new_names(const void *left, const void *right)
{
	return tmt_span_compare(((const struct renaming *)left)->to,
				((const struct renaming *)right)->to) ?:
		       compare_old_names(left, right);
}

/* Returns whether the expression matched, or a negative errno. */
static int rename_one(struct tmt_model *model, const struct tmt_substitution *substitution,
		      struct tmt_span *name, struct tmt_error *err)
{
	TMT_BUFFER(renamed);
	if (!tmt_substitution_apply(substitution, *name, &renamed))
		return renamed.failed ? tmt_fail_memory(err) : 0;
	if (renamed.len == 0 && !renamed.failed)
		return tmt_fail(err, EINVAL, "it leaves '%s' without a name", TMT_SHOW(*name));
	TMT_TRY(tmt_model_keep(model, &renamed, name, err));
	return 1;
}

/* Skipped entries are renamed too, so that subdir finds them where their neighbours went. */
static int rename_all(const struct tmt_transform_input *input, const char *text,
		      struct tmt_error *err)
{
	TMT_CLEANUP(tmt_substitution_free) struct tmt_substitution substitution = { 0 };
	TMT_TRY(tmt_substitution_parse(text, &substitution, err));
	bool has_matched = false;
	TMT_FOR_TENSORS(tensor, input->model) {
		int rc = rename_one(input->model, &substitution, &tensor->name, err);
		TMT_TRY(rc);
		has_matched |= rc;
	}
	TMT_FOR_SKIPPED(entry, input->model)
		TMT_TRY(rename_one(input->model, &substitution, &entry->name, err));
	/* In a directory, most files are not the one that was meant. */
	if (!has_matched && !input->file.bytes)
		tmt_log(TMT_WARNING, "%s: rename=%s matches no tensor", input->source->name, text);
	return 0;
}

/* A name that the source itself repeats is not the option's fault. */
static int check_clashes(struct tmt_buffer *renamings, struct tmt_error *err)
{
	tmt_buffer_sort(renamings, sizeof(struct renaming), compare_new_names);
	const struct renaming *last = NULL;
	TMT_FOR_ITEMS(struct renaming, next, renamings) {
		if (last && tmt_span_equal(last->to, next->to) &&
		    !tmt_span_equal(last->from, next->from))
			return tmt_fail(err, EEXIST, "rename would call both '%s' and '%s' '%s'",
					TMT_SHOW(last->from), TMT_SHOW(next->from),
					TMT_SHOW(next->to));
		last = next;
	}
	return 0;
}

/* "NAME/KEY" is an attribute of the tensor NAME, and follows it. */
static void add_renamed_key(struct tmt_buffer *out, const struct tmt_buffer *renamings,
			    struct tmt_span key)
{
	for (struct tmt_span owner = key; owner.len > 0;) {
		const char *slash = memrchr(owner.bytes, '/', owner.len);
		owner.len = slash ? (size_t)(slash - key.bytes) : 0;
		const struct renaming *found = tmt_name_search(renamings, sizeof(*found), owner);
		if (slash && found && tmt_span_equal(found->from, owner)) {
			tmt_buffer_add_span(out, found->to);
			key = tmt_span_after(key, owner.len);
			break;
		}
	}
	tmt_buffer_add_span(out, key);
}

/* Takes a map of attributes, or of their GGUF types. */
static int rename_keys(struct tmt_model *model, const struct tmt_buffer *renamings,
		       struct tmt_span *map, struct tmt_error *err)
{
	TMT_CBOR_MAP(renamed);
	TMT_BUFFER(new_key);
	TMT_BUFFER(item);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(*map);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		new_key.len = 0;
		add_renamed_key(&new_key, renamings, key);
		if (!tmt_span_is(key, TMT_GGUF_TYPES_KEY))
			tmt_buffer_add_span(tmt_cbor_map_key(&renamed, tmt_buffer_span(&new_key)),
					    value);
	}
	tmt_attributes_finish(&renamed, &item);
	item.failed |= new_key.failed;
	return map->bytes ? tmt_model_keep(model, &item, map, err) : 0;
}

static int apply(const struct tmt_transform_input *input, void *state, struct tmt_error *err)
{
	struct tmt_model *model = input->model;
	if (input->options->renames.len == 0)
		return 0;
	TMT_FOR_ITEMS(const char *, text, &input->options->renames) {
		int rc = rename_all(input, *text, err);
		if (rc < 0)
			return tmt_fail_in(err, rc, "rename=%s", *text);
	}
	TMT_BUFFER(renamings);
	TMT_FOR_TENSORS(tensor, model) {
		tmt_buffer_add(&renamings, &(struct renaming){ tensor->key, tensor->name },
			       sizeof(struct renaming));
		tensor->key = tensor->name;
	}
	TMT_TRY(tmt_buffer_check(&renamings, err));
	TMT_TRY(check_clashes(&renamings, err));
	tmt_buffer_sort(&renamings, sizeof(struct renaming), compare_old_names);
	model->attribute_types = tmt_model_attribute_types(model);
	TMT_TRY(rename_keys(model, &renamings, &model->attribute_types, err));
	return rename_keys(model, &renamings, &model->attributes, err);
}

const struct tmt_transform tmt_transform_rename = { .apply = apply };
