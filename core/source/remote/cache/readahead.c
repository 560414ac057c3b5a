#include "source/remote/cache/readahead.h"

#define BLOCK TMT_REMOTE_BLOCK
/* Formats pad between tensors. */
#define MAX_PADDING (64 * TMT_KIB)
#define MIN_RUN (128 * TMT_KIB)
#define MIN_REQUEST (256 * TMT_KIB)
enum { ACTIVE_FOR_MS = 2000, MAX_CROSSINGS = 16 };

struct window {
	uint64_t from, to;
	uint64_t request_size;
};

static bool enters_next_tensor(const struct tmt_run *run, struct tmt_read_hint visit)
{
	return run->end == run->limit && visit.offset == visit.start && visit.start >= run->end &&
	       visit.start - run->end <= MAX_PADDING;
}

/* The run that a read continues, or NULL. */
static struct tmt_run *find_run(struct tmt_readahead *readahead,
				const struct tmt_fetched_file *file, struct tmt_read_hint visit)
{
	struct tmt_run *found = NULL;
	struct tmt_run_query query = {
		file, visit.end, visit.offset, TMT_REORDER_SLACK, TMT_REORDER_SLACK, MIN_RUN
	};
	TMT_FOR_ARRAY(run, readahead->runs)
		if (run->file == file && enters_next_tensor(run, visit) &&
		    (!found || run->used_at > found->used_at))
			found = run;
	return tmt_runs_find(readahead->runs, TMT_READAHEAD_RUNS, query) ?: found;
}

/* How far one reader may be fetched ahead. The active readers share less than half of the memory,
 * so that blocks which have been read are evicted before those which have not. */
static uint64_t share_of(const struct tmt_readahead *readahead, const struct tmt_run *own)
{
	unsigned active = 1;
	for (size_t i = 0; i < TMT_READAHEAD_RUNS; i++) {
		const struct tmt_run *run = &readahead->runs[i];
		active += run != own && readahead->progress[i].requested > run->end &&
			  run->end < run->limit && run->used_at + ACTIVE_FOR_MS > own->used_at;
	}
	return readahead->memory * 7 / 16 / active;
}

static struct window next_window(struct tmt_readahead *readahead, struct tmt_run *run,
				 struct tmt_read_hint visit)
{
	struct tmt_run_progress *progress = &readahead->progress[run - readahead->runs];
	uint64_t size = ((const struct tmt_fetched_file *)run->file)->cached.size,
		 limit = run->limit;
	/* A reader whose range is the whole file is probably parsing a header of unknown length. */
	uint64_t ahead = visit.start == 0 && visit.end == size ? run->length : 4 * run->length;
	if (progress->crossings > 1)
		limit = tmt_min(limit + (BLOCK << progress->crossings), size);
	else if (run->length < MIN_RUN)
		return (struct window){ 0 };
	ahead = tmt_min(tmt_max(ahead, 2 * MIN_REQUEST), share_of(readahead, run));

	struct window window = { .from = tmt_max(progress->requested,
						 tmt_round_up(run->end, BLOCK)) };
	uint64_t request_size =
		tmt_min(tmt_min(run->length, ahead) / 2, tmt_fetcher_stride(readahead->memory));
	window.request_size = tmt_round_up(tmt_max(request_size, MIN_REQUEST), BLOCK);
	window.to = tmt_min(run->end + ahead, limit);
	if (window.to <= window.from)
		return (struct window){ 0 };
	/* Start only full requests, unless the window reaches the end of the tensor or file. */
	if (window.to != run->limit && window.to != size)
		window.to -= (window.to - window.from) % window.request_size;
	progress->requested = tmt_round_up(window.to, BLOCK);
	return window;
}

static struct window record_read(struct tmt_readahead *readahead,
				 const struct tmt_fetched_file *file, struct tmt_read_hint visit)
{
	TMT_LOCKED(&readahead->lock);
	struct tmt_run *run = find_run(readahead, file, visit);
	/* A single read in the middle of a tensor does not make a sequence, however long it is. */
	bool is_sequential = run || visit.offset == visit.start;
	if (!run) {
		run = tmt_runs_recycle(readahead->runs, TMT_READAHEAD_RUNS);
		*run = (struct tmt_run){ .file = file, .limit = visit.end };
		readahead->progress[run - readahead->runs] = (struct tmt_run_progress){ 0 };
	}
	unsigned *crossings = &readahead->progress[run - readahead->runs].crossings;
	*crossings += run->limit != visit.end && *crossings < MAX_CROSSINGS;
	run->limit = visit.end;
	run->used_at = tmt_now_ms();
	if (!tmt_run_extend(run, visit.offset, visit.len))
		return (struct window){ 0 };
	if (!is_sequential)
		run->length = tmt_min(run->length, MIN_RUN);
	return is_sequential ? next_window(readahead, run, visit) : (struct window){ 0 };
}

void tmt_readahead_follow(struct tmt_readahead *readahead, struct tmt_fetched_file *file,
			  struct tmt_read_hint visit)
{
	struct window window = record_read(readahead, file, visit);
	for (uint64_t from = window.from; from < window.to; from += window.request_size)
		tmt_fetcher_prefetch(readahead->fetcher, file, from,
				     tmt_min(from + window.request_size, window.to));
}

void tmt_readahead_forget(struct tmt_readahead *readahead, const struct tmt_fetched_file *file)
{
	TMT_LOCKED(&readahead->lock);
	TMT_FOR_ARRAY(run, readahead->runs)
		if (run->file == file)
			*run = (struct tmt_run){ 0 };
}
