#include "stream/prefetch.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#define STEP TMT_MIB
#define AHEAD (16 * TMT_MIB)

static bool take_step(struct tmt_prefetch *prefetch, off_t *offset, size_t *len)
{
	TMT_LOCKED(&prefetch->lock);
	prefetch->is_running = prefetch->next < prefetch->until;
	if (prefetch->is_running) {
		*offset = (off_t)prefetch->next;
		*len = tmt_min(STEP, prefetch->until - prefetch->next);
		prefetch->next += *len;
	}
	return prefetch->is_running;
}

/* Reads the file, since that gets large folios and POSIX_FADV_WILLNEED does not. sendfile() to
 * /dev/null does so without copying. A failure is left for the reader to meet and report. */
static void read_ahead(struct tmt_job *job)
{
	struct tmt_prefetch *prefetch = (struct tmt_prefetch *)job;
	TMT_AUTOCLOSE int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	off_t offset;
	size_t len;
	while (take_step(prefetch, &offset, &len))
		sendfile(nowhere, prefetch->fd, &offset, len);
	tmt_stream_unref(prefetch->owner);
}

void tmt_prefetch_init(struct tmt_prefetch *prefetch, struct tmt_stream *owner, int fd,
		       uint64_t end)
{
	*prefetch = (struct tmt_prefetch){
		.job.run = read_ahead, .owner = owner, .fd = fd, .end = end, .disk_reads = -1
	};
	pthread_mutex_init(&prefetch->lock, NULL);
}

static bool has_read_the_disk(struct tmt_prefetch *prefetch)
{
	struct rusage usage = { 0 };
	long before = prefetch->disk_reads;
	getrusage(RUSAGE_SELF, &usage);
	prefetch->disk_reads = usage.ru_inblock;
	return before >= 0 && usage.ru_inblock > before;
}

static bool needs_worker(struct tmt_prefetch *prefetch, uint64_t offset, size_t len)
{
	TMT_LOCKED(&prefetch->lock);
	if (!tmt_runs_find(&prefetch->run, 1, (struct tmt_run_query){ .offset = offset })) {
		tmt_runs_recycle(&prefetch->run, 1);
		prefetch->sampled_at = offset;
		prefetch->disk_reads = -1;
		prefetch->next = prefetch->until = 0;
	}
	tmt_run_extend(&prefetch->run, offset, len);
	if (prefetch->run.end - prefetch->sampled_at < STEP)
		return false;
	prefetch->sampled_at = prefetch->run.end;
	/* While nothing comes from the disk, the file is cached already. */
	if (!has_read_the_disk(prefetch))
		return false;
	prefetch->next = tmt_max(prefetch->next, prefetch->run.end);
	prefetch->until = tmt_min(prefetch->run.end + AHEAD, prefetch->end);
	if (prefetch->is_running || prefetch->next >= prefetch->until)
		return false;
	prefetch->is_running = true;
	return true;
}

void tmt_prefetch_follow(struct tmt_prefetch *prefetch, uint64_t offset, size_t len)
{
	if (!needs_worker(prefetch, offset, len))
		return;
	tmt_stream_ref(prefetch->owner);
	tmt_workers_submit(prefetch->owner->runtime->workers, &prefetch->job);
}
