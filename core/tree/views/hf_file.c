#include "tree/views/hf_file.h"

#include "base/interrupt.h"
#include "base/log.h"
#include "model/times.h"
#include "tree/handle.h"

struct hf_node {
	struct tmt_node node;
	uint64_t generation, size;
	bool is_side_file;
	/* A file that is served as it is needs no folder, and so keeps no old snapshot alive. */
	struct tmt_source *original;
	struct tmt_hf_folder *folder;
	const struct tmt_hf_file *file;

	/* A stream holds decoders, so with hundreds of shards only open files may have one. */
	pthread_mutex_t lock; /* for these two */
	struct tmt_stream *stream;
	unsigned users;
};

static struct hf_node *as_hf(const struct tmt_node *node)
{
	return (struct hf_node *)node;
}

void tmt_hf_file_init(struct tmt_node *node, struct tmt_hf_folder *folder,
		      const struct tmt_hf_file *file, const struct tmt_view_snapshot *snapshot)
{
	struct hf_node *own = as_hf(node);
	own->generation = snapshot->generation;
	own->size = file->size;
	own->is_side_file = file->side_file;
	pthread_mutex_init(&own->lock, NULL);
	node->mtime = node->ctime = snapshot->mtime;
	node->permissions.mode = snapshot->mode;
	if (file->original) {
		own->original = file->original;
		node->mtime = file->original->mtime;
		return;
	}
	own->folder = tmt_hf_folder_ref(folder);
	own->file = file;
	if (!file->side_file)
		return;
	/* Another node may show the same side file, with a mode that has been changed. */
	const struct tmt_source *source = file->side_file->parts->source;
	if (tmt_tree_is_writable(node->tree))
		node->permissions.mode &= S_IRWXU;
	if (node->tree->container->model->file_sources.len > 0)
		node->permissions.mode = tmt_audience_limit(source->audience, node->permissions);
	if (file->side_file->time_kind != TMT_TIME_UNKNOWN)
		node->mtime = tmt_time_to_timespec(file->side_file->mtime);
	else if (!tmt_tree_is_writable(node->tree) && source->mtime.tv_sec)
		node->mtime = source->mtime;
}

bool tmt_hf_file_renew(struct tmt_node *node, const struct tmt_hf_file *file, uint64_t generation)
{
	bool is_same = file->original && as_hf(node)->original == file->original;
	if (is_same)
		as_hf(node)->generation = generation;
	return is_same;
}

uint64_t tmt_hf_file_generation(const struct tmt_node *node)
{
	return as_hf(node)->generation;
}

static int hf_open(struct tmt_handle *handle, int flags, bool is_new, struct tmt_error *err)
{
	struct hf_node *own = as_hf(handle->node);
	const struct tmt_container *container = handle->node->tree->container;
	if (own->original)
		return tmt_range_open(container->runtime, own->original, 0, own->size,
				      &handle->stream, err);
	if (own->file->shard && own->folder->model->skipped.len > 0)
		tmt_log(TMT_WARNING,
			"%s: .as/hf lacks the entries that are skipped; .meta/index.json names them",
			container->source->name);
	TMT_TRY_LOCKED(&own->lock, err);
	if (!own->stream)
		TMT_TRY(tmt_hf_file_open(own->folder, own->file, &own->stream, err));
	own->users++;
	handle->stream = tmt_stream_ref(own->stream);
	return 0;
}

static void hf_close(struct tmt_handle *handle)
{
	struct hf_node *own = as_hf(handle->node);
	if (own->original || !handle->stream)
		return;
	TMT_LOCKED(&own->lock);
	if (--own->users == 0)
		tmt_stream_unref(TMT_TAKE(own->stream));
}

static void hf_prepare(struct tmt_node *node)
{
	tmt_access_update(node->tree);
}

static void hf_describe(struct tmt_node *node, struct tmt_entry *entry)
{
	if (!as_hf(node)->is_side_file)
		tmt_view_describe(node, as_hf(node)->generation, entry);
	entry->status.st_size = (off_t)as_hf(node)->size;
	entry->is_volatile = tmt_tree_is_writable(node->tree);
}

static void hf_free(struct tmt_node *node)
{
	tmt_hf_folder_unref(as_hf(node)->folder);
}

const struct tmt_node_kind tmt_hf_file_kind = {
	.size = sizeof(struct hf_node),
	.file = &(const struct tmt_file_ops){ .open = hf_open, .close = hf_close },
	.has_derived_permissions = true,
	.prepare = hf_prepare,
	.describe = hf_describe,
	.free = hf_free,
};
