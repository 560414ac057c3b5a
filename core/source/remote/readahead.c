#include "source/remote/readahead.h"

#define BLOCK TMT_REMOTE_BLOCK
/* The kernel's own readahead reaches us on several threads, and so a little out of order. */
#define SLACK (512 * TMT_KIB)
/* Formats pad between tensors. */
#define MAX_PADDING (64 * TMT_KIB)
#define MIN_RUN (128 * TMT_KIB)
#define MIN_REQUEST (256 * TMT_KIB)
enum { ACTIVE_FOR_MS = 2000, MAX_CROSSINGS = 16 };

struct plan {
	uint64_t from, to;
	uint64_t request_size;
};

void tmt_readahead_init(struct tmt_readahead *readahead, struct tmt_fetcher *fetcher,
			uint64_t memory)
{
	*readahead = (struct tmt_readahead){ .fetcher = fetcher, .memory = memory };
	pthread_mutex_init(&readahead->lock, NULL);
}

static bool is_within_reach(const struct tmt_run *run, struct tmt_visit visit)
{
	return run->limit == visit.end && run->length >= MIN_RUN &&
	       visit.offset + SLACK >= run->end && visit.offset <= run->end + SLACK;
}

static bool crosses_over(const struct tmt_run *run, struct tmt_visit visit)
{
	return run->end == run->limit && visit.offset == visit.start && visit.start >= run->end &&
	       visit.start - run->end <= MAX_PADDING;
}

/* The run that a read continues, or NULL. */
static struct tmt_run *find_run(struct tmt_readahead *readahead,
				const struct tmt_fetched_file *file, struct tmt_visit visit)
{
	struct tmt_run *near = NULL;
	for (struct tmt_run *run = readahead->runs; run < readahead->runs + TMT_READAHEAD_RUNS;
	     run++) {
		if (run->file != file)
			continue;
		if (run->end == visit.offset && run->limit == visit.end)
			return run;
		if ((is_within_reach(run, visit) || crosses_over(run, visit)) &&
		    (!near || run->used_at > near->used_at))
			near = run;
	}
	return near;
}

static struct tmt_run *stalest_run(struct tmt_readahead *readahead)
{
	struct tmt_run *stalest = readahead->runs;
	for (struct tmt_run *run = stalest; run < readahead->runs + TMT_READAHEAD_RUNS; run++)
		if (run->used_at < stalest->used_at)
			stalest = run;
	return stalest;
}

/* Less than half of the memory is shared out, so that what has been read goes before what has not.
 */
static uint64_t share_of(const struct tmt_readahead *readahead, const struct tmt_run *own)
{
	unsigned active = 1;
	for (const struct tmt_run *run = readahead->runs;
	     run < readahead->runs + TMT_READAHEAD_RUNS; run++)
		active += run != own && run->planned > run->end && run->end < run->limit &&
			  run->used_at + ACTIVE_FOR_MS > own->used_at;
	return readahead->memory * 7 / 16 / active;
}

static struct plan plan_ahead(struct tmt_readahead *readahead, struct tmt_run *run,
			      struct tmt_visit visit)
{
	uint64_t size = run->file->cached.size, limit = run->limit;
	/* Whoever reads in the whole file is most likely walking a header, which may end anywhere.
	 */
	uint64_t ahead = visit.start == 0 && visit.end == size ? run->length : 4 * run->length;
	if (run->crossings > 1)
		limit = tmt_min(limit + (BLOCK << run->crossings), size);
	else if (run->length < MIN_RUN)
		return (struct plan){ 0 };
	ahead = tmt_min(tmt_max(ahead, 2 * MIN_REQUEST), share_of(readahead, run));

	struct plan plan = { .from = tmt_max(run->planned, tmt_round_up(run->end, BLOCK)) };
	uint64_t request_size =
		tmt_min(tmt_min(run->length, ahead) / 2, tmt_fetcher_stride(readahead->memory));
	plan.request_size = tmt_round_up(tmt_max(request_size, MIN_REQUEST), BLOCK);
	plan.to = tmt_min(run->end + ahead, limit);
	if (plan.to <= plan.from)
		return (struct plan){ 0 };
	/* A part of a request waits to become a whole one, unless nothing more will be added. */
	if (plan.to != run->limit && plan.to != size)
		plan.to -= (plan.to - plan.from) % plan.request_size;
	run->planned = tmt_round_up(plan.to, BLOCK);
	return plan;
}

static struct plan note_read(struct tmt_readahead *readahead, const struct tmt_fetched_file *file,
			     struct tmt_visit visit)
{
	TMT_LOCKED(&readahead->lock);
	struct tmt_run *run = find_run(readahead, file, visit);
	/* One read in the middle of a tensor says nothing, however long it is. */
	bool counts = run || visit.offset == visit.start;
	if (!run) {
		run = stalest_run(readahead);
		*run = (struct tmt_run){ .file = file, .limit = visit.end };
	}
	run->crossings += run->limit != visit.end && run->crossings < MAX_CROSSINGS;
	run->limit = visit.end;
	run->used_at = tmt_now_ms();
	if (visit.offset + visit.len <= run->end)
		return (struct plan){ 0 };
	run->end = visit.offset + visit.len;
	run->length += counts ? visit.len : tmt_min(visit.len, MIN_RUN);
	return counts ? plan_ahead(readahead, run, visit) : (struct plan){ 0 };
}

void tmt_readahead_follow(struct tmt_readahead *readahead, struct tmt_fetched_file *file,
			  struct tmt_visit visit)
{
	struct plan plan = note_read(readahead, file, visit);
	for (uint64_t from = plan.from; from < plan.to; from += plan.request_size)
		tmt_fetcher_prefetch(readahead->fetcher, file, from,
				     tmt_min(from + plan.request_size, plan.to));
}

void tmt_readahead_forget(struct tmt_readahead *readahead, const struct tmt_fetched_file *file)
{
	TMT_LOCKED(&readahead->lock);
	for (size_t i = 0; i < TMT_READAHEAD_RUNS; i++)
		if (readahead->runs[i].file == file)
			readahead->runs[i] = (struct tmt_run){ 0 };
}
