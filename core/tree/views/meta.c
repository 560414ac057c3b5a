/* The .meta directory, and its reports: files whose text is made when they are opened. */
#include "base/log.h"
#include "model/index.h"
#include "tree/handle.h"
#include "tree/type_mismatch.h"
#include "tree/views/views.h"

struct report_node;

struct report {
	const char *name;
	/* For a report of the model alone, whose size is kept until that changes. */
	void (*add_of_model)(struct tmt_buffer *out, const struct tmt_model *model);
	/* Otherwise. It is called without a lock. */
	void (*add)(struct tmt_buffer *out, struct report_node *file);
};

/* A number that takes a pass over all tensors, and the generation that it is of. */
struct cached {
	bool is_known;
	uint64_t generation, value;
};

struct report_node {
	struct tmt_node node;
	const struct report *report;
	struct cached size, dead_bytes; /* guarded by the tree lock */
};

static bool recall(struct tmt_tree *tree, const struct cached *cached, uint64_t *out)
{
	TMT_TREE_LOCKED(tree);
	*out = cached->value;
	return cached->is_known && cached->generation == tree->generation;
}

static void remember(struct tmt_tree *tree, struct cached *cached, struct cached value)
{
	TMT_TREE_LOCKED(tree);
	*cached = value;
}

static struct tmt_model *take_snapshot(struct tmt_tree *tree, uint64_t *generation)
{
	TMT_EDIT_LOCKED(tree);
	*generation = tree->generation;
	return tmt_live_model_snapshot(&tree->model);
}

static void add_counters(struct tmt_buffer *out, struct report_node *file)
{
	struct tmt_tree *tree = file->node.tree;
	struct cached dead;
	if (!recall(tree, &file->dead_bytes, &dead.value)) {
		TMT_AUTOMODEL struct tmt_model *model = take_snapshot(tree, &dead.generation);
		dead.is_known =
			model && tmt_container_dead_bytes(tree->container, model, &dead.value);
		remember(tree, &file->dead_bytes, dead);
	}
	const struct tmt_counters *counters = &tree->container->runtime->counters;
	tmt_buffer_printf(out,
			  "{\"bytes_served\": %" PRIu64 ", \"bytes_decoded\": %" PRIu64
			  ", \"bytes_fetched\": %" PRIu64 ", \"cache_hits\": %" PRIu64
			  ", \"cache_misses\": %" PRIu64 ", \"dead_bytes\": %" PRIu64
			  ", \"passthrough_opens\": %" PRIu64 "}\n",
			  (uint64_t)counters->bytes_served, (uint64_t)counters->bytes_decoded,
			  (uint64_t)counters->bytes_fetched, (uint64_t)counters->cache_hits,
			  (uint64_t)counters->cache_misses, dead.value,
			  (uint64_t)counters->passthrough_opens);
}

static void add_errors(struct tmt_buffer *out, struct report_node *file)
{
	tmt_log_recent(out);
	TMT_EDIT_LOCKED(file->node.tree);
	tmt_mismatch_add_lines(out, file->node.tree);
}

static const struct report reports[] = {
	{ "index.json", .add_of_model = tmt_index_add_json },
	{ "index.tsv", .add_of_model = tmt_index_add_tsv },
	{ "index.cbor", .add_of_model = tmt_index_add_cbor },
	{ "counters.json", .add = add_counters },
	{ "errors", .add = add_errors },
};

/* Adds the text, and remembers its size. */
static void add_text(struct tmt_buffer *out, struct report_node *file)
{
	uint64_t generation = 0;
	if (file->report->add) {
		file->report->add(out, file);
	} else {
		TMT_AUTOMODEL struct tmt_model *model = take_snapshot(file->node.tree, &generation);
		out->failed |= !model;
		if (model)
			file->report->add_of_model(out, model);
	}
	remember(file->node.tree, &file->size,
		 (struct cached){ !out->failed && !file->report->add, generation, out->len });
}

static void report_prepare(struct tmt_node *node)
{
	struct report_node *file = (struct report_node *)node;
	uint64_t size;
	TMT_BUFFER(text);
	tmt_access_update(node->tree);
	if (file->report->add) {
		add_text(&text, file);
	} else if (!recall(node->tree, &file->size, &size)) {
		TMT_GENERATOR_LOCKED(node->tree);
		if (!recall(node->tree, &file->size, &size))
			add_text(&text, file);
	}
}

static void report_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	const struct report_node *file = (struct report_node *)node;
	struct stat *status = &entry->status;
	status->st_size = (off_t)file->size.value;
	status->st_mode &= 0444 & node->tree->model_mode;
	status->st_mtim = node->tree->mtime;
	if (file->report->add)
		clock_gettime(CLOCK_REALTIME, &status->st_mtim);
	status->st_ctim = status->st_mtim;
	entry->is_volatile = true;
}

static int report_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	add_text(&handle->snapshot, (struct report_node *)handle->node);
	return tmt_buffer_check(&handle->snapshot, err);
}

static const struct tmt_node_kind report_kind = {
	.size = sizeof(struct report_node),
	.file = &(const struct tmt_file_ops){ .open = report_open },
	.has_derived_permissions = true,
	.prepare = report_prepare,
	.describe = report_describe,
};

static const struct tmt_node_kind meta_kind = {
	.size = sizeof(struct tmt_node),
	.directory = &(const struct tmt_directory_ops){ 0 },
};

bool tmt_meta_build(struct tmt_tree *tree)
{
	struct tmt_node *meta = tmt_node_add(tree->root, &meta_kind, ".meta", false);
	if (!meta)
		return false;
	meta->permissions.mode &= 0555;
	TMT_FOR_ARRAY(report, reports) {
		struct tmt_node *node = tmt_node_add(meta, &report_kind, report->name, true);
		if (!node)
			return false;
		((struct report_node *)node)->report = report;
		/* The log is the whole process's, so it can name what a mirror's modes hide. */
		if (report->add == add_errors && tree->container->parent)
			node->permissions = (struct tmt_permissions){ geteuid(), getegid(), 0400 };
	}
	return tmt_attributes_build(meta);
}
