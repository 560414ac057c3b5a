#include "batch/audit.h"

#include "batch/checksums.h"
#include "batch/pipeline.h"
#include "model/layout.h"
#include "model/verify.h"

struct piece {
	const struct tmt_selected *selected;
	int rc;
	struct tmt_error err;
};

struct run {
	const struct tmt_audit *audit;
	const struct tmt_models *models;
	struct tmt_checksums checksums;
	size_t next;
};

static bool has_own_digest(const struct tmt_part *part)
{
	return tmt_digest_kind_of(part->digest) != TMT_DIGEST_UNKNOWN;
}

/* Whether checking a digest or a CRC does not already read and decode the part. */
static bool needs_reading(const struct run *run, const struct tmt_part *part)
{
	bool is_raw = part->encoding == &tmt_encoding_raw && !(part->view && part->view->open);
	if (has_own_digest(part))
		return part->digest_is_of_stored && !is_raw;
	const struct tmt_checksum *checksum = tmt_checksum_of(&run->checksums, part);
	return !checksum ||
	       !(is_raw || (!part->shard && part->encoding == checksum->range.encoding));
}

static uint64_t work_of(const struct run *run, const struct tmt_tensor *tensor)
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
	struct tmt_runtime *runtime = selected->model->container->runtime;
	for (size_t i = 0; i < tensor->part_count; i++)
		TMT_TRY(check_part(run, runtime, &tensor->parts[i], err));
	TMT_TRY(tmt_layout_check(tensor, err));
	return tmt_verify_tensor(runtime, tensor, err);
}

static bool next_piece(void *context, void *out)
{
	struct run *run = context;
	if (run->next == tmt_selected_count(run->models))
		return false;
	((struct piece *)out)->selected = tmt_selected_at(run->models, run->next++);
	return true;
}

static void work_on(void *context, void *item)
{
	const struct run *run = context;
	struct piece *piece = item;
	tmt_stream_meter_scans(&(struct tmt_scan_meter){ &run->audit->progress->done,
							 work_of(run, piece->selected->tensor) });
	piece->rc = check_tensor(run, piece->selected, &piece->err);
	tmt_stream_meter_scans(NULL);
}

static void finish(void *context, void *item)
{
	const struct run *run = context;
	const struct piece *piece = item;
	const struct tmt_tensor *tensor = piece->selected->tensor;
	bool has_checksum = true;
	for (size_t i = 0; i < tensor->part_count; i++)
		has_checksum &= has_own_digest(&tensor->parts[i]) ||
				tmt_checksum_of(&run->checksums, &tensor->parts[i]);
	run->audit->visit_tensor(run->audit->context, piece->selected, has_checksum,
				 piece->rc < 0 ? piece->err.text : NULL);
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

int tmt_audit_run(const struct tmt_audit *audit, const struct tmt_models *models,
		  struct tmt_error *err)
{
	static const struct tmt_pipeline pipeline = { sizeof(struct piece), next_piece, work_on,
						      finish };
	TMT_CLEANUP(run_free) struct run run = { .audit = audit, .models = models };
	for (size_t i = 0; i < tmt_models_count(models); i++)
		visit_damaged_entries(audit, tmt_models_at(models, i)->container);
	TMT_TRY(tmt_checksums_find(&run.checksums, models, audit->progress, err));
	for (size_t i = 0; i < tmt_selected_count(models); i++)
		audit->progress->total += work_of(&run, tmt_selected_at(models, i)->tensor);
	TMT_TRY(tmt_checksums_check(&run.checksums, audit->progress, err));

	const struct tmt_checksum *checksums = TMT_ITEMS(&run.checksums.list, struct tmt_checksum);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&run.checksums.list, struct tmt_checksum); i++)
		if (checksums[i].failure)
			audit->visit_damage(audit->context, checksums[i].container,
					    checksums[i].failure);
	return tmt_pipeline_run(&pipeline, &run, err);
}
