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

/* Unlike POSIX_FADV_WILLNEED, reading gets large folios; and sending to nowhere copies nothing. A
 * failure is met again by the reader. */
static void warm(struct tmt_job *job)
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
		.job.run = warm, .owner = owner, .fd = fd, .end = end, .expected = UINT64_MAX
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
	if (offset != prefetch->expected) {
		prefetch->looked_at = offset;
		prefetch->disk_reads = -1;
		prefetch->next = prefetch->until = 0;
	}
	prefetch->expected = offset + len;
	if (prefetch->expected - prefetch->looked_at < STEP)
		return false;
	prefetch->looked_at = prefetch->expected;
	if (!has_read_the_disk(prefetch))
		return false;
	prefetch->next = tmt_max(prefetch->next, prefetch->expected);
	prefetch->until = tmt_min(prefetch->expected + AHEAD, prefetch->end);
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
