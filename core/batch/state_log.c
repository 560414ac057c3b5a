#include "batch/state_log.h"

#include "overlay/record.h"
#include "store/blob_list.h"
#include "store/compact.h"

void tmt_state_log_free(struct tmt_state_log *log)
{
	tmt_history_free(&log->history);
	tmt_buffer_free(&log->rows);
}

/* A tensor, by the hashes of its name and of all else about it. */
struct summary {
	uint64_t name, content;
	bool is_hidden; /* an overlay removes it from its base */
};

static uint64_t hash_span(struct tmt_span span, uint64_t seed)
{
	return tmt_hash(span.bytes ?: "", span.len, seed);
}

static int compare_names(const void *left, const void *right)
{
	return tmt_order(((const struct summary *)left)->name,
			 ((const struct summary *)right)->name);
}

/* An overlay may have both an object and an entry for one tensor. */
static void join_repeats(struct tmt_buffer *summaries)
{
	struct summary *all = TMT_ITEMS(summaries, struct summary);
	size_t kept = 0;
	tmt_buffer_sort(summaries, sizeof(*all), compare_names);
	TMT_FOR_ITEMS(struct summary, summary, summaries) {
		if (kept == 0 || all[kept - 1].name != summary->name) {
			all[kept++] = *summary;
			continue;
		}
		all[kept - 1].content += summary->content;
		all[kept - 1].is_hidden &= summary->is_hidden;
	}
	summaries->len = kept * sizeof(*all);
}

static void summarize(const struct tmt_model *model, struct tmt_buffer *out)
{
	TMT_FOR_TENSORS(tensor, model) {
		struct summary summary = { hash_span(tensor->key, 0), tmt_tensor_hash(tensor),
					   false };
		if (tmt_cbor_count(tensor->attributes) > 0)
			summary.content = hash_span(tensor->attributes, summary.content);
		tmt_buffer_add(out, &summary, sizeof(summary));
	}
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(tmt_cbor_get(
		tmt_cbor_get(model->attributes, TMT_OVERLAY_KEY), TMT_OVERLAY_ENTRIES_KEY));
	for (struct tmt_span key, entry; tmt_attributes_next(&cursor, &key, &entry);) {
		struct summary summary = { hash_span(tmt_span_after(key, tmt_span_starts(key, "=")),
						     0),
					   hash_span(entry, 0), tmt_cbor_is_null(entry) };
		tmt_buffer_add(out, &summary, sizeof(summary));
	}
	join_repeats(out);
}

/* Either may be NULL. What an overlay no longer hides is back. */
static void count_change(struct tmt_state_row *row, const struct summary *before,
			 const struct summary *after)
{
	bool was_there = before ? !before->is_hidden : after->is_hidden;
	bool is_there = after ? !after->is_hidden : before->is_hidden;
	row->tensors += after && is_there;
	row->added += !was_there && is_there;
	row->removed += was_there && !is_there;
	row->changed += was_there && is_there && before->content != after->content;
}

static void count_changes(struct tmt_state_row *row, const struct tmt_buffer *before,
			  const struct tmt_buffer *after)
{
	const struct summary *old = TMT_ITEMS(before, struct summary),
			     *new = TMT_ITEMS(after, struct summary);
	size_t old_count = TMT_ITEM_COUNT(before, struct summary),
	       new_count = TMT_ITEM_COUNT(after, struct summary);
	for (size_t i = 0, j = 0; i < old_count || j < new_count;) {
		int order = i == old_count ? 1 :
			    j == new_count ? -1 :
					     compare_names(&old[i], &new[j]);
		count_change(row, order <= 0 ? &old[i++] : NULL, order >= 0 ? &new[j++] : NULL);
	}
}

/* A run of bytes, and the one row that uses them, or SHARED. */
struct use {
	uint64_t start, end;
	size_t row;
};

#define SHARED SIZE_MAX

static void add_use(struct tmt_buffer *out, struct use use)
{
	if (use.end > use.start)
		tmt_buffer_add(out, &use, sizeof(use));
}

/* Lays a row's merged blobs over the uses so far, which are sorted and do not overlap. */
static void add_uses(struct tmt_buffer *uses, const struct tmt_buffer *blobs, size_t row)
{
	TMT_BUFFER(merged);
	struct use *old = TMT_ITEMS(uses, struct use);
	size_t next = 0, count = TMT_ITEM_COUNT(uses, struct use);
	TMT_FOR_ITEMS(struct tmt_blob, blob, blobs) {
		uint64_t at = blob->offset, end = at + blob->length;
		for (; next < count && old[next].start < end; next++) {
			struct use *use = &old[next];
			add_use(&merged,
				(struct use){ use->start, tmt_min(use->end, at), use->row });
			add_use(&merged, (struct use){ at, use->start, row });
			add_use(&merged, (struct use){ tmt_max(use->start, at),
						       tmt_min(use->end, end), SHARED });
			at = tmt_max(at, use->end);
			if (use->end > end) {
				use->start = end;
				break;
			}
		}
		add_use(&merged, (struct use){ at, end, row });
	}
	for (; next < count; next++)
		add_use(&merged, old[next]);
	merged.failed |= uses->failed || blobs->failed;
	TMT_SWAP(*uses, merged);
}

struct maker {
	struct tmt_state_log *log;
	struct tmt_buffer *previous; /* struct summary */
	struct tmt_buffer *uses,
		*lasting_uses; /* by all rows, and by those that compacting keeps */
};

static bool is_automatic(const struct tmt_state_row *row)
{
	return row->state && tmt_state_is_automatic(row->state->name);
}

static int add_row(struct maker *maker, struct tmt_state_row row, const struct tmt_model *model,
		   struct tmt_error *err)
{
	TMT_BUFFER(summaries);
	TMT_BUFFER(blobs);
	summarize(model, &summaries);
	TMT_TRY(tmt_buffer_check(&summaries, err));
	count_changes(&row, maker->previous, &summaries);
	TMT_SWAP(*maker->previous, summaries);
	TMT_FOR_TENSORS(tensor, model)
		if (!tmt_tensor_fault(tensor).bytes)
			tmt_blob_list_add(&blobs, tensor);
	tmt_blob_list_merge(&blobs);
	size_t number = TMT_ITEM_COUNT(&maker->log->rows, struct tmt_state_row);
	add_uses(maker->uses, &blobs, number);
	if (!is_automatic(&row))
		add_uses(maker->lasting_uses, &blobs, number);
	tmt_buffer_add(&maker->log->rows, &row, sizeof(row));
	return 0;
}

static int add_state(struct maker *maker, const struct tmt_zt_file *file,
		     const struct tmt_state *state, struct tmt_error *err)
{
	struct tmt_history *history = &maker->log->history;
	struct tmt_state_row row = { .state = state, .time = state->time };
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	int rc = tmt_state_read(file, state, history->size, &model, err);
	if (rc != -EBADMSG)
		return rc < 0 ? rc : add_row(maker, row, model, err);
	if (!(row.fault = tmt_arena_printf(&history->arena, "%s", err->text)))
		return tmt_fail_memory(err);
	tmt_buffer_add(&maker->log->rows, &row, sizeof(row));
	return 0;
}

/* The bytes of a range that are no hole. Of a remote file, all count. */
static uint64_t count_data(const struct tmt_source *source, uint64_t start, uint64_t end)
{
	uint64_t total = 0;
	if (source->fd < 0 || source->is_remote || source->wrapper)
		return end - tmt_min(start, end);
	while (start < end &&
	       (start = (uint64_t)lseek(source->fd, (off_t)start, SEEK_DATA)) < end) {
		uint64_t hole = tmt_min((uint64_t)lseek(source->fd, (off_t)start, SEEK_HOLE), end);
		total += hole - start;
		start = hole;
	}
	return total;
}

/* Padding does not count, and nor do the manifests that a writer keeps behind its data. */
static int count_unused(const struct tmt_zt_file *file, struct tmt_state_log *log,
			const struct tmt_buffer *uses, struct tmt_error *err)
{
	TMT_BUFFER(used);
	TMT_FOR_ITEMS(struct use, use, uses)
		tmt_buffer_add(&used, &(struct tmt_blob){ use->start, use->end - use->start },
			       sizeof(struct tmt_blob));
	TMT_TRY(tmt_buffer_check(&used, err));
	uint64_t alignment = tmt_blob_list_alignment(&used, file->version->alignment);
	TMT_FOR_STATES(state, &log->history)
		if (tmt_within(state->manifest.offset, state->manifest.length, file->size))
			tmt_buffer_add(&used,
				       &(struct tmt_blob){ state->manifest.offset,
							   state->manifest.length +
								   file->version->footer_size },
				       sizeof(struct tmt_blob));
	uint64_t end = file->has_journal ? file->journal.data_end : file->manifest_offset;
	tmt_buffer_add(&used, &(struct tmt_blob){ end, 1 }, sizeof(struct tmt_blob));
	TMT_TRY(tmt_buffer_check(&used, err));
	tmt_blob_list_merge(&used);
	uint64_t at = TMT_ZT_MAGIC_SIZE;
	TMT_FOR_ITEMS(struct tmt_blob, blob, &used) {
		log->unused_bytes += count_data(file->source, tmt_round_up(at, alignment),
						tmt_min(blob->offset, end));
		at = blob->offset + blob->length;
	}
	return 0;
}

static void add_own_bytes(struct tmt_state_log *log, const struct tmt_buffer *uses,
			  bool of_automatic)
{
	struct tmt_state_row *rows = TMT_ITEMS(&log->rows, struct tmt_state_row);
	TMT_FOR_ITEMS(struct use, use, uses)
		if (use->row != SHARED && is_automatic(&rows[use->row]) == of_automatic)
			rows[use->row].own_bytes += use->end - use->start;
}

int tmt_state_log_make(const struct tmt_container *container, struct tmt_state_log *out,
		       struct tmt_error *err)
{
	const struct tmt_zt_file *file = tmt_states_file(container);
	if (container->directory)
		return tmt_fail(
			err, EISDIR,
			"name the zTensor file or the overlay; a mount lists its states in .history");
	if (!file)
		return tmt_fail(err, EINVAL,
				"only zTensor 2 and 1.2 files and overlays have states");
	TMT_BUFFER(previous);
	TMT_BUFFER(uses);
	TMT_BUFFER(lasting_uses);
	struct maker maker = { out, &previous, &uses, &lasting_uses };
	TMT_TRY(tmt_states_list(container, &out->history, err));
	TMT_FOR_STATES(state, &out->history)
		TMT_TRY(add_state(&maker, file, state, err));
	TMT_TRY(add_row(&maker, (struct tmt_state_row){ .time = file->status.times.changed },
			container->model, err));
	TMT_TRY(tmt_buffer_check(&uses, err));
	TMT_TRY(tmt_buffer_check(&lasting_uses, err));
	TMT_TRY(tmt_buffer_check(&out->rows, err));
	add_own_bytes(out, &uses, true);
	add_own_bytes(out, &lasting_uses, false);
	TMT_TRY(count_unused(file, out, &uses, err));
	return file->why_read_only ? 0 :
				     tmt_compact_estimate(container->model, &out->history,
							  &out->reclaimable_bytes, err);
}
