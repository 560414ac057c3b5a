#include "batch/checksums.h"

#include "base/path.h"
#include "batch/pipeline.h"
#include "format/archive/zip.h"
#include "model/array.h"
#include "model/verify.h"

struct piece {
	struct tmt_checksum *checksum;
	int rc;
	struct tmt_error err;
};

struct run {
	struct tmt_checksums *checksums;
	struct tmt_progress *progress;
	size_t next;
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
			.container = selected->model->container,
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
	TMT_AUTOMODEL struct tmt_model *scratch = tmt_model_new();
	if (!scratch)
		return tmt_fail_memory(err);
	struct tmt_format_input input = { container->runtime, source, source->size, scratch };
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
	tmt_arena_absorb(&checksums->arena, &scratch->arena);
	return 0;
}

static int compare_places(const struct tmt_part *a, const struct tmt_part *b)
{
	return tmt_order((uintptr_t)a->source, (uintptr_t)b->source) ?:
		       tmt_order(a->offset, b->offset);
}

static int compare_checksums(const void *left, const void *right)
{
	return compare_places(&((const struct tmt_checksum *)left)->range,
			      &((const struct tmt_checksum *)right)->range);
}

static bool leaves_tensors_out(const struct tmt_options *options)
{
	return options->transform.subdir || options->transform.only.len > 0 ||
	       options->transform.except.len > 0;
}

/* Where options leave tensors out, damage to those must not fail the rest. */
static void drop_unused(struct tmt_checksums *checksums, const struct tmt_models *models)
{
	struct tmt_checksum *all = TMT_ITEMS(&checksums->list, struct tmt_checksum);
	for (size_t i = 0; i < tmt_selected_count(models); i++) {
		const struct tmt_tensor *tensor = tmt_selected_at(models, i)->tensor;
		for (size_t j = 0; j < tensor->part_count; j++) {
			const struct tmt_checksum *used =
				tmt_checksum_of(checksums, &tensor->parts[j]);
			if (used)
				all[used - all].is_used = true;
		}
	}
	size_t kept = 0;
	for (size_t i = 0; i < TMT_ITEM_COUNT(&checksums->list, struct tmt_checksum); i++)
		if (all[i].is_used || !leaves_tensors_out(&all[i].container->options))
			all[kept++] = all[i];
	checksums->list.len = kept * sizeof(*all);
}

int tmt_checksums_find(struct tmt_checksums *checksums, const struct tmt_models *models,
		       struct tmt_progress *progress, struct tmt_error *err)
{
	for (size_t i = 0; i < tmt_selected_count(models); i++)
		find_shards(checksums, tmt_selected_at(models, i));
	for (size_t i = 0; i < tmt_models_count(models); i++) {
		const struct tmt_container *container = tmt_models_at(models, i)->container;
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
	drop_unused(checksums, models);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&checksums->list, struct tmt_checksum); i++)
		progress->total += all[i].range.size;
	return 0;
}

static void work_on(void *context, void *item)
{
	const struct run *run = context;
	struct piece *piece = item;
	const struct tmt_part *range = &piece->checksum->range;
	tmt_stream_meter_scans(&(struct tmt_scan_meter){ &run->progress->done, range->size });
	piece->rc = tmt_verify_digest(piece->checksum->container->runtime, range, &piece->err);
	if (piece->rc < 0 && range->member)
		tmt_error_prefix(&piece->err, "member '%s' of %s", TMT_SHOW(range->name),
				 tmt_path_file_name(range->source->name));
	tmt_stream_meter_scans(NULL);
}

static bool next_piece(void *context, void *out)
{
	struct run *run = context;
	struct piece *piece = out;
	if (run->next == TMT_ITEM_COUNT(&run->checksums->list, struct tmt_checksum))
		return false;
	piece->checksum = TMT_ITEMS(&run->checksums->list, struct tmt_checksum) + run->next++;
	return true;
}

static void finish(void *context, void *item)
{
	struct run *run = context;
	struct piece *piece = item;
	if (piece->rc < 0)
		piece->checksum->failure =
			tmt_arena_printf(&run->checksums->arena, "%s", piece->err.text) ?:
				"it fails its checksum";
}

int tmt_checksums_check(struct tmt_checksums *checksums, struct tmt_progress *progress,
			struct tmt_error *err)
{
	static const struct tmt_pipeline pipeline = { sizeof(struct piece), next_piece, work_on,
						      finish };
	return tmt_pipeline_run(&pipeline, &(struct run){ checksums, progress, 0 }, err);
}

static int compare_to_checksum(const void *key, const void *item)
{
	const struct tmt_part *part = key, *range = &((const struct tmt_checksum *)item)->range;
	int order = compare_places(part, range);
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
