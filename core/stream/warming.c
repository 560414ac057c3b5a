#include "stream/warming.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#define STEP TMT_MIB
#define AHEAD (16 * TMT_MIB)

static bool take_step(struct tmt_warming *warming, off_t *offset, size_t *len)
{
	TMT_LOCKED(&warming->lock);
	warming->is_running = warming->next < warming->until;
	if (warming->is_running) {
		*offset = (off_t)warming->next;
		*len = tmt_min(STEP, warming->until - warming->next);
		warming->next += *len;
	}
	return warming->is_running;
}

/* Unlike POSIX_FADV_WILLNEED, reading gets large folios; and sending to nowhere copies nothing. A
 * failure is met again by the reader. */
static void warm(struct tmt_job *job)
{
	struct tmt_warming *warming = (struct tmt_warming *)job;
	TMT_AUTOCLOSE int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	off_t offset;
	size_t len;
	while (take_step(warming, &offset, &len))
		sendfile(nowhere, warming->fd, &offset, len);
	tmt_stream_unref(warming->owner);
}

void tmt_warming_init(struct tmt_warming *warming, struct tmt_stream *owner, int fd, uint64_t end)
{
	*warming = (struct tmt_warming){
		.job.run = warm, .owner = owner, .fd = fd, .end = end, .expected = UINT64_MAX
	};
	pthread_mutex_init(&warming->lock, NULL);
}

static bool has_read_the_disk(struct tmt_warming *warming)
{
	struct rusage usage = { 0 };
	long before = warming->disk_reads;
	getrusage(RUSAGE_SELF, &usage);
	warming->disk_reads = usage.ru_inblock;
	return before >= 0 && usage.ru_inblock > before;
}

static bool needs_worker(struct tmt_warming *warming, uint64_t offset, size_t len)
{
	TMT_LOCKED(&warming->lock);
	if (offset != warming->expected) {
		warming->looked_at = offset;
		warming->disk_reads = -1;
		warming->next = warming->until = 0;
	}
	warming->expected = offset + len;
	if (warming->expected - warming->looked_at < STEP)
		return false;
	warming->looked_at = warming->expected;
	if (!has_read_the_disk(warming))
		return false;
	warming->next = tmt_max(warming->next, warming->expected);
	warming->until = tmt_min(warming->expected + AHEAD, warming->end);
	if (warming->is_running || warming->next >= warming->until)
		return false;
	warming->is_running = true;
	return true;
}

void tmt_warming_follow(struct tmt_warming *warming, uint64_t offset, size_t len)
{
	if (!needs_worker(warming, offset, len))
		return;
	tmt_stream_ref(warming->owner);
	tmt_workers_submit(warming->owner->runtime->workers, &warming->job);
}
