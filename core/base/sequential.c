#include "base/sequential.h"

struct tmt_run *tmt_runs_find(struct tmt_run *runs, size_t count, struct tmt_run_query query)
{
	struct tmt_run *nearest = NULL;
	uint64_t least = UINT64_MAX;
	for (struct tmt_run *run = runs; run < runs + count && least > 0; run++) {
		bool is_ahead = query.offset > run->end;
		uint64_t distance = is_ahead ? query.offset - run->end : run->end - query.offset;
		uint64_t slack = is_ahead ? query.ahead : query.behind;
		if (run->file == query.file && run->limit == query.limit && distance < least &&
		    distance <= (run->length >= query.min_length ? slack : 0)) {
			nearest = run;
			least = distance;
		}
	}
	return nearest;
}

struct tmt_run *tmt_runs_recycle(struct tmt_run *runs, size_t count)
{
	struct tmt_run *oldest = runs;
	for (struct tmt_run *run = runs; run < runs + count; run++)
		if (run->used_at < oldest->used_at)
			oldest = run;
	*oldest = (struct tmt_run){ 0 };
	return oldest;
}

bool tmt_run_extend(struct tmt_run *run, uint64_t offset, uint64_t len)
{
	if (offset + len <= run->end)
		return false;
	run->end = offset + len;
	run->length += len;
	return true;
}
