#include "batch/checksums.h"

#include "base/path.h"
#include "batch/pipeline.h"
#include "format/archive/zip.h"
#include "model/array.h"
#include "model/transform/selection.h"
#include "model/verify.h"

struct run {
	struct tmt_checksums *checksums;
	struct tmt_progress *progress;
};

void tmt_checksums_free(struct tmt_checksums *checksums)
{
	tmt_buffer_free(&checksums->list);
	tmt_arena_free(&checksums->arena);
}

static void find_shards(struct tmt_checksums *checksums, const struct tmt_selected *selected)
{
	for (size_t i = 0; i < selected->tensor->part_count; i++) {
		const struct tmt_part *part = &selected->tensor->parts[i];
		if (!part->shard || !part->source ||
		    tmt_digest_kind_of(part->shard->digest) == TMT_DIGEST_UNKNOWN)
			continue;
		struct tmt_checksum checksum = {
			.container = selected->container,
			.range = tmt_part_of_range(part->source, 0, part->shard->size),
		};
		checksum.range.shard = part->shard;
		tmt_buffer_add(&checksums->list, &checksum, sizeof(checksum));
	}
}

static int find_members(struct tmt_checksums *checksums, const struct tmt_container *container,
			struct tmt_source *source, struct tmt_error *err)
{
	const struct tmt_format *format;
	if (tmt_format_detect(source, &format, err) < 0 || format != &tmt_format_zip)
		return 0;
	TMT_AUTOMODEL struct tmt_model *holder = tmt_model_new();
	if (!holder)
		return tmt_fail_memory(err);
	struct tmt_format_input input = { container->runtime, source, source->size, holder };
	struct tmt_zip zip;
	TMT_TRY(tmt_zip_open(&input, &zip, err));
	for (const struct tmt_zip_member *member = zip.members; member < zip.members + zip.count;
	     member++) {
		struct tmt_checksum checksum = { .container = container };
		if (member->stored_size == 0 ||
		    tmt_zip_part(&zip, member, true, &checksum.range, err) < 0 ||
		    !checksum.range.member)
			continue;
		checksum.range.name = member->name;
		tmt_buffer_add(&checksums->list, &checksum, sizeof(checksum));
	}
	tmt_arena_absorb(&checksums->arena, &holder->arena);
	return 0;
}

static int compare_offsets(const struct tmt_part *a, const struct tmt_part *b)
{
	return tmt_order((uintptr_t)a->source, (uintptr_t)b->source) ?:
		       tmt_order(a->offset, b->offset);
}

static int compare_checksums(const void *left, const void *right)
{
	return compare_offsets(&((const struct tmt_checksum *)left)->range,
			       &((const struct tmt_checksum *)right)->range);
}

/* Where options leave tensors out, damage to those must not fail the rest. */
static void drop_unused(struct tmt_checksums *checksums, const struct tmt_batch *batch)
{
	struct tmt_checksum *all = TMT_ITEMS(&checksums->list, struct tmt_checksum);
	for (size_t i = 0; i < tmt_selected_count(batch); i++) {
		const struct tmt_tensor *tensor = tmt_selected_at(batch, i)->tensor;
		for (size_t j = 0; j < tensor->part_count; j++) {
			const struct tmt_checksum *used =
				tmt_checksum_of(checksums, &tensor->parts[j]);
			if (used)
				all[used - all].is_used = true;
		}
	}
	size_t kept = 0;
	for (size_t i = 0; i < TMT_ITEM_COUNT(&checksums->list, struct tmt_checksum); i++)
		if (all[i].is_used)
			all[kept++] = all[i];
	checksums->list.len = kept * sizeof(*all);
}

int tmt_checksums_find(struct tmt_checksums *checksums, const struct tmt_batch *batch,
		       struct tmt_progress *progress, struct tmt_error *err)
{
	for (size_t i = 0; i < tmt_selected_count(batch); i++)
		find_shards(checksums, tmt_selected_at(batch, i));
	for (size_t i = 0; i < tmt_batch_count(batch); i++) {
		const struct tmt_container *container = tmt_batch_at(batch, i);
		const struct tmt_buffer *sources = &container->model->sources;
		for (size_t j = 0; j < TMT_ITEM_COUNT(sources, struct tmt_source *); j++)
			TMT_TRY(find_members(checksums, container,
					     TMT_ITEMS(sources, struct tmt_source *)[j], err));
	}
	TMT_TRY(tmt_buffer_check(&checksums->list, err));
	tmt_buffer_sort(&checksums->list, sizeof(struct tmt_checksum), compare_checksums);

	struct tmt_checksum *all = TMT_ITEMS(&checksums->list, struct tmt_checksum);
	size_t kept = 0;
	for (size_t i = 0; i < TMT_ITEM_COUNT(&checksums->list, struct tmt_checksum); i++)
		if (kept == 0 || compare_checksums(&all[kept - 1], &all[i]) != 0)
			all[kept++] = all[i];
	checksums->list.len = kept * sizeof(*all);
	const struct tmt_transform_options *options = &batch->root->options.transform;
	if (options->subdir || tmt_selection_has_globs(options))
		drop_unused(checksums, batch);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&checksums->list, struct tmt_checksum); i++)
		progress->total += all[i].range.size;
	return 0;
}

static int check(void *context, size_t index, struct tmt_error *err)
{
	const struct run *run = context;
	const struct tmt_checksum *checksum =
		TMT_ITEMS(&run->checksums->list, struct tmt_checksum) + index;
	const struct tmt_part *range = &checksum->range;
	tmt_stream_meter_scans(&(struct tmt_scan_meter){ &run->progress->done, range->size });
	int rc = tmt_verify_digest(checksum->container->runtime, range, err);
	if (rc < 0 && range->member)
		tmt_error_prefix(err, "member '%s' of %s", TMT_SHOW(range->name),
				 tmt_path_file_name(range->source->name));
	tmt_stream_meter_scans(NULL);
	return rc;
}

static void record(void *run, size_t index, const char *failure)
{
	struct tmt_checksums *checksums = ((struct run *)run)->checksums;
	if (failure)
		TMT_ITEMS(&checksums->list, struct tmt_checksum)
	[index].failure =
		tmt_arena_printf(&checksums->arena, "%s", failure) ?: "it fails its checksum";
}

int tmt_checksums_check(struct tmt_checksums *checksums, struct tmt_progress *progress,
			struct tmt_error *err)
{
	struct run run = { checksums, progress };
	size_t count = TMT_ITEM_COUNT(&checksums->list, struct tmt_checksum);
	return tmt_parallel_loop_run((struct tmt_parallel_loop){ count, check, record, &run }, err);
}

static int compare_to_checksum(const void *key, const void *item)
{
	const struct tmt_part *part = key, *range = &((const struct tmt_checksum *)item)->range;
	int order = compare_offsets(part, range);
	bool is_within =
		order >= 0 && part->source == range->source &&
		tmt_within(part->offset - range->offset, part->stored_size, range->stored_size);
	return is_within ? 0 : order ?: 1;
}

const struct tmt_checksum *tmt_checksum_of(const struct tmt_checksums *checksums,
					   const struct tmt_part *part)
{
	return bsearch(part, tmt_buffer_span(&checksums->list).bytes,
		       TMT_ITEM_COUNT(&checksums->list, struct tmt_checksum),
		       sizeof(struct tmt_checksum), compare_to_checksum);
}
