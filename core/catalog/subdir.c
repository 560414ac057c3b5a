/* The mapping behind -o subdir=PATH. */
#include "catalog/catalog.h"
#include "catalog/name.h"

/* A component of PATH may be spelled as in the name or as in the tree. */
static bool same_component(struct tmt_span wanted, struct tmt_span component,
			   struct tmt_buffer *scratch)
{
	scratch->len = 0;
	tmt_name_add_escaped(scratch, component);
	return tmt_span_equal(wanted, component) ||
	       tmt_span_equal(wanted, tmt_buffer_span(scratch));
}

/* The length of the prefix that puts `name` inside `path`, or 0 if it lies elsewhere. */
static size_t prefix_len(struct tmt_span name, struct tmt_name_cursor path,
			 struct tmt_buffer *scratch)
{
	struct tmt_name_cursor cursor = { name, path.split_dots, 0 };
	struct tmt_span wanted, component;
	while (tmt_name_next(&path, &wanted))
		if (!tmt_name_next(&cursor, &component) ||
		    !same_component(wanted, component, scratch))
			return 0;
	return tmt_name_at_end(cursor) ? 0 : cursor.at + 1;
}

/* What new names start with in a directory that has no tensors yet. */
static void add_new_prefix(struct tmt_buffer *out, struct tmt_name_cursor path)
{
	for (struct tmt_span component; tmt_name_next(&path, &component);) {
		tmt_buffer_add_span(out, component);
		tmt_buffer_add_byte(out, path.split_dots ? '.' : '/');
	}
}

int tmt_catalog_restrict(struct tmt_catalog *catalog, const char *path, bool split_dots,
			 struct tmt_buffer *hidden, struct tmt_error *err)
{
	struct tmt_name_cursor wanted = { tmt_span_of(path), split_dots, 0 };
	TMT_BUFFER(scratch);
	if (tmt_name_at_end(wanted) || strcmp(path, ".") == 0)
		return 0;

	size_t kept = 0;
	for (size_t i = 0; i < tmt_catalog_count(catalog); i++) {
		struct tmt_tensor tensor = *tmt_catalog_at(catalog, i);
		size_t len = prefix_len(tensor.key, wanted, &scratch);
		if (len == 0) {
			tmt_buffer_add(hidden, &tensor, sizeof(tensor));
			continue;
		}
		if (kept == 0)
			catalog->prefix = (struct tmt_span){ tensor.key.bytes, len };
		tensor.name = tmt_span_after(tensor.key, len);
		*tmt_catalog_at(catalog, kept++) = tensor;
	}
	catalog->tensors.len = kept * sizeof(struct tmt_tensor);

	if (kept == 0) {
		scratch.len = 0;
		add_new_prefix(&scratch, wanted);
		catalog->prefix = tmt_arena_copy(&catalog->arena, tmt_buffer_span(&scratch));
	}
	return catalog->prefix.bytes && !scratch.failed && !hidden->failed ? 0 :
									     tmt_fail_memory(err);
}
