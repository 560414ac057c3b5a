#include "batch/audit.h"

#include "base/path.h"
#include "batch/pipeline.h"
#include "format/archive/zip.h"
#include "model/expression/chunked.h"
#include "model/expression/patched.h"
#include "model/layout.h"
#include "model/transform/selection.h"
#include "model/verify.h"

/* A checksum that covers more or less than one tensor: a zTensor shard's digest, or the CRC of a
 * member of a zip archive. These are checked first, and then the tensors. */
struct checksum {
	const struct tmt_container *container;
	struct tmt_part range; /* the bytes that it covers; `name` is a member's */
	bool is_used;	       /* a selected tensor lies in those bytes */
	const char *failure;   /* NULL if they match it */
};

struct run {
	const struct tmt_audit *audit;
	const struct tmt_batch *batch;
	struct tmt_buffer checksums; /* struct checksum, by source and offset */
	struct tmt_arena arena;
	size_t next, count; /* of the checksums, and later of the tensors */
};

/* The check of one checksum or tensor. */
struct piece {
	size_t index;
	int rc;
	struct tmt_error err;
};

static int compare_offsets(const struct tmt_part *a, const struct tmt_part *b)
{
	return tmt_order((uintptr_t)a->source, (uintptr_t)b->source) ?:
		       tmt_order(a->offset, b->offset);
}

static int compare_checksums(const void *left, const void *right)
{
	return compare_offsets(&((const struct checksum *)left)->range,
			       &((const struct checksum *)right)->range);
}

static int compare_to_checksum(const void *key, const void *item)
{
	const struct tmt_part *part = key, *range = &((const struct checksum *)item)->range;
	int order = compare_offsets(part, range);
	bool is_within =
		order >= 0 && part->source == range->source &&
		tmt_within(part->offset - range->offset, part->stored_size, range->stored_size);
	return is_within ? 0 : order ?: 1;
}

/* The checksum that covers all of a part's stored bytes, or NULL. */
static struct checksum *checksum_of(const struct run *run, const struct tmt_part *part)
{
	return bsearch(part, tmt_buffer_span(&run->checksums).bytes,
		       TMT_ITEM_COUNT(&run->checksums, struct checksum), sizeof(struct checksum),
		       compare_to_checksum);
}

static void find_shards(struct run *run, const struct tmt_selected *selected)
{
	TMT_FOR_PARTS(part, selected->tensor) {
		if (!part->shard || !part->source ||
		    tmt_digest_kind_of(part->shard->digest) == TMT_DIGEST_UNKNOWN)
			continue;
		struct checksum checksum = {
			.container = selected->container,
			.range = tmt_part_of_range(part->source, 0, part->shard->size),
		};
		checksum.range.shard = part->shard;
		tmt_buffer_add(&run->checksums, &checksum, sizeof(checksum));
	}
}

static int find_members(struct run *run, const struct tmt_container *container,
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
	TMT_FOR_ZIP_MEMBERS(member, &zip) {
		struct checksum checksum = { .container = container };
		if (member->stored_size == 0 ||
		    tmt_zip_part(&zip, member, true, &checksum.range, err) < 0 ||
		    !checksum.range.member)
			continue;
		checksum.range.name = member->name;
		tmt_buffer_add(&run->checksums, &checksum, sizeof(checksum));
	}
	tmt_arena_absorb(&run->arena, &holder->arena);
	return 0;
}

/* Where options leave tensors out, damage to those must not fail the rest. */
static void drop_unused(struct run *run)
{
	TMT_FOR_ITEMS(struct tmt_selected, selected, &run->batch->selected)
		TMT_FOR_PARTS(part, selected->tensor) {
			struct checksum *checksum = checksum_of(run, part);
			if (checksum)
				checksum->is_used = true;
		}
	struct checksum *all = TMT_ITEMS(&run->checksums, struct checksum);
	size_t kept = 0;
	TMT_FOR_ITEMS(struct checksum, checksum, &run->checksums)
		if (checksum->is_used)
			all[kept++] = *checksum;
	run->checksums.len = kept * sizeof(struct checksum);
}

static int find_checksums(struct run *run, struct tmt_error *err)
{
	TMT_FOR_ITEMS(struct tmt_selected, selected, &run->batch->selected)
		find_shards(run, selected);
	TMT_FOR_ITEMS(struct tmt_container *, container, &run->batch->containers)
		TMT_FOR_ITEMS(struct tmt_source *, source, &(*container)->model->sources)
			TMT_TRY(find_members(run, *container, *source, err));
	TMT_TRY(tmt_buffer_check(&run->checksums, err));
	tmt_buffer_sort(&run->checksums, sizeof(struct checksum), compare_checksums);

	struct checksum *all = TMT_ITEMS(&run->checksums, struct checksum);
	size_t kept = 0;
	TMT_FOR_ITEMS(struct checksum, checksum, &run->checksums)
		if (kept == 0 || compare_checksums(&all[kept - 1], checksum) != 0)
			all[kept++] = *checksum;
	run->checksums.len = kept * sizeof(*all);
	const struct tmt_transform_options *options = &run->batch->root->options.transform;
	if (options->subdir || tmt_selection_has_globs(options))
		drop_unused(run);
	return 0;
}

static bool next_piece(void *context, void *out)
{
	struct run *run = context;
	struct piece *piece = out;
	piece->index = run->next++;
	return piece->index < run->count;
}

static void work_on_checksum(void *context, void *item)
{
	const struct run *run = context;
	struct piece *piece = item;
	const struct checksum *checksum =
		TMT_ITEMS(&run->checksums, struct checksum) + piece->index;
	const struct tmt_part *range = &checksum->range;
	tmt_stream_meter_scans(
		&(struct tmt_scan_meter){ &run->audit->progress->done, range->size });
	piece->rc = tmt_verify_digest(checksum->container->runtime, range, &piece->err);
	if (piece->rc < 0 && range->member)
		tmt_error_prefix(&piece->err, "member '%s' of %s", TMT_SHOW(range->name),
				 tmt_path_file_name(range->source->name));
	tmt_stream_meter_scans(NULL);
}

static void finish_checksum(void *context, void *item)
{
	struct run *run = context;
	const struct piece *piece = item;
	struct checksum *checksum = TMT_ITEMS(&run->checksums, struct checksum) + piece->index;
	if (piece->rc < 0)
		checksum->failure = tmt_arena_printf(&run->arena, "%s", piece->err.text) ?:
					    "it fails its checksum";
}

static bool has_own_digest(const struct tmt_part *part)
{
	return tmt_digest_kind_of(part->digest) != TMT_DIGEST_UNKNOWN;
}

/* False if checking the part's digest or CRC reads and decodes all of it anyway. */
static bool needs_reading(const struct run *run, const struct tmt_part *part)
{
	bool is_raw = part->encoding == &tmt_encoding_raw && !tmt_part_is_computed(part);
	if (tmt_part_chunks(part))
		return !tmt_part_chunks(part)->has_checksums ||
		       run->batch->root->options.noverify || tmt_part_chunks(part)->fill;
	if (has_own_digest(part))
		return part->digest_is_of_stored && !is_raw;
	const struct checksum *checksum = checksum_of(run, part);
	return !checksum ||
	       !(is_raw || (!part->shard && part->encoding == checksum->range.encoding));
}

static uint64_t bytes_to_read(const struct run *run, const struct tmt_tensor *tensor)
{
	uint64_t work = 0;
	TMT_FOR_PARTS(part, tensor)
		work += has_own_digest(part) || tmt_part_chunks(part) || needs_reading(run, part) ?
				part->stored_size :
				0;
	return work;
}

static int check_part(const struct run *run, struct tmt_runtime *runtime,
		      const struct tmt_part *part, struct tmt_error *err)
{
	const struct checksum *checksum = checksum_of(run, part);
	if (part->fault.bytes)
		return tmt_malformed(err, "%.*s", (int)part->fault.len, part->fault.bytes);
	if (checksum && checksum->failure && !has_own_digest(part) && part->stored_size > 0)
		return tmt_malformed(err, "%s", checksum->failure);
	return needs_reading(run, part) ? tmt_verify_readable(runtime, part, err) : 0;
}

static int check_tensor(const struct run *run, const struct tmt_selected *selected,
			struct tmt_error *err)
{
	const struct tmt_tensor *tensor = selected->tensor;
	struct tmt_runtime *runtime = selected->container->runtime;
	TMT_FOR_PARTS(part, tensor)
		TMT_TRY(check_part(run, runtime, part, err));
	TMT_TRY(tmt_layout_check(tensor, err));
	return tmt_verify_tensor(runtime, tensor, err);
}

static void work_on_tensor(void *context, void *item)
{
	const struct run *run = context;
	struct piece *piece = item;
	const struct tmt_selected *selected = tmt_selected_at(run->batch, piece->index);
	tmt_stream_meter_scans(&(struct tmt_scan_meter){ &run->audit->progress->done,
							 bytes_to_read(run, selected->tensor) });
	piece->rc = check_tensor(run, selected, &piece->err);
	tmt_stream_meter_scans(NULL);
}

static void finish_tensor(void *context, void *item)
{
	const struct run *run = context;
	const struct piece *piece = item;
	const struct tmt_selected *selected = tmt_selected_at(run->batch, piece->index);
	bool has_checksum = true;
	TMT_FOR_PARTS(part, selected->tensor)
		has_checksum &= has_own_digest(tmt_part_unpatch(part, NULL)) ||
				checksum_of(run, part) ||
				(tmt_part_chunks(part) && tmt_part_chunks(part)->has_checksums);
	run->audit->visit_tensor(run->audit->context, selected, has_checksum,
				 piece->rc < 0 ? piece->err.text : NULL);
}

static void visit_damaged_entries(const struct tmt_audit *audit,
				  const struct tmt_container *container)
{
	TMT_FOR_SKIPPED(skipped, container->model) {
		struct tmt_error err;
		tmt_error_set(&err, "'%s' is damaged: %s", TMT_SHOW(skipped->name), skipped->why);
		if (skipped->kind == TMT_SKIP_DAMAGED)
			audit->visit_damage(audit->context, container, err.text);
	}
}

static void check_side_files(const struct tmt_audit *audit, const struct tmt_container *container)
{
	TMT_FOR_SIDE_FILES(file, container->model)
	{
		struct tmt_error err;
		if (tmt_verify_readable(container->runtime, file->parts, &err) == 0 &&
		    tmt_verify_tensor(container->runtime, file, &err) == 0)
			continue;
		tmt_error_prefix(&err, "side file '%s'", TMT_SHOW(file->name));
		audit->visit_damage(audit->context, container, err.text);
	}
}

static void run_free(struct run *run)
{
	tmt_buffer_free(&run->checksums);
	tmt_arena_free(&run->arena);
}

int tmt_audit_run(const struct tmt_audit *audit, const struct tmt_batch *batch,
		  struct tmt_error *err)
{
	static const struct tmt_pipeline checksums = { sizeof(struct piece), next_piece,
						       work_on_checksum, finish_checksum };
	static const struct tmt_pipeline tensors = { sizeof(struct piece), next_piece,
						     work_on_tensor, finish_tensor };
	TMT_CLEANUP(run_free) struct run run = { .audit = audit, .batch = batch };
	for (size_t i = 0; i < tmt_batch_count(batch); i++) {
		visit_damaged_entries(audit, tmt_batch_at(batch, i));
		check_side_files(audit, tmt_batch_at(batch, i));
	}
	TMT_TRY(find_checksums(&run, err));
	TMT_FOR_ITEMS(struct checksum, checksum, &run.checksums)
		audit->progress->total += checksum->range.size;
	TMT_FOR_ITEMS(struct tmt_selected, selected, &batch->selected)
		audit->progress->total += bytes_to_read(&run, selected->tensor);

	run.count = TMT_ITEM_COUNT(&run.checksums, struct checksum);
	TMT_TRY(tmt_pipeline_run(&checksums, &run, err));
	TMT_FOR_ITEMS(struct checksum, checksum, &run.checksums)
		if (checksum->failure)
			audit->visit_damage(audit->context, checksum->container, checksum->failure);
	run.next = 0;
	run.count = tmt_selected_count(batch);
	return tmt_pipeline_run(&tensors, &run, err);
}
