#include "model/paths.h"

#include "base/log.h"
#include "model/layout.h"
#include "model/name.h"

#include <limits.h>

/* A name that is too long, or taken, ends in a tilde and a hash. */
#define SUFFIX_LEN (sizeof("~01234567") - 1)

bool tmt_dirent_set_name(struct tmt_dirent *entry, struct tmt_span name, struct tmt_span unescaped)
{
	bool differs = unescaped.bytes && !tmt_span_equal(name, unescaped);
	if (!(entry->name = malloc(name.len + 1 + (differs ? unescaped.len : 0))))
		return false;
	memcpy(entry->name, name.bytes, name.len);
	entry->name[name.len] = '\0';
	entry->unescaped = TMT_NO_SPAN;
	if (differs)
		entry->unescaped = (struct tmt_span){
			memcpy(entry->name + name.len + 1, unescaped.bytes, unescaped.len),
			unescaped.len,
		};
	return true;
}

struct tmt_span tmt_dirent_component(const struct tmt_dirent *entry)
{
	return entry->unescaped.bytes ? entry->unescaped : tmt_span_of(entry->name);
}

void tmt_dirent_add_path(struct tmt_buffer *out, const struct tmt_dirent *entry)
{
	if (entry->parent && entry->parent->parent) {
		tmt_dirent_add_path(out, entry->parent);
		tmt_buffer_add_byte(out, '/');
	}
	tmt_buffer_add_string(out, entry->name ?: ".");
}

static uint64_t hash_name(const struct tmt_dirent *directory, struct tmt_span name)
{
	return tmt_hash(name.bytes, name.len, (uintptr_t)directory);
}

struct tmt_dirent *tmt_paths_find(const struct tmt_table *table, const struct tmt_dirent *directory,
				  struct tmt_span name)
{
	uint64_t hash = hash_name(directory, name);
	for (struct tmt_link *link = NULL; (link = tmt_table_next(table, hash, link));) {
		struct tmt_dirent *entry = (struct tmt_dirent *)link;
		if (entry->parent == directory && tmt_span_is(name, entry->name))
			return entry;
	}
	return NULL;
}

void tmt_paths_insert(struct tmt_table *table, struct tmt_dirent *entry)
{
	tmt_table_add(table, &entry->link, hash_name(entry->parent, tmt_span_of(entry->name)));
}

void tmt_paths_remove(struct tmt_table *table, struct tmt_dirent *entry)
{
	tmt_table_remove(table, &entry->link);
	entry->parent = NULL;
}

bool tmt_paths_is_clean(struct tmt_span component)
{
	return component.len > 0 && component.len <= NAME_MAX && !tmt_span_has(component, '/') &&
	       !tmt_span_is(component, ".") && !tmt_span_is(component, "..") &&
	       tmt_utf8_printable_prefix(component) == component.len;
}

/* Whether the name belongs to one of the unlisted directories. */
static bool is_reserved(const struct tmt_dirent *directory, struct tmt_span name)
{
	return !directory->parent &&
	       (tmt_span_is(name, ".as") || tmt_span_is(name, ".meta") ||
		tmt_span_is(name, ".history") || tmt_span_is(name, ".import"));
}

static bool is_usable(const struct tmt_dirent *directory, struct tmt_span name)
{
	return name.len > 0 && name.len <= NAME_MAX && !is_reserved(directory, name);
}

static void cut_for_suffix(struct tmt_buffer *name)
{
	if (name->len <= NAME_MAX - SUFFIX_LEN)
		return;
	name->len = NAME_MAX - SUFFIX_LEN;
	while ((name->bytes[name->len] & 0xc0) == 0x80)
		name->len--;
}

static void add_suffix(struct tmt_buffer *name, struct tmt_span full_name, uint64_t seed)
{
	tmt_buffer_printf(name, "~%08" PRIx32,
			  (uint32_t)tmt_hash(full_name.bytes, full_name.len, seed));
}

static bool is_taken(const struct tmt_table *table, const struct tmt_dirent *directory,
		     struct tmt_buffer *stem, struct tmt_span full_name, uint64_t seed)
{
	size_t len = stem->len;
	add_suffix(stem, full_name, seed);
	bool taken = !stem->failed && tmt_paths_find(table, directory, tmt_buffer_span(stem));
	stem->len = len;
	return taken;
}

/* Seeds are used in order, so doubling and halving finds the first free one quickly even if a file
 * repeats one name a million times. */
static uint64_t first_free_seed(const struct tmt_table *table, const struct tmt_dirent *directory,
				struct tmt_buffer *stem, struct tmt_span full_name)
{
	uint64_t low = 0, high = 0;
	for (; is_taken(table, directory, stem, full_name, high); high = 2 * high + 1)
		low = high + 1;
	while (low < high) {
		uint64_t middle = low + (high - low) / 2;
		if (is_taken(table, directory, stem, full_name, middle))
			low = middle + 1;
		else
			high = middle;
	}
	return high;
}

/* Fills an empty buffer with a free name. Returns whether the plain one was taken. */
static bool add_free_name(struct tmt_buffer *name, const struct tmt_table *table,
			  const struct tmt_dirent *directory, struct tmt_span component,
			  struct tmt_span full_name)
{
	tmt_name_add_escaped(name, component);
	bool clashes = tmt_paths_find(table, directory, tmt_buffer_span(name));
	if (clashes || !is_usable(directory, tmt_buffer_span(name))) {
		cut_for_suffix(name);
		add_suffix(name, full_name, first_free_seed(table, directory, name, full_name));
	}
	return clashes;
}

bool tmt_paths_choose_name(const struct tmt_table *table, struct tmt_dirent *entry,
			   struct tmt_span component)
{
	TMT_BUFFER(name);
	add_free_name(&name, table, entry->parent, component, component);
	return !name.failed && tmt_dirent_set_name(entry, tmt_buffer_span(&name), component);
}

#define NO_PLACEMENT UINT32_MAX

struct layout {
	struct tmt_table *table;
	struct tmt_dirent *root;
	struct tmt_model *model;
	size_t entry_size, directories_left;
	struct tmt_buffer *placements;
	struct tmt_buffer scratch;
};

/* Where a tensor goes, once its directories have been made. */
struct leaf {
	struct tmt_dirent *directory; /* NULL once it is placed */
	struct tmt_span component;
	bool is_clean; /* no part of its name needed cleaning */
};

static struct tmt_placement *placement_at(const struct layout *layout, uint32_t index)
{
	return TMT_ITEMS(layout->placements, struct tmt_placement) + index;
}

/* NULL without memory. */
static struct tmt_dirent *add_entry(struct layout *layout, struct tmt_dirent *directory,
				    bool is_directory, struct tmt_span name,
				    struct tmt_span unescaped)
{
	uint32_t index = (uint32_t)TMT_ITEM_COUNT(layout->placements, struct tmt_placement);
	TMT_AUTOFREE struct tmt_dirent *entry = calloc(1, layout->entry_size);
	if (!entry || layout->scratch.failed || !tmt_dirent_set_name(entry, name, unescaped))
		return NULL;
	struct tmt_placement *placement = tmt_buffer_extend(layout->placements, sizeof(*placement));
	if (!placement) {
		free(entry->name);
		return NULL;
	}
	*placement = (struct tmt_placement){ .entry = entry, .last_file = NO_PLACEMENT };
	if (!is_directory && directory != layout->root) {
		placement->previous_file = placement_at(layout, directory->placement)->last_file;
		placement_at(layout, directory->placement)->last_file = index;
	}
	entry->parent = directory;
	entry->placement = index;
	entry->is_directory = is_directory;
	entry->separator = layout->root->separator;
	tmt_paths_insert(layout->table, entry);
	return TMT_TAKE(entry);
}

/* Finds or makes a directory. `name` is the tensor's, up to the end of `component`. */
static struct tmt_dirent *enter(struct layout *layout, struct tmt_dirent *directory,
				struct tmt_span component, struct tmt_span name)
{
	struct tmt_buffer *escaped = &layout->scratch;
	escaped->len = 0;
	tmt_name_add_escaped(escaped, component);
	if (!is_usable(directory, tmt_buffer_span(escaped))) {
		cut_for_suffix(escaped);
		add_suffix(escaped, name, 0);
	}
	struct tmt_dirent *found =
		tmt_paths_find(layout->table, directory, tmt_buffer_span(escaped));
	if (found)
		return found;
	layout->directories_left -= layout->directories_left > 0;
	return add_entry(layout, directory, true, tmt_buffer_span(escaped), component);
}

static bool make_directories(struct layout *layout, struct tmt_span name, struct leaf *leaf)
{
	struct tmt_name_cursor cursor = { name, layout->root->separator == '.', 0 };
	*leaf = (struct leaf){ layout->root, TMT_SPAN(""), true };
	size_t clean_len = 0, depth = 0;
	while (tmt_name_next(&cursor, &leaf->component)) {
		bool is_last = tmt_name_at_end(cursor);
		if (!is_last &&
		    (++depth == TMT_MAX_DEPTH ||
		     (layout->directories_left == 0 &&
		      !tmt_paths_find(layout->table, leaf->directory, leaf->component)))) {
			leaf->component.len += name.len - cursor.at;
			is_last = true;
		}
		leaf->is_clean &= tmt_paths_is_clean(leaf->component);
		clean_len += leaf->component.len + !is_last;
		if (is_last)
			break;
		leaf->directory = enter(layout, leaf->directory, leaf->component,
					(struct tmt_span){ name.bytes, cursor.at });
		if (!leaf->directory)
			return false;
		/* A slash keeps two tensors' names apart under every option, and a dot does not. */
		if (name.bytes[cursor.at] == '/')
			leaf->directory->separator = '/';
	}
	leaf->is_clean &= clean_len == name.len && name.len > 0;
	return true;
}

/* A tensor of parts shares its directory with the tensors whose names continue its own, as it did
 * in the mount that wrote them, unless one of those could be taken for a part. */
static struct tmt_dirent *directory_to_share(struct layout *layout, const struct tmt_tensor *tensor,
					     const struct leaf *leaf)
{
	struct tmt_dirent *found = tmt_paths_find(layout->table, leaf->directory, leaf->component);
	if (!leaf->is_clean || !found || !found->is_directory)
		return NULL;
	/* Only the first tensor of a name is tried, so that many cannot take quadratic time. */
	struct tmt_placement *directory = placement_at(layout, found->placement);
	if (directory->tensor || directory->was_offered)
		return NULL;
	directory->was_offered = true;
	TMT_FOR_PARTS(part, tensor)
		if (tmt_paths_find(layout->table, found, part->name))
			return NULL;
	for (uint32_t i = directory->last_file; i != NO_PLACEMENT;
	     i = placement_at(layout, i)->previous_file)
		if (tmt_layout_allows_part(tensor->layout,
					   tmt_dirent_component(placement_at(layout, i)->entry)))
			return NULL;
	return found;
}

static struct tmt_dirent *add_under_free_name(struct layout *layout, struct tmt_dirent *directory,
					      bool is_directory, struct tmt_span component,
					      struct tmt_span full_name)
{
	layout->scratch.len = 0;
	bool clashes =
		add_free_name(&layout->scratch, layout->table, directory, component, full_name);
	/* If their directory is renamed, two tensors that clash must not get the same new name. */
	bool keeps_component = !clashes || (directory != layout->root &&
					    placement_at(layout, directory->placement)->tensor);
	return add_entry(layout, directory, is_directory, tmt_buffer_span(&layout->scratch),
			 keeps_component ? component : TMT_NO_SPAN);
}

static bool set_path(struct layout *layout, struct tmt_tensor *tensor,
		     const struct tmt_dirent *entry)
{
	layout->scratch.len = 0;
	tmt_dirent_add_path(&layout->scratch, entry);
	struct tmt_span path = tmt_buffer_span(&layout->scratch);
	if (!tmt_span_equal(path, tensor->path))
		tensor->path = tmt_span_equal(path, tensor->name) ?
				       tensor->name :
				       tmt_arena_copy(&layout->model->arena, path);
	return tensor->path.bytes && !layout->scratch.failed;
}

static bool place(struct layout *layout, struct tmt_tensor *tensor, struct leaf *leaf,
		  bool keeps_plain_name)
{
	bool has_parts = !tmt_tensor_is_file(tensor);
	struct tmt_dirent *entry = has_parts ? directory_to_share(layout, tensor, leaf) : NULL;
	struct tmt_dirent *directory = TMT_TAKE(leaf->directory);
	if (!entry)
		entry = keeps_plain_name ? add_entry(layout, directory, has_parts, leaf->component,
						     TMT_NO_SPAN) :
					   add_under_free_name(layout, directory, has_parts,
							       leaf->component, tensor->name);
	if (!entry)
		return false;
	placement_at(layout, entry->placement)->tensor = tensor;
	for (size_t i = 0; has_parts && i < tensor->part_count; i++) {
		const struct tmt_part *part = &tensor->parts[i];
		struct tmt_dirent *file =
			add_under_free_name(layout, entry, false, part->name, part->name);
		if (!file)
			return false;
		placement_at(layout, file->placement)->part = part;
	}
	return set_path(layout, tensor, entry);
}

static bool can_keep_plain_name(const struct layout *layout, const struct leaf *leaf)
{
	return leaf->is_clean && !is_reserved(leaf->directory, leaf->component) &&
	       !tmt_paths_find(layout->table, leaf->directory, leaf->component);
}

/* Plain names go to directories first, then to tensors whose names needed no cleaning, then to the
 * rest; hence the three passes. */
int tmt_paths_lay_out(struct tmt_table *table, struct tmt_dirent *root, struct tmt_model *model,
		      size_t entry_size, const char *source, struct tmt_buffer *placements,
		      struct tmt_error *err)
{
	size_t count = tmt_model_count(model), most = tmt_max_directories(count);
	struct layout layout = { table, root, model, entry_size, most, placements, { 0 } };
	TMT_AUTOFREE struct leaf *leaves = calloc(count + 1, sizeof(*leaves));
	bool ok = leaves;
	for (size_t i = 0; ok && i < count; i++)
		ok = make_directories(&layout, tmt_model_at(model, i)->name, &leaves[i]);
	if (layout.directories_left == 0)
		tmt_log(TMT_WARNING,
			"%s: its names ask for more than %zu directories; beyond those, the rest of a name is one file name",
			source, most);
	for (size_t i = 0; ok && i < count; i++)
		if (can_keep_plain_name(&layout, &leaves[i]))
			ok = place(&layout, tmt_model_at(model, i), &leaves[i], true);
	for (size_t i = 0; ok && i < count; i++)
		if (leaves[i].directory)
			ok = place(&layout, tmt_model_at(model, i), &leaves[i], false);
	tmt_buffer_free(&layout.scratch);
	return ok ? 0 : tmt_fail_memory(err);
}

int tmt_paths_assign(struct tmt_model *model, bool split_dots, const char *source,
		     struct tmt_error *err)
{
	struct tmt_dirent root = { .is_directory = true, .separator = split_dots ? '.' : '/' };
	struct tmt_table table;
	TMT_BUFFER(placements);
	if (!tmt_table_init(&table))
		return tmt_fail_memory(err);
	int rc = tmt_paths_lay_out(&table, &root, model, sizeof(root), source, &placements, err);
	TMT_FOR_ITEMS(struct tmt_placement, placement, &placements) {
		free(placement->entry->name);
		free(placement->entry);
	}
	tmt_table_free(&table);
	return rc;
}
