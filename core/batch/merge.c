#include "batch/merge.h"

#include "base/log.h"
#include "batch/batch.h"
#include "model/side_file.h"
#include "model/wanted.h"

/* A tensor or an attribute of one of the containers. */
struct entry {
	struct tmt_span name;
	struct tmt_span value, type; /* of an attribute; CBOR items */
	const struct tmt_container *container;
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

static int check_names(struct tmt_buffer *names, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(names, err));
	tmt_buffer_sort(names, sizeof(struct entry), compare_entries);
	const struct entry *entries = TMT_ITEMS(names, struct entry);
	for (size_t i = 1; i < TMT_ITEM_COUNT(names, struct entry); i++) {
		const struct entry *first = &entries[i - 1], *second = &entries[i];
		const char *file = first->container->source->name;
		if (compare_names(first, second) != 0)
			continue;
		if (first->container == second->container)
			return tmt_fail(err, EEXIST,
					"%s: two of its tensors are called '%s'; 'tensormount "
					"extract' copies both",
					file, TMT_SHOW(first->name));
		return tmt_fail(err, EEXIST, "tensor '%s' is in both %s and %s",
				TMT_SHOW(first->name), file, second->container->source->name);
	}
	return 0;
}

static int merge_tensors(const struct tmt_container *const *containers, size_t count,
			 struct tmt_model *merged, struct tmt_error *err)
{
	TMT_BUFFER(names);
	for (size_t i = 0; i < count; i++)
		TMT_FOR_TENSORS(original, containers[i]->model) {
			struct tmt_tensor tensor = *original;
			struct tmt_span fault = tmt_tensor_fault(&tensor);
			if (fault.bytes) {
				tmt_error_set(err, "%.*s", (int)fault.len, fault.bytes);
				return tmt_fail_in_tensor(err, -EBADMSG, containers[i], &tensor);
			}
			int rc = tmt_wanted_check(&tensor, err);
			if (rc < 0)
				return tmt_fail_in(err, rc, "%s", containers[i]->source->name);
			tensor.key = tensor.name;
			add_entry(&names, (struct entry){ .name = tensor.name,
							  .container = containers[i] });
			TMT_TRY(tmt_model_add(merged, &tensor, err));
		}
	return check_names(&names, err);
}

static int list_attributes(const struct tmt_container *container, struct tmt_buffer *entries,
			   struct tmt_error *err)
{
	TMT_ATTRIBUTE_INDEX(types);
	TMT_TRY(tmt_attribute_index_build(&types, tmt_model_attribute_types(container->model),
					  err));
	struct entry entry = { .container = container };
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(container->model->attributes);
	while (tmt_attributes_next(&cursor, &entry.name, &entry.value)) {
		entry.type = tmt_attribute_index_get(&types, entry.name);
		if (!tmt_span_is(entry.name, TMT_GGUF_TYPES_KEY) ||
		    tmt_cbor_kind(entry.value) != TMT_CBOR_MAP)
			add_entry(entries, entry);
	}
	return tmt_buffer_check(entries, err);
}

/* Leaves one entry for each key: the first container's, and within that the last, as in a mount. */
static void drop_repeats(struct tmt_buffer *list)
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
				entries[i].container->source->name, TMT_SHOW(first->name),
				first->container->source->name);
	}
	list->len = kept * sizeof(*entries);
	tmt_buffer_sort(list, sizeof(struct entry), compare_positions);
}

/* A map of the entries' values or types, in their order; absent if there are none. */
static int make_map(const struct tmt_buffer *list, bool of_types, struct tmt_model *merged,
		    struct tmt_span *out, struct tmt_error *err)
{
	size_t pairs = 0;
	TMT_FOR_ITEMS(struct entry, entry, list)
		pairs += !of_types || entry->type.bytes;
	if (pairs == 0)
		return 0;
	TMT_BUFFER(map);
	tmt_cbor_add_head(&map, TMT_CBOR_MAP, pairs);
	TMT_FOR_ITEMS(struct entry, entry, list) {
		struct tmt_span item = of_types ? entry->type : entry->value;
		if (!item.bytes)
			continue;
		tmt_cbor_add_text(&map, entry->name);
		tmt_buffer_add_span(&map, item);
	}
	return tmt_model_keep(merged, &map, out, err);
}

static int merge_side_file(struct tmt_model *merged, const struct tmt_container *first,
			   const struct tmt_container *container, struct tmt_tensor file,
			   struct tmt_error *err)
{
	const struct tmt_tensor *earlier =
		container == first ? NULL : tmt_side_file_find(merged, file.name);
	if (earlier) {
		bool are_equal;
		TMT_TRY(tmt_side_files_compare(first->runtime, earlier, container->runtime, &file,
					       &are_equal, err));
		if (!are_equal)
			tmt_log(TMT_WARNING,
				"%s: side file '%s' differs from that of an earlier source, which is kept",
				container->source->name, TMT_SHOW(file.name));
		return 0;
	}
	TMT_BUFFER(key);
	tmt_buffer_add_string(&key, TMT_SIDE_FILE_PREFIX);
	tmt_buffer_add_span(&key, file.name);
	TMT_TRY(tmt_model_keep(merged, &key, &file.key, err));
	file.attributes = tmt_side_file_attributes;
	tmt_buffer_add(&merged->files, &file, sizeof(file));
	return tmt_buffer_check(&merged->files, err);
}

int tmt_merge(const struct tmt_container *const *containers, size_t count, struct tmt_model **out,
	      struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *merged = tmt_model_new();
	if (!merged)
		return tmt_fail_memory(err);
	merged->format = containers[0]->model->format;
	TMT_TRY(merge_tensors(containers, count, merged, err));

	for (size_t i = 0; i < count; i++)
		TMT_FOR_SIDE_FILES(file, containers[i]->model)
	TMT_TRY(merge_side_file(merged, containers[0], containers[i], *file, err));
	if (count == 1) {
		merged->prefix = containers[0]->model->prefix;
		tmt_buffer_add_span(&merged->weight_files,
				    tmt_buffer_span(&containers[0]->model->weight_files));
		TMT_TRY(tmt_buffer_check(&merged->weight_files, err));
	}

	TMT_BUFFER(attributes);
	for (size_t i = 0; i < count; i++)
		TMT_TRY(list_attributes(containers[i], &attributes, err));
	drop_repeats(&attributes);
	TMT_TRY(make_map(&attributes, false, merged, &merged->attributes, err));
	TMT_TRY(make_map(&attributes, true, merged, &merged->attribute_types, err));
	*out = TMT_TAKE(merged);
	return 0;
}
