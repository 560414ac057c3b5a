#include "store/recover.h"

#include "base/disk.h"
#include "base/log.h"
#include "model/verify.h"
#include "source/file.h"
#include "store/blob_list.h"
#include "store/new_file.h"
#include "store/store.h"

int tmt_recover_check(struct tmt_runtime *runtime, const struct tmt_model *model,
		      struct tmt_error *err)
{
	if (!model->zt || !model->zt->has_journal)
		return 0;
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor) {
			if (part->shard || part->offset < model->zt->journal.unsynced_from)
				continue;
			int rc = tmt_verify_digest(runtime, part, err);
			if (rc == -EBADMSG)
				return tmt_fail(err, EUCLEAN,
						"tensor '%s' did not reach the disk whole",
						TMT_SHOW(tensor->key));
			if (rc != -ENOTSUP)
				TMT_TRY(rc);
		}
	return 0;
}

static bool is_bad_content(int rc)
{
	return rc == -EUCLEAN || rc == -EBADMSG || rc == -EFBIG;
}

/* A killed writer leaves a file that ends with a page, and an append by upstream's library goes on
 * from there at its alignment. The slots of a manifest with records make a gap of some size. */
enum { PAGE = 4096, MAX_ALIGNMENT = 64 * TMT_KIB, LEAST_GAP = 192 * TMT_KIB, MAX_GAPS = 64 };

/* Adds the number of records that the file had when it ended just before `gap_end`, if it did. */
static int count_records_before(const struct tmt_zt_file *file, uint64_t gap_end, size_t *count,
				struct tmt_error *err)
{
	for (uint64_t end = gap_end / PAGE * PAGE; gap_end - end < MAX_ALIGNMENT; end -= PAGE) {
		char magic[TMT_ZT_MAGIC_SIZE];
		TMT_TRY(tmt_source_read(file->source, magic, sizeof(magic), end - sizeof(magic),
					err));
		if (memcmp(magic, file->version->magic, sizeof(magic)) != 0)
			continue;
		TMT_AUTOMODEL struct tmt_model *earlier = NULL;
		int rc = tmt_format_read(file->version->format, file->runtime, file->source, end,
					 &earlier, err);
		if (rc == 0)
			*count += earlier->zt->records.count;
		return is_bad_content(rc) ? 0 : rc;
	}
	return 0;
}

static int count_records_in_gaps(const struct tmt_model *model, size_t *count,
				 struct tmt_error *err)
{
	const struct tmt_zt_file *file = model->zt;
	uint64_t used = 0;
	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor)
			used = tmt_max(used, part->offset) - used < LEAST_GAP ?
				       tmt_max(used, part->offset + part->stored_size) :
				       used;
	/* Most files have their blobs in order and close together, which needs no sorting to see.
	 */
	if (file->manifest_offset - tmt_min(used, file->manifest_offset) < LEAST_GAP)
		return 0;
	TMT_BUFFER(blobs);
	TMT_FOR_TENSORS(tensor, model)
		tmt_blob_list_add(&blobs, tensor);
	tmt_blob_list_merge(&blobs);
	TMT_TRY(tmt_buffer_check(&blobs, err));
	uint64_t gap_end = file->manifest_offset;
	for (size_t i = TMT_ITEM_COUNT(&blobs, struct tmt_blob) + 1, gaps = 0;
	     i-- > 0 && gaps < MAX_GAPS;) {
		struct tmt_blob blob =
			i > 0 ? TMT_ITEMS(&blobs, struct tmt_blob)[i - 1] : (struct tmt_blob){ 0 };
		if (!tmt_within(blob.offset, blob.length, gap_end))
			continue;
		if (gap_end - blob.offset - blob.length >= LEAST_GAP) {
			TMT_TRY(count_records_before(file, gap_end, count, err));
			gaps++;
		}
		gap_end = blob.offset;
	}
	return 0;
}

int tmt_recover_warn_of_lost_records(const struct tmt_model *model, struct tmt_error *err)
{
	const struct tmt_zt_file *file = model->zt;
	size_t count = 0;
	/* A writer that keeps the status knows of records, or else copies their key. */
	if (file->version && !file->status.records.bytes && tmt_file_is_local(file->source))
		TMT_TRY(count_records_in_gaps(model, &count, err));
	if (count > 0)
		tmt_log(TMT_WARNING,
			"%s: the last %zu change%s of a killed mount %s lost, since another program "
			"wrote to the file before it was repaired",
			file->source->name, count, count == 1 ? "" : "s",
			count == 1 ? "is" : "are");
	else if (file->records.are_overtaken)
		tmt_log(TMT_WARNING,
			"%s: the last second's changes of a killed mount may be lost, since another "
			"program wrote to the file before it was repaired",
			file->source->name);
	return 0;
}

struct search {
	struct tmt_runtime *runtime;
	struct tmt_source *source;
	const struct tmt_zt_version *version;
	struct tmt_model *best;
};

/* A 1.2 trailer does not say where its file starts. Two signs show that it belongs to a file stored
 * within a tensor: a magic number where that file would start, going by its manifest and the end of
 * its blobs; or a last blob that fails its digest at the offset that it claims. */
static int check_start_of_1_2(const struct search *search, const struct tmt_model *model,
			      struct tmt_error *err)
{
	const struct tmt_zt_file *file = model->zt;
	char magic[TMT_ZT_MAGIC_SIZE];
	uint64_t start = file->manifest_offset - file->blobs_end;
	TMT_TRY(tmt_source_read(search->source, magic, sizeof(magic), start, err));
	if (!file->has_journal && start > 0 &&
	    memcmp(magic, search->version->magic, sizeof(magic)) == 0)
		return tmt_malformed(err, "this is a file within the file");

	TMT_FOR_TENSORS(tensor, model)
		TMT_FOR_PARTS(part, tensor)
			if (part->offset + part->stored_size == file->blobs_end) {
				int rc = tmt_verify_digest(search->runtime, part, err);
				return rc == -ENOTSUP ? 0 : rc;
			}
	return 0;
}

/* A tensor may hold a zTensor file, whose footers must not pass for ours. */
static int check_not_embedded(const struct search *search, const struct tmt_model *model,
			      struct tmt_error *err)
{
	const struct tmt_zt_file *file = model->zt;
	if (search->version->manifest_meets_footer)
		return check_start_of_1_2(search, model, err);
	/* An embedded footer's hash can match too: all files that were created empty start with the
	 * same manifest. */
	uint64_t end = file->manifest_offset + file->manifest.len + search->version->footer_size;
	if (!file->has_journal && end != file->size)
		return tmt_malformed(err, "this footer is not behind its manifest");
	return 0;
}

static bool is_newer(const struct tmt_zt_file *file, const struct tmt_zt_file *than)
{
	return file->has_journal && file->journal.session == than->journal.session &&
	       file->journal.generation > than->journal.generation;
}

/* Takes the state that ends at `size` if it is whole and the newest so far. */
static int consider(struct search *search, uint64_t size, struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_TRY(tmt_format_read(search->version->format, search->runtime, search->source, size,
				&model, err));
	if (search->best && !is_newer(model->zt, search->best->zt))
		return 0;
	if (size < search->source->size)
		TMT_TRY(check_not_embedded(search, model, err));
	TMT_TRY(tmt_recover_check(search->runtime, model, err));
	tmt_model_unref(search->best);
	search->best = TMT_TAKE(model);
	return 0;
}

/* The offset at which the search can stop. Slots are reused in no fixed order, so a state with a
 * journal may have a newer one anywhere between its data and itself. */
static uint64_t search_floor(const struct search *search)
{
	if (!search->best)
		return TMT_ZT_MAGIC_SIZE;
	return search->best->zt->has_journal ? search->best->zt->journal.data_end : UINT64_MAX;
}

static int search_backwards(struct search *search, struct tmt_error *err)
{
	const char *magic = search->version->magic;
	const size_t step = TMT_MIB, overlap = TMT_ZT_MAGIC_SIZE - 1;
	TMT_AUTOFREE char *chunk = malloc(step + overlap);
	if (!chunk)
		return tmt_fail_memory(err);
	for (uint64_t end = search->source->size - 1, start; end > search_floor(search);
	     end = start) {
		start = end - tmt_min(end, step);
		uint64_t from = start - tmt_min(start, overlap);
		TMT_TRY(tmt_source_read(search->source, chunk, end - from, from, err));
		const char *found = chunk + (end - from - overlap);
		while ((found = memrchr(chunk, magic[0], (size_t)(found - chunk)))) {
			uint64_t size = from + (uint64_t)(found - chunk) + TMT_ZT_MAGIC_SIZE;
			if (size <= search_floor(search) ||
			    memcmp(found, magic, TMT_ZT_MAGIC_SIZE) != 0)
				continue;
			int rc = consider(search, size, err);
			if (!is_bad_content(rc))
				TMT_TRY(rc);
		}
	}
	return 0;
}

static int find_last_whole_state(struct search *search, struct tmt_error *err)
{
	const struct tmt_format *format;
	TMT_TRY(tmt_format_detect(search->source, &format, err));
	if (format != tmt_zt2.format && format != tmt_zt12.format)
		return tmt_fail(err, ENOTSUP, "only zTensor files can be repaired");
	search->version = format == tmt_zt2.format ? &tmt_zt2 : &tmt_zt12;

	/* A file that is refused for something other than a torn end must not lose its newest
	 * state: that may be one that only a later tensormount understands. */
	int rc = consider(search, search->source->size, err);
	if (rc >= 0)
		return 0;
	if (rc != -EUCLEAN)
		return tmt_fail_in(err, rc, "its end is not torn, so it is left as it is");
	TMT_TRY(search_backwards(search, err));
	if (!search->best)
		return tmt_malformed(err,
				     "it holds no earlier whole state, so it is left as it is");
	return 0;
}

static int save_cut(struct tmt_source *source, struct tmt_repair_report *report,
		    struct tmt_error *err)
{
	uint64_t len = report->size_before - report->size_after;
	TMT_NEW_FILE(cut);
	cut.audience = source->audience;
	TMT_TRY(tmt_new_file_open(&cut, source->name, err));
	TMT_TRY(tmt_disk_truncate(cut.fd, len, err));
	TMT_TRY(tmt_disk_copy(source->fd, report->size_after, cut.fd, 0, len, err));
	for (unsigned number = 1;; number++) {
		TMT_BUFFER(path);
		tmt_buffer_printf(&path, "%s.cut", source->name);
		if (number > 1)
			tmt_buffer_printf(&path, "%u", number);
		TMT_TRY(tmt_buffer_check(&path, err));
		int rc = tmt_new_file_publish(&cut, tmt_buffer_string(&path), false, err);
		if (rc == 0)
			report->cut_path = TMT_TAKE(path.bytes);
		if (rc != -EEXIST)
			return rc;
	}
}

static int cut_back(struct tmt_source *source, struct tmt_repair_report *report,
		    struct tmt_error *err)
{
	struct tmt_monitor *monitor = tmt_file_monitor(source);
	int rc = save_cut(source, report, err);
	if (rc < 0)
		return tmt_fail_in(err, rc,
				   "cannot keep what would be cut, so it is left as it is");
	TMT_TRY(tmt_monitor_begin_write(monitor, report->size_before, err));
	rc = tmt_disk_truncate(source->fd, report->size_after, err);
	tmt_monitor_end_write(monitor, TMT_NO_SPAN, 0);
	return rc < 0 ? rc : tmt_disk_sync(source->fd, err);
}

int tmt_repair(struct tmt_runtime *runtime, struct tmt_source *source,
	       struct tmt_repair_report *report, struct tmt_error *err)
{
	struct search search = { .runtime = runtime, .source = source };
	int rc = find_last_whole_state(&search, err);
	TMT_AUTOMODEL struct tmt_model *whole = search.best;
	*report = (struct tmt_repair_report){ .size_before = source->size };
	if (rc < 0 || !whole)
		return tmt_negative(rc);

	report->size_after = whole->zt->size;
	report->tensors = tmt_model_count(whole);
	report->records = whole->zt->records.count;
	if (report->records > 0 && whole->zt->why_read_only)
		return tmt_fail(err, EROFS, "its last changes cannot be put into its manifest: %s",
				whole->zt->why_read_only);
	if (report->size_after < report->size_before)
		TMT_TRY(cut_back(source, report, err));
	return report->records > 0 ? tmt_store_merge_records(source, whole->zt, err) : 0;
}
