/* The lowest stream: a range of a source.
 *
 * A worker brings a local file into the page cache ahead of a sequential borrower. The kernel reads
 * ahead too, but on the thread that asks: on a fast disk, finding pages and starting the reads then
 * takes as long as the reply, and the two come one after the other. */
#include "base/sequential.h"
#include "stream/stream.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>

#define STEP TMT_MIB
#define AHEAD (16 * TMT_MIB)

struct range {
	struct tmt_stream stream;
	struct tmt_source *source;
	uint64_t start;
	struct tmt_job prefetch;

	pthread_mutex_t lock; /* for the rest, whose offsets are in the file */
	struct tmt_run run;
	uint64_t sampled_at;  /* the offset at which `disk_reads` was taken */
	long disk_reads;      /* of the whole process, or -1 */
	uint64_t next, until; /* what is left to prefetch */
	bool is_prefetching;
};

static bool take_step(struct range *range, off_t *offset, size_t *len)
{
	TMT_LOCKED(&range->lock);
	range->is_prefetching = range->next < range->until;
	if (range->is_prefetching) {
		*offset = (off_t)range->next;
		*len = tmt_min(STEP, range->until - range->next);
		range->next += *len;
	}
	return range->is_prefetching;
}

/* Reads the file, since that gets large folios and POSIX_FADV_WILLNEED does not. sendfile() to
 * /dev/null does so without copying. A failure is left for the reader to meet and report. */
static void read_ahead(struct tmt_job *job)
{
	struct range *range = TMT_CONTAINER_OF(job, struct range, prefetch);
	TMT_AUTOCLOSE int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
	off_t offset;
	size_t len;
	while (take_step(range, &offset, &len))
		sendfile(nowhere, range->source->fd, &offset, len);
	tmt_stream_unref(&range->stream);
}

static bool has_read_the_disk(struct range *range)
{
	struct rusage usage = { 0 };
	long before = range->disk_reads;
	getrusage(RUSAGE_SELF, &usage);
	range->disk_reads = usage.ru_inblock;
	return before >= 0 && usage.ru_inblock > before;
}

static bool needs_worker(struct range *range, uint64_t offset, size_t len)
{
	TMT_LOCKED(&range->lock);
	if (!tmt_runs_find(&range->run, 1, (struct tmt_run_query){ .offset = offset })) {
		tmt_runs_recycle(&range->run, 1);
		range->sampled_at = offset;
		range->disk_reads = -1;
		range->next = range->until = 0;
	}
	tmt_run_extend(&range->run, offset, len);
	if (range->run.end - range->sampled_at < STEP)
		return false;
	range->sampled_at = range->run.end;
	/* While nothing comes from the disk, the file is cached already. */
	if (!has_read_the_disk(range))
		return false;
	range->next = tmt_max(range->next, range->run.end);
	range->until = tmt_min(range->run.end + AHEAD, range->start + range->stream.size);
	if (range->is_prefetching || range->next >= range->until)
		return false;
	range->is_prefetching = true;
	return true;
}

/* A remote source counts what it takes from the network instead. */
static void count_fetched(const struct range *range, size_t len)
{
	if (!range->source->is_remote)
		range->stream.runtime->counters.bytes_fetched += len;
}

static int range_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	struct range *range = (struct range *)stream;
	tmt_source_follow(range->source,
			  (struct tmt_read_hint){ range->start + offset, len, range->start,
						  range->start + stream->size });
	int rc = tmt_source_read(range->source, out, len, range->start + offset, err);
	/* A change explains a failed read better than the failure does. */
	TMT_TRY(tmt_source_check(range->source, err));
	if (rc == 0)
		count_fetched(range, len);
	return rc;
}

static int range_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			struct tmt_slice *out, struct tmt_error *err)
{
	struct range *range = (struct range *)stream;
	if (range->source->fd < 0)
		return -ENOTSUP;
	*out = (struct tmt_slice){
		.len = len,
		.source = tmt_source_ref(range->source),
		.source_offset = range->start + offset,
	};
	if (needs_worker(range, out->source_offset, len)) {
		tmt_stream_ref(stream);
		tmt_workers_submit(stream->runtime->workers, &range->prefetch);
	}
	count_fetched(range, len);
	return 0;
}

static bool range_locate(struct tmt_stream *stream, struct tmt_source_range *out)
{
	const struct range *range = (struct range *)stream;
	*out = (struct tmt_source_range){ range->source, range->start, stream->size };
	return true;
}

static void range_release(struct tmt_stream *stream)
{
	tmt_source_unref(((struct range *)stream)->source);
}

static const struct tmt_stream_ops range_ops = {
	.read = range_read,
	.borrow = range_borrow,
	.locate = range_locate,
	.release = range_release,
};

int tmt_range_open(struct tmt_runtime *runtime, struct tmt_source *source, uint64_t offset,
		   uint64_t size, struct tmt_stream **out, struct tmt_error *err)
{
	struct range *range = calloc(1, sizeof(*range));
	if (!range)
		return tmt_fail_memory(err);
	tmt_stream_init(&range->stream, &range_ops, runtime, size);
	range->source = tmt_source_ref(source);
	range->start = offset;
	range->prefetch.run = read_ahead;
	range->disk_reads = -1;
	pthread_mutex_init(&range->lock, NULL);
	*out = &range->stream;
	return 0;
}
