#include "batch/merge.h"

#include "base/log.h"
#include "batch/batch.h"
#include "model/attributes.h"
#include "model/wanted.h"

/* A tensor or an attribute of one of the containers. */
struct entry {
	struct tmt_span name;
	struct tmt_span value, type; /* of an attribute; CBOR items */
	size_t container;
	size_t position; /* among all entries */
};

static int compare_positions(const void *left, const void *right)
{
	return tmt_order(((const struct entry *)left)->position,
			 ((const struct entry *)right)->position);
}

static int compare_names(const void *left, const void *right)
{
	return tmt_span_compare(((const struct entry *)left)->name,
				((const struct entry *)right)->name);
}

static int compare_entries(const void *left, const void *right)
{
	return compare_names(left, right) ?: compare_positions(left, right);
}

static void add_entry(struct tmt_buffer *entries, struct entry entry)
{
	entry.position = TMT_ITEM_COUNT(entries, struct entry);
	tmt_buffer_add(entries, &entry, sizeof(entry));
}

static int check_names(const struct tmt_container *const *containers, struct tmt_buffer *names,
		       struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(names, err));
	tmt_buffer_sort(names, sizeof(struct entry), compare_entries);
	const struct entry *entries = TMT_ITEMS(names, struct entry);
	for (size_t i = 1; i < TMT_ITEM_COUNT(names, struct entry); i++) {
		const struct entry *first = &entries[i - 1], *second = &entries[i];
		const char *file = containers[first->container]->source->name;
		if (compare_names(first, second) != 0)
			continue;
		if (first->container == second->container)
			return tmt_fail(err, EEXIST,
					"%s: two of its tensors are called '%s'; 'tensormount "
					"extract' copies both",
					file, TMT_SHOW(first->name));
		return tmt_fail(err, EEXIST, "tensor '%s' is in both %s and %s",
				TMT_SHOW(first->name), file,
				containers[second->container]->source->name);
	}
	return 0;
}

static int merge_tensors(const struct tmt_container *const *containers, size_t count,
			 struct tmt_model *merged, struct tmt_error *err)
{
	TMT_BUFFER(names);
	for (size_t i = 0; i < count; i++)
		for (size_t j = 0; j < tmt_model_count(containers[i]->model); j++) {
			struct tmt_tensor tensor = *tmt_model_at(containers[i]->model, j);
			struct tmt_span fault = tmt_tensor_fault(&tensor);
			if (fault.bytes) {
				tmt_error_set(err, "%.*s", (int)fault.len, fault.bytes);
				return tmt_fail_in_tensor(err, -EBADMSG, containers[i], &tensor);
			}
			int rc = tmt_wanted_check(&tensor, err);
			if (rc < 0)
				return tmt_fail_in(err, rc, "%s", containers[i]->source->name);
			tensor.key = tensor.name;
			add_entry(&names, (struct entry){ .name = tensor.name, .container = i });
			TMT_TRY(tmt_model_add(merged, &tensor, err));
		}
	return check_names(containers, &names, err);
}

static int list_attributes(const struct tmt_model *model, size_t container,
			   struct tmt_buffer *entries, struct tmt_error *err)
{
	TMT_ATTRIBUTE_INDEX(types);
	TMT_TRY(tmt_attribute_index_build(&types, tmt_model_attribute_types(model), err));
	struct entry entry = { .container = container };
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(model->attributes);
	while (tmt_attributes_next(&cursor, &entry.name, &entry.value)) {
		entry.type = tmt_attribute_index_get(&types, entry.name);
		if (!tmt_span_is(entry.name, TMT_GGUF_TYPES_KEY) ||
		    tmt_cbor_kind(entry.value) != TMT_CBOR_MAP)
			add_entry(entries, entry);
	}
	return tmt_buffer_check(entries, err);
}

/* Leaves one entry for each key: the first container's, and within that the last, as in a mount. */
static void drop_repeats(const struct tmt_container *const *containers, struct tmt_buffer *list)
{
	tmt_buffer_sort(list, sizeof(struct entry), compare_entries);
	struct entry *entries = TMT_ITEMS(list, struct entry);
	size_t kept = 0;
	for (size_t i = 0; i < TMT_ITEM_COUNT(list, struct entry); i++) {
		struct entry *first = kept ? &entries[kept - 1] : NULL;
		if (!first || compare_names(first, &entries[i]) != 0)
			entries[kept++] = entries[i];
		else if (first->container == entries[i].container)
			*first = entries[i];
		else if (!tmt_span_equal(first->value, entries[i].value))
			tmt_log(TMT_WARNING,
				"%s: attribute '%s' differs from that of %s, which is kept",
				containers[entries[i].container]->source->name,
				TMT_SHOW(first->name), containers[first->container]->source->name);
	}
	list->len = kept * sizeof(*entries);
	tmt_buffer_sort(list, sizeof(struct entry), compare_positions);
}

/* A map of the entries' values or types, in their order; absent if there are none. */
static int make_map(const struct tmt_buffer *list, bool of_types, struct tmt_model *merged,
		    struct tmt_span *out, struct tmt_error *err)
{
	const struct entry *entries = TMT_ITEMS(list, struct entry);
	size_t total = TMT_ITEM_COUNT(list, struct entry), pairs = 0;
	for (size_t i = 0; i < total; i++)
		pairs += !of_types || entries[i].type.bytes;
	if (pairs == 0)
		return 0;
	TMT_BUFFER(map);
	tmt_cbor_add_head(&map, TMT_CBOR_MAP, pairs);
	for (size_t i = 0; i < total; i++) {
		struct tmt_span item = of_types ? entries[i].type : entries[i].value;
		if (!item.bytes)
			continue;
		tmt_cbor_add_text(&map, entries[i].name);
		tmt_buffer_add_span(&map, item);
	}
	return tmt_model_keep(merged, &map, out, err);
}

static int merge_attributes(const struct tmt_container *const *containers, size_t count,
			    struct tmt_model *merged, struct tmt_error *err)
{
	TMT_BUFFER(entries);
	for (size_t i = 0; i < count; i++)
		TMT_TRY(list_attributes(containers[i]->model, i, &entries, err));
	drop_repeats(containers, &entries);
	TMT_TRY(make_map(&entries, false, merged, &merged->attributes, err));
	return make_map(&entries, true, merged, &merged->attribute_types, err);
}

int tmt_merge(const struct tmt_container *const *containers, size_t count, struct tmt_model **out,
	      struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *merged = tmt_model_new();
	if (!merged)
		return tmt_fail_memory(err);
	merged->format = containers[0]->model->format;
	TMT_TRY(merge_tensors(containers, count, merged, err));
	TMT_TRY(merge_attributes(containers, count, merged, err));
	*out = TMT_TAKE(merged);
	return 0;
}
