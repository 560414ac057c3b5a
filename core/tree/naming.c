#include "tree/naming.h"

#include "model/name.h"

#define MARK_LEN (sizeof("~01234567") - 1)

bool tmt_naming_is_reserved(const struct tmt_tree *tree, const struct tmt_node *directory,
			    struct tmt_span name)
{
	return directory == tree->root && (tmt_span_is(name, ".as") || tmt_span_is(name, ".meta"));
}

bool tmt_naming_is_clean(struct tmt_span component)
{
	return component.len > 0 && component.len <= NAME_MAX && !tmt_span_has(component, '/') &&
	       !tmt_span_is(component, ".") && !tmt_span_is(component, "..") &&
	       tmt_utf8_printable_prefix(component) == component.len;
}

static void cut_for_mark(struct tmt_buffer *name)
{
	if (name->len <= NAME_MAX - MARK_LEN)
		return;
	name->len = NAME_MAX - MARK_LEN;
	while ((name->bytes[name->len] & 0xc0) == 0x80)
		name->len--;
}

static void add_mark(struct tmt_buffer *name, struct tmt_span full_name, uint64_t occurrence)
{
	tmt_buffer_printf(name, "~%08" PRIx32,
			  (uint32_t)tmt_hash(full_name.bytes, full_name.len, occurrence));
}

static bool is_usable(const struct tmt_tree *tree, const struct tmt_node *directory,
		      struct tmt_span name)
{
	return name.len > 0 && name.len <= NAME_MAX &&
	       !tmt_naming_is_reserved(tree, directory, name);
}

static bool is_taken(const struct tmt_tree *tree, const struct tmt_node *directory,
		     struct tmt_buffer *name, struct tmt_span full_name, uint64_t occurrence)
{
	size_t stem = name->len;
	add_mark(name, full_name, occurrence);
	bool taken = !name->failed && tmt_node_child(tree, directory, tmt_buffer_span(name));
	name->len = stem;
	return taken;
}

/* Occurrences are used in order, so doubling and halving finds the first free one quickly even if
 * a file repeats one name a million times. */
static uint64_t free_occurrence(const struct tmt_tree *tree, const struct tmt_node *directory,
				struct tmt_buffer *stem, struct tmt_span full_name)
{
	uint64_t low = 0, high = 0;
	for (; is_taken(tree, directory, stem, full_name, high); high = 2 * high + 1)
		low = high + 1;
	while (low < high) {
		uint64_t middle = low + (high - low) / 2;
		if (is_taken(tree, directory, stem, full_name, middle))
			low = middle + 1;
		else
			high = middle;
	}
	return high;
}

struct tmt_node *tmt_naming_add(struct tmt_tree *tree, struct tmt_node *directory,
				const struct tmt_file_ops *file, struct tmt_span component,
				struct tmt_span full_name)
{
	TMT_BUFFER(name);
	tmt_name_add_escaped(&name, component);
	struct tmt_span escaped = tmt_buffer_span(&name);
	bool clashes = tmt_node_child(tree, directory, escaped);
	if (clashes || !is_usable(tree, directory, escaped)) {
		cut_for_mark(&name);
		add_mark(&name, full_name, free_occurrence(tree, directory, &name, full_name));
	}
	/* If its directory is renamed, two that clash must not both get the same new name. */
	bool keeps_component =
		!clashes || directory->area == TMT_AREA_ATTRIBUTES || directory->record.tensor;
	return name.failed ? NULL :
			     tmt_node_add(tree, directory, file, tmt_buffer_span(&name),
					  keeps_component ? component : TMT_NO_SPAN);
}

struct tmt_node *tmt_naming_enter(struct tmt_tree *tree, struct tmt_node *directory,
				  struct tmt_span component, struct tmt_span full_name)
{
	TMT_BUFFER(name);
	tmt_name_add_escaped(&name, component);
	if (!is_usable(tree, directory, tmt_buffer_span(&name))) {
		cut_for_mark(&name);
		add_mark(&name, full_name, 0);
	}
	if (name.failed)
		return NULL;
	return tmt_node_child(tree, directory, tmt_buffer_span(&name)) ?:
		       tmt_node_add(tree, directory, NULL, tmt_buffer_span(&name), component);
}
