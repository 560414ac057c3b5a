#include "base/json.h"
#include "fuzz.h"
#include "model/verify.h"

#include <fcntl.h>
#include <limits.h>

/* A small input can describe any amount of work, so only so much is asked for. */
enum { PIECE = 600, MAX_NODES = 300, MAX_VERIFIED = 1 << 20 };

struct exploration {
	struct tmt_tree *tree;
	unsigned nodes_left;
};

int explore_range(struct tmt_handle *handle, size_t len, uint64_t offset, struct tmt_buffer *out)
{
	struct tmt_error err = { "" };
	TMT_READ_RESULT(reading);
	TMT_TRY(tmt_handle_read(handle, len, offset, &reading, &err));
	TMT_TRY(tmt_read_result_to_memory(&reading, &err));
	for (size_t i = 0; i < reading.count; i++)
		tmt_buffer_add(out, reading.slices[i].bytes, reading.slices[i].len);
	return 0;
}

/* A range has the length that the file's size gives it, and the same bytes when read in halves. */
static void check_range(struct tmt_handle *handle, uint64_t offset)
{
	TMT_BUFFER(whole);
	TMT_BUFFER(halves);
	struct tmt_file_traits traits = tmt_handle_traits(handle);
	if (explore_range(handle, PIECE, offset, &whole) < 0 || traits.is_generated)
		return;
	PROMISE(whole.len == tmt_clamp_read(PIECE, offset, traits.size));
	size_t half = whole.len / 2;
	PROMISE(explore_range(handle, half, offset, &halves) == 0);
	PROMISE(explore_range(handle, PIECE - half, offset + half, &halves) == 0);
	PROMISE(tmt_span_equal(tmt_buffer_span(&whole), tmt_buffer_span(&halves)));
}

static void explore_file(struct tmt_tree *tree, const struct tmt_entry *entry)
{
	struct tmt_error err = { "" };
	struct tmt_handle *handle;
	if (tmt_tree_open(entry->node, O_RDONLY, &handle, &err) < 0) {
		PROMISE(err.text[0]);
		return;
	}
	uint64_t size = (uint64_t)entry->status.st_size;
	if (size > PIECE)
		check_range(handle, size - PIECE / 2);
	check_range(handle, 0);
	PROMISE(tmt_handle_release(handle) == 0);
}

static void explore_xattrs(struct tmt_tree *tree, struct tmt_node *node)
{
	TMT_BUFFER(names);
	PROMISE(tmt_xattr_list(node, &names) == 0);
	for (size_t at = 0; at < names.len; at += strlen(names.bytes + at) + 1) {
		TMT_BUFFER(value);
		PROMISE(tmt_xattr_get(node, names.bytes + at, &value) == 0);
	}
}

static bool collect_name(void *names, const char *name, const struct tmt_entry *entry,
			 uint64_t cookie)
{
	/* The kernel fails a whole listing over one such name. */
	PROMISE(name[0] && strlen(name) <= NAME_MAX && !strchr(name, '/'));
	if (cookie > 2)
		tmt_buffer_add(names, name, strlen(name) + 1);
	return true;
}

static void explore_directory(struct exploration *exploration, struct tmt_node *directory);

static void explore_child(struct exploration *exploration, struct tmt_node *directory,
			  const char *name)
{
	struct tmt_entry entry;
	if (exploration->nodes_left == 0)
		return;
	exploration->nodes_left--;
	PROMISE(tmt_tree_lookup(directory, name, &entry) == 0);
	PROMISE(entry.status.st_size >= 0);
	if (S_ISDIR(entry.status.st_mode)) {
		explore_directory(exploration, entry.node);
	} else {
		explore_xattrs(exploration->tree, entry.node);
		/* Any read of a picture goes through all of its tensor; looking.c draws small ones.
		 */
		if (!tmt_span_ends(tmt_span_of(name), ".png"))
			explore_file(exploration->tree, &entry);
	}
	tmt_tree_forget(entry.node, 1);
}

static void explore_directory(struct exploration *exploration, struct tmt_node *directory)
{
	TMT_BUFFER(names);
	explore_xattrs(exploration->tree, directory);
	PROMISE(tmt_tree_list(directory, 0, false, collect_name, &names) == 0);
	for (size_t at = 0; at < names.len; at += strlen(names.bytes + at) + 1)
		explore_child(exploration, directory, names.bytes + at);
}

static void verify_small_tensors(const struct tmt_container *container)
{
	struct tmt_error err;
	for (size_t i = 0; i < tmt_min(tmt_model_count(container->model), MAX_NODES); i++) {
		const struct tmt_tensor *tensor = tmt_model_at(container->model, i);
		bool is_small = true;
		for (size_t j = 0; j < tensor->part_count; j++)
			is_small &= tensor->parts[j].size <= MAX_VERIFIED;
		if (is_small)
			tmt_verify_tensor(container->runtime, tensor, &err);
	}
}

void explore_container(struct tmt_container *container)
{
	static const char *const starts[] = { "", ".meta", ".as" };
	struct tmt_error err = { "" };
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	PROMISE(tmt_tree_new(container, &tree, &err) == 0);

	for (size_t i = 0; i < tmt_model_count(container->model); i++)
		PROMISE(tmt_model_at(container->model, i)->path.len > 0);

	for (size_t i = 0; i < TMT_COUNT(starts); i++) {
		struct tmt_entry start;
		if (tmt_tree_resolve(tree, starts[i], &start) < 0)
			continue;
		explore_directory(&(struct exploration){ tree, MAX_NODES }, start.node);
		tmt_tree_forget(start.node, 1);
	}
	verify_small_tensors(container);
}

void explore_folder(struct tmt_span input, struct tmt_options options)
{
	struct tmt_error err = { "" };
	struct tmt_container *container = NULL;
	options.cache_size = 0;
	options.folder = TMT_FOLDER_AS_MODEL;
	options.verify = input.len % 3 == 0;
	bundle_unpack(input);
	if (tmt_container_open(".", &options, &container, &err) == 0)
		explore_container(container);
	else
		PROMISE(strlen(err.text) > strlen(".: "));
	tmt_container_free(container);
	bundle_clear();
}
