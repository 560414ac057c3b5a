#include "tree/views/meta.h"

#include "base/log.h"
#include "open/transforms.h"
#include "store/blob_list.h"
#include "tree/index.h"
#include "tree/type_mismatch.h"
#include "tree/views/attributes.h"

/* What takes a walk over all tensors is kept until the tree changes. */
struct remembered {
	bool is_known;
	uint64_t generation;
	uint64_t value;
};

enum { INDEX_JSON, INDEX_TSV, DEAD_BYTES, TENSORS, TOTAL_SIZE, REMEMBERED };

struct tmt_report_cache {
	struct remembered values[REMEMBERED];
};

static struct remembered *recall(struct tmt_tree *tree, int which)
{
	struct remembered *remembered = &tree->report_cache->values[which];
	remembered->is_known &= remembered->generation == tree->generation;
	remembered->generation = tree->generation;
	return remembered;
}

struct tmt_totals tmt_meta_totals(struct tmt_tree *tree)
{
	struct remembered *tensors = recall(tree, TENSORS), *size = recall(tree, TOTAL_SIZE);
	if (!tensors->is_known) {
		tensors->value = size->value = 0;
		for (const struct tmt_node *node = tree->nodes; node; node = node->next)
			if (node->record.role == TMT_TENSOR) {
				tensors->value++;
				size->value += tmt_tensor_size(node->record.tensor);
			}
		tensors->is_known = true;
	}
	return (struct tmt_totals){ tensors->value, size->value };
}

static uint64_t dead_bytes(struct tmt_tree *tree)
{
	const struct tmt_container *container = tree->container;
	const struct tmt_zt_file *zt =
		(container->overlay ? container->overlay->file : container)->model->zt;
	struct remembered *dead = recall(tree, DEAD_BYTES);
	if (dead->is_known || !zt || !zt->version)
		return dead->value;

	TMT_BUFFER(blobs);
	tmt_buffer_add_span(&blobs, tmt_buffer_span(&container->hidden_blobs));
	for (const struct tmt_node *node = tree->nodes; node; node = node->next)
		if (node->record.role == TMT_TENSOR)
			tmt_blob_list_add(&blobs, node->record.tensor);
	tmt_blob_list_merge(&blobs);
	uint64_t end =
		container->store ? tmt_store_data_end(container->store) : zt->manifest_offset;
	dead->value = tmt_blob_list_dead_bytes(
		&blobs, end, tmt_blob_list_alignment(&blobs, zt->version->alignment));
	dead->is_known = !blobs.failed;
	return dead->value;
}

static void add_counters(struct tmt_buffer *out, struct tmt_tree *tree)
{
	const struct tmt_counters *counters = &tree->container->runtime->counters;
	TMT_LOCKED(&tree->lock);
	tmt_buffer_printf(out,
			  "{\"bytes_served\": %" PRIu64 ", \"bytes_decoded\": %" PRIu64
			  ", \"bytes_fetched\": %" PRIu64 ", \"cache_hits\": %" PRIu64
			  ", \"cache_misses\": %" PRIu64 ", \"dead_bytes\": %" PRIu64 "}\n",
			  (uint64_t)counters->bytes_served, (uint64_t)counters->bytes_decoded,
			  (uint64_t)counters->bytes_fetched, (uint64_t)counters->cache_hits,
			  (uint64_t)counters->cache_misses, dead_bytes(tree));
}

static void add_errors(struct tmt_buffer *out, struct tmt_tree *tree)
{
	tmt_log_recent(out);
	TMT_LOCKED(&tree->lock);
	tmt_mismatch_add_lines(out, tree);
}

struct tmt_report {
	const char *name;
	void (*add)(struct tmt_buffer *out, struct tmt_tree *tree); /* takes the tree's lock */
	int remembered_size; /* REMEMBERED if it changes even while the tree does not */
};

static const struct tmt_report reports[] = {
	{ "index.json", tmt_index_add_json, INDEX_JSON },
	{ "index.tsv", tmt_index_add_tsv, INDEX_TSV },
	{ "counters.json", add_counters, REMEMBERED },
	{ "errors", add_errors, REMEMBERED },
};

/* Lets go of the tree's lock meanwhile. */
static struct remembered measure(struct tmt_tree *tree, const struct tmt_report *report)
{
	TMT_BUFFER(text);
	uint64_t generation = tree->generation;
	pthread_mutex_unlock(&tree->lock);
	report->add(&text, tree);
	pthread_mutex_lock(&tree->lock);
	return (struct remembered){ !text.failed, generation, text.len };
}

static uint64_t report_size(struct tmt_tree *tree, struct tmt_node *node)
{
	int which = node->report->remembered_size;
	if (which == REMEMBERED) {
		tmt_node_touch(node, true);
		return measure(tree, node->report).value;
	}
	if (!recall(tree, which)->is_known) {
		/* One at a time, since each takes the memory of the whole text. */
		tmt_tree_lock_generating(tree);
		if (!recall(tree, which)->is_known) {
			struct remembered size = measure(tree, node->report);
			tree->report_cache->values[which] = size;
		}
		pthread_mutex_unlock(&tree->generating);
	}
	node->mtime = node->ctime = tree->mtime;
	return tree->report_cache->values[which].value;
}

static int report_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	handle->node->report->add(&handle->snapshot, handle->tree);
	return tmt_buffer_check(&handle->snapshot, err);
}

static int report_read(struct tmt_handle *handle, size_t len, uint64_t offset,
		       struct tmt_reading *out, struct tmt_error *err)
{
	return tmt_reading_from_bytes(out, tmt_buffer_span(&handle->snapshot), len, offset, err);
}

static const struct tmt_file_ops report_ops = {
	.size = report_size,
	.open = report_open,
	.read = report_read,
};

int tmt_meta_build(struct tmt_tree *tree, struct tmt_error *err)
{
	tree->report_cache = calloc(1, sizeof(*tree->report_cache));
	struct tmt_node *meta = tmt_node_add_unlisted(tree, ".meta");
	if (!tree->report_cache || !meta)
		return tmt_fail_memory(err);

	for (size_t i = 0; i < TMT_COUNT(reports); i++) {
		struct tmt_node *node = tmt_node_add(tree, meta, &report_ops,
						     tmt_span_of(reports[i].name), TMT_NO_SPAN);
		if (!node)
			return tmt_fail_memory(err);
		node->report = &reports[i];
		/* The log is the whole process's, so it can name what the mirror's modes hide. */
		if (reports[i].add == add_errors && tree->container->borrows_runtime)
			node->identity = (struct tmt_identity){ 0400, geteuid(), getegid() };
	}
	tree->attributes_directory = tmt_node_add(tree, meta, NULL, TMT_SPAN("attrs"), TMT_NO_SPAN);
	if (!tree->attributes_directory)
		return tmt_fail_memory(err);
	tree->attributes_directory->area = TMT_AREA_ATTRIBUTES;
	return tmt_attribute_files_build(tree, err);
}

void tmt_meta_free(struct tmt_tree *tree)
{
	free(tree->report_cache);
}
