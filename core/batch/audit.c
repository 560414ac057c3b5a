#include "batch/audit.h"

#include "batch/checksums.h"
#include "batch/pipeline.h"
#include "model/layout.h"
#include "model/verify.h"

struct run {
	const struct tmt_audit *audit;
	const struct tmt_batch *batch;
	struct tmt_checksums checksums;
};

static bool has_own_digest(const struct tmt_part *part)
{
	return tmt_digest_kind_of(part->digest) != TMT_DIGEST_UNKNOWN;
}

/* False if checking the part's digest or CRC reads and decodes all of it anyway. */
static bool needs_reading(const struct run *run, const struct tmt_part *part)
{
	bool is_raw = part->encoding == &tmt_encoding_raw && !tmt_part_is_computed(part);
	if (has_own_digest(part))
		return part->digest_is_of_stored && !is_raw;
	const struct tmt_checksum *checksum = tmt_checksum_of(&run->checksums, part);
	return !checksum ||
	       !(is_raw || (!part->shard && part->encoding == checksum->range.encoding));
}

static uint64_t bytes_to_read(const struct run *run, const struct tmt_tensor *tensor)
{
	uint64_t work = 0;
	for (const struct tmt_part *part = tensor->parts; part < tensor->parts + tensor->part_count;
	     part++)
		work += has_own_digest(part) || needs_reading(run, part) ? part->stored_size : 0;
	return work;
}

static int check_part(const struct run *run, struct tmt_runtime *runtime,
		      const struct tmt_part *part, struct tmt_error *err)
{
	const struct tmt_checksum *checksum = tmt_checksum_of(&run->checksums, part);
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
	for (size_t i = 0; i < tensor->part_count; i++)
		TMT_TRY(check_part(run, runtime, &tensor->parts[i], err));
	TMT_TRY(tmt_layout_check(tensor, err));
	return tmt_verify_tensor(runtime, tensor, err);
}

static int work_on(void *context, size_t index, struct tmt_error *err)
{
	const struct run *run = context;
	const struct tmt_selected *selected = tmt_selected_at(run->batch, index);
	tmt_stream_meter_scans(&(struct tmt_scan_meter){ &run->audit->progress->done,
							 bytes_to_read(run, selected->tensor) });
	int rc = check_tensor(run, selected, err);
	tmt_stream_meter_scans(NULL);
	return rc;
}

static void finish(void *context, size_t index, const char *failure)
{
	const struct run *run = context;
	const struct tmt_selected *selected = tmt_selected_at(run->batch, index);
	const struct tmt_tensor *tensor = selected->tensor;
	bool has_checksum = true;
	for (size_t i = 0; i < tensor->part_count; i++)
		has_checksum &= has_own_digest(&tensor->parts[i]) ||
				tmt_checksum_of(&run->checksums, &tensor->parts[i]);
	run->audit->visit_tensor(run->audit->context, selected, has_checksum, failure);
}

static void visit_damaged_entries(const struct tmt_audit *audit,
				  const struct tmt_container *container)
{
	const struct tmt_buffer *list = &container->model->skipped;
	for (size_t i = 0; i < TMT_ITEM_COUNT(list, struct tmt_skipped); i++) {
		const struct tmt_skipped *skipped = TMT_ITEMS(list, struct tmt_skipped) + i;
		struct tmt_error err;
		tmt_error_set(&err, "'%s' is damaged: %s", TMT_SHOW(skipped->name), skipped->why);
		if (skipped->kind == TMT_SKIP_DAMAGED)
			audit->visit_damage(audit->context, container, err.text);
	}
}

static void run_free(struct run *run)
{
	tmt_checksums_free(&run->checksums);
}

int tmt_audit_run(const struct tmt_audit *audit, const struct tmt_batch *batch,
		  struct tmt_error *err)
{
	TMT_CLEANUP(run_free) struct run run = { .audit = audit, .batch = batch };
	for (size_t i = 0; i < tmt_batch_count(batch); i++)
		visit_damaged_entries(audit, tmt_batch_at(batch, i));
	TMT_TRY(tmt_checksums_find(&run.checksums, batch, audit->progress, err));
	for (size_t i = 0; i < tmt_selected_count(batch); i++)
		audit->progress->total += bytes_to_read(&run, tmt_selected_at(batch, i)->tensor);
	TMT_TRY(tmt_checksums_check(&run.checksums, audit->progress, err));

	const struct tmt_checksum *checksums = TMT_ITEMS(&run.checksums.list, struct tmt_checksum);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&run.checksums.list, struct tmt_checksum); i++)
		if (checksums[i].failure)
			audit->visit_damage(audit->context, checksums[i].container,
					    checksums[i].failure);
	return tmt_parallel_loop_run(
		(struct tmt_parallel_loop){ tmt_selected_count(batch), work_on, finish, &run },
		err);
}
