/* Finds the files that a zTensor 2 container keeps parts in. */
#include "base/log.h"
#include "base/path.h"
#include "model/part_stream.h"
#include "open/load.h"

#include <dirent.h>

struct finder {
	struct tmt_runtime *runtime;
	struct tmt_source *root;
	struct tmt_shard *shard;
	struct tmt_source *found;
};

static int try_file(struct finder *finder, const char *name, bool check_digest,
		    struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	const struct tmt_format *format;
	TMT_TRY(tmt_source_open_sibling(finder->root, name, &source, err));
	if (source->size != finder->shard->size)
		return tmt_malformed(err, "it has %" PRIu64 " bytes instead of %" PRIu64,
				     source->size, finder->shard->size);
	TMT_TRY(tmt_format_detect(source, &format, err));
	if (format != &tmt_format_zt2)
		return tmt_malformed(err, "it is not a zTensor 2 file");
	TMT_TRY(tmt_format_read(format, finder->runtime, source, source->size, &model, err));
	if (check_digest) {
		struct tmt_chunk whole = tmt_shard_chunk(finder->shard, source);
		TMT_TRY(tmt_chunk_check(finder->runtime, &whole, err));
	}
	finder->found = TMT_TAKE(source);
	return 0;
}

/* A transient failure says nothing about the shard, and must not become a fault of its tensors. */
static bool is_transient(const struct finder *finder, int rc)
{
	return tmt_source_failure_is_transient(finder->root, rc);
}

static int try_by_digest(struct finder *finder, struct tmt_error *err)
{
	TMT_BUFFER(path);
	struct tmt_error why;
	tmt_buffer_add_string(&path, "blobs/");
	tmt_buffer_add_span(&path, finder->shard->digest);
	TMT_TRY(tmt_buffer_check(&path, err));
	*(char *)memchr(path.bytes, ':', path.len) = '/';
	int rc = try_file(finder, tmt_buffer_string(&path), false, &why);
	return is_transient(finder, rc) ? tmt_fail(err, -rc, "%s", why.text) : 0;
}

/* For a root that was renamed. Only a file of the right size is hashed. */
static void try_every_neighbour(struct finder *finder)
{
	TMT_BUFFER(path);
	struct tmt_error ignored;
	if (finder->root->fd < 0 || finder->root->is_remote ||
	    tmt_digest_kind_of(finder->shard->digest) == TMT_DIGEST_UNKNOWN)
		return;
	DIR *directory = opendir(tmt_path_beside(&path, finder->root->name, "."));
	if (!directory)
		return;
	for (struct dirent *entry; !finder->found && (entry = readdir(directory));)
		if (tmt_span_ends(tmt_span_of(entry->d_name), ".zt"))
			try_file(finder, entry->d_name, true, &ignored);
	closedir(directory);
}

/* On failure, explains why the file of the usual name would not do. */
static int find_shard(struct finder *finder, bool may_search, struct tmt_error *err)
{
	TMT_BUFFER(name);
	const char *root_name = tmt_path_file_name(finder->root->name);
	const char *extension = strrchr(root_name, '.');
	bool has_extension = extension && extension != root_name;
	tmt_buffer_add(&name, root_name,
		       has_extension ? (size_t)(extension - root_name) : strlen(root_name));
	tmt_buffer_printf(&name, "-%s.zt", TMT_SHOW(finder->shard->name));
	TMT_TRY(tmt_buffer_check(&name, err));

	int rc = try_file(finder, tmt_buffer_string(&name), false, err);
	if (rc < 0 && !is_transient(finder, rc))
		rc = try_by_digest(finder, err) ?: rc;
	if (!finder->found && !is_transient(finder, rc) && may_search)
		try_every_neighbour(finder);
	return finder->found ? 0 : tmt_fail_in(err, rc, "shard %s", tmt_buffer_string(&name));
}

/* The result of looking for one shard: its source, or the fault that its parts get. */
struct outcome {
	struct tmt_source *source;
	struct tmt_span fault;
};

int tmt_zt_shards_resolve(struct tmt_container *container, struct tmt_error *err)
{
	/* A manifest may list any number of shards, and each search reads the directory. */
	enum { MAX_FAILED_SEARCHES = 8 };
	struct tmt_model *model = container->model;
	const struct tmt_zt_file *zt = model->zt;
	if (!zt || zt->shard_count == 0)
		return 0;
	TMT_AUTOFREE struct outcome *outcomes = calloc(zt->shard_count, sizeof(*outcomes));
	if (!outcomes)
		return tmt_fail_memory(err);

	for (size_t i = 0, missing = 0; i < zt->shard_count; i++) {
		struct finder finder = { container->runtime, container->source, &zt->shards[i],
					 NULL };
		int rc = find_shard(&finder, missing < MAX_FAILED_SEARCHES, err);
		TMT_AUTOSOURCE struct tmt_source *found = finder.found;
		if (found) {
			TMT_TRY(tmt_model_hold(model, found, err));
			outcomes[i].source = found;
			continue;
		}
		if (is_transient(&finder, rc))
			return rc;
		outcomes[i].fault = tmt_arena_copy(&model->arena, tmt_span_of(err->text));
		if (!outcomes[i].fault.bytes)
			return tmt_fail_memory(err);
		if (missing++ < MAX_FAILED_SEARCHES)
			tmt_log_once(TMT_WARNING, "%s: %s", finder.root->name, err->text);
	}

	TMT_FOR_TENSORS(tensor, model) {
		TMT_FOR_PARTS(part, tensor) {
			if (!part->shard)
				continue;
			part->source = outcomes[part->shard - zt->shards].source;
			if (!part->source)
				part->fault = outcomes[part->shard - zt->shards].fault;
		}
	}
	return 0;
}
