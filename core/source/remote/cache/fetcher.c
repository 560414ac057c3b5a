#include "source/remote/cache/fetcher.h"

#include "base/interrupt.h"
#include "base/workers.h"

#define BLOCK TMT_REMOTE_BLOCK
enum {
	MAX_THREADS = 40,
	/* The other threads are kept for blocks that someone is waiting for. */
	MAX_THREADS_AHEAD = 24,
	/* Finding an extent walks them all. */
	MAX_EXTENTS = 1024,
};

/* A run of blocks in memory. Those of one file never overlap. */
struct extent {
	struct tmt_delivery delivery; /* `filled` belongs to the thread that fetches */
	struct tmt_fetcher *fetcher;
	struct tmt_fetched_file *file;
	struct extent *older, *newer;
	enum { QUEUED, RUNNING, DONE, FAILED } state;
	size_t ready; /* how much may be read */
	unsigned readers;
	bool has_waiter;
	bool is_stored; /* on disk */
	bool was_read_to_end;
	pthread_cond_t changed;
	struct tmt_error failure;
	char *bytes;
};

struct tmt_fetcher {
	struct tmt_disk_cache *cache;
	uint64_t memory;

	pthread_mutex_t lock; /* for the rest, and the extents */
	pthread_cond_t has_work, has_finished;
	struct extent *oldest, *newest;
	uint64_t memory_used;	  /* by extents */
	uint64_t memory_reserved; /* for open files */
	unsigned extent_count;
	bool is_stopped;
	unsigned thread_count, idle_threads, threads_ahead;
	pthread_t threads[MAX_THREADS];
};

static uint64_t end_of(const struct extent *extent)
{
	return extent->delivery.offset + extent->delivery.len;
}

static void unlink_extent(struct tmt_fetcher *fetcher, struct extent *extent)
{
	*(extent == fetcher->oldest ? &fetcher->oldest : &extent->older->newer) = extent->newer;
	*(extent == fetcher->newest ? &fetcher->newest : &extent->newer->older) = extent->older;
}

static void link_newest(struct tmt_fetcher *fetcher, struct extent *extent)
{
	extent->older = fetcher->newest;
	extent->newer = NULL;
	*(fetcher->newest ? &fetcher->newest->newer : &fetcher->oldest) = extent;
	fetcher->newest = extent;
}

static void discard(struct tmt_fetcher *fetcher, struct extent *extent)
{
	unlink_extent(fetcher, extent);
	fetcher->memory_used -= extent->delivery.len;
	fetcher->extent_count--;
	pthread_cond_destroy(&extent->changed);
	free(extent->bytes);
	free(extent);
}

static bool is_consumed(const struct extent *extent)
{
	return extent->readers == 0 && extent->is_stored && extent->was_read_to_end;
}

/* Frees an extent that has failed, or that has been read and is on disk, so that streaming holds
 * only what is in flight. Two sizes stay: a single block is likely to be read again, and a buffer
 * of the stride is reused by new_buffer(). */
static void discard_if_useless(struct tmt_fetcher *fetcher, struct extent *extent)
{
	size_t len = extent->delivery.len;
	if ((extent->state == FAILED && extent->readers == 0) ||
	    (is_consumed(extent) && len > BLOCK && len != tmt_fetcher_stride(fetcher->memory)))
		discard(fetcher, extent);
}

/* Reuses the buffer of a consumed extent if it can, since fresh memory costs a fault per page. */
static char *new_buffer(struct tmt_fetcher *fetcher, size_t len)
{
	for (struct extent *extent = fetcher->oldest; len > BLOCK && extent; extent = extent->newer)
		if (is_consumed(extent) && extent->delivery.len == len) {
			char *bytes = TMT_TAKE(extent->bytes);
			discard(fetcher, extent);
			return bytes;
		}
	return malloc(len);
}

static bool has_room(const struct tmt_fetcher *fetcher, size_t len)
{
	return fetcher->memory_used + fetcher->memory_reserved + len <= fetcher->memory &&
	       fetcher->extent_count < MAX_EXTENTS;
}

static bool make_room(struct tmt_fetcher *fetcher, size_t len)
{
	for (struct extent *extent = fetcher->oldest, *next; extent && !has_room(fetcher, len);
	     extent = next) {
		next = extent->newer;
		if (extent->state == DONE && extent->readers == 0)
			discard(fetcher, extent);
	}
	return has_room(fetcher, len);
}

/* The extent that has `offset`. If there is none, lowers `*limit` to the start of the next. */
static struct extent *find(const struct tmt_fetcher *fetcher, const struct tmt_fetched_file *file,
			   uint64_t offset, uint64_t *limit)
{
	for (struct extent *extent = fetcher->newest; extent; extent = extent->older) {
		if (extent->file != file || extent->state == FAILED || end_of(extent) <= offset)
			continue;
		if (extent->delivery.offset <= offset)
			return extent;
		*limit = tmt_min(*limit, extent->delivery.offset);
	}
	return NULL;
}

static struct extent *add_extent(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file,
				 uint64_t from, uint64_t to)
{
	TMT_AUTOFREE struct extent *extent = calloc(1, sizeof(*extent));
	if (!extent || !(extent->bytes = new_buffer(fetcher, to - from)))
		return NULL;
	extent->delivery.offset = from;
	extent->delivery.len = to - from;
	extent->fetcher = fetcher;
	extent->file = file;
	pthread_cond_init(&extent->changed, NULL);
	link_newest(fetcher, extent);
	fetcher->memory_used += to - from;
	fetcher->extent_count++;
	return TMT_TAKE(extent);
}

void tmt_delivery_add(struct tmt_delivery *delivery, struct tmt_span bytes)
{
	struct extent *extent = (struct extent *)delivery;
	assert(bytes.len <= delivery->len - delivery->filled);
	memcpy(extent->bytes + delivery->filled, bytes.bytes, bytes.len);
	delivery->filled += bytes.len;
	/* Only whole blocks are served, so that all that was served can be cached. */
	size_t ready = delivery->filled == delivery->len ? delivery->len :
							   delivery->filled / BLOCK * BLOCK;
	if (ready > extent->ready) {
		TMT_LOCKED(&extent->fetcher->lock);
		extent->ready = ready;
		pthread_cond_broadcast(&extent->changed);
	}
}

static struct extent *next_to_fetch(const struct tmt_fetcher *fetcher)
{
	struct extent *ahead = NULL;
	for (struct extent *extent = fetcher->oldest; extent; extent = extent->newer) {
		if (extent->state == QUEUED && extent->has_waiter)
			return extent;
		if (extent->state == QUEUED && !ahead)
			ahead = extent;
	}
	return fetcher->threads_ahead < MAX_THREADS_AHEAD ? ahead : NULL;
}

static void *work(void *context);

/* Wakes or starts a thread for the next queued extent. That thread then calls this in turn. */
static void wake_worker(struct tmt_fetcher *fetcher)
{
	if (fetcher->is_stopped || !next_to_fetch(fetcher))
		return;
	if (fetcher->idle_threads > 0) {
		pthread_cond_signal(&fetcher->has_work);
	} else if (fetcher->thread_count < MAX_THREADS &&
		   tmt_thread_start(&fetcher->threads[fetcher->thread_count], work, fetcher) == 0) {
		fetcher->thread_count++;
		fetcher->idle_threads++;
	}
}

/* Called with the lock, which it lets go meanwhile. */
static void run(struct tmt_fetcher *fetcher, struct extent *extent)
{
	bool is_ahead = !extent->has_waiter;
	extent->state = RUNNING;
	fetcher->threads_ahead += is_ahead;
	fetcher->idle_threads--;
	wake_worker(fetcher);
	pthread_mutex_unlock(&fetcher->lock);

	int rc = extent->file->fetch(extent->file, &extent->delivery, &extent->failure);
	/* The next request need not wait for the disk. */
	pthread_mutex_lock(&fetcher->lock);
	fetcher->threads_ahead -= is_ahead;
	wake_worker(fetcher);
	pthread_mutex_unlock(&fetcher->lock);
	bool is_stored = tmt_disk_cache_write(fetcher->cache, &extent->file->cached,
					      (struct tmt_span){ extent->bytes, extent->ready },
					      extent->delivery.offset);

	pthread_mutex_lock(&fetcher->lock);
	assert(rc < 0 || extent->ready == extent->delivery.len);
	fetcher->idle_threads++;
	extent->is_stored = is_stored;
	extent->state = rc < 0 ? FAILED : DONE;
	pthread_cond_broadcast(&extent->changed);
	pthread_cond_broadcast(&fetcher->has_finished);
	discard_if_useless(fetcher, extent);
}

static void *work(void *context)
{
	struct tmt_fetcher *fetcher = context;
	TMT_LOCKED(&fetcher->lock);
	while (!fetcher->is_stopped) {
		struct extent *extent = next_to_fetch(fetcher);
		if (extent)
			run(fetcher, extent);
		else
			pthread_cond_wait(&fetcher->has_work, &fetcher->lock);
	}
	return NULL;
}

struct tmt_fetcher *tmt_fetcher_new(struct tmt_disk_cache *cache, uint64_t memory)
{
	struct tmt_fetcher *fetcher = calloc(1, sizeof(*fetcher));
	if (!fetcher)
		return NULL;
	fetcher->cache = cache;
	fetcher->memory = memory;
	pthread_mutex_init(&fetcher->lock, NULL);
	pthread_cond_init(&fetcher->has_work, NULL);
	pthread_cond_init(&fetcher->has_finished, NULL);
	return fetcher;
}

bool tmt_fetcher_reserve(struct tmt_fetcher *fetcher, size_t size)
{
	TMT_LOCKED(&fetcher->lock);
	if (fetcher->memory_reserved + size > fetcher->memory / 4 * 3)
		return false;
	fetcher->memory_reserved += size;
	make_room(fetcher, 0);
	return true;
}

void tmt_fetcher_release(struct tmt_fetcher *fetcher, size_t size)
{
	TMT_LOCKED(&fetcher->lock);
	fetcher->memory_reserved -= size;
}

void tmt_fetcher_stop(struct tmt_fetcher *fetcher)
{
	TMT_LOCKED(&fetcher->lock);
	fetcher->is_stopped = true;
	for (struct extent *extent = fetcher->oldest; extent; extent = extent->newer)
		extent->delivery.cancelled = true;
	pthread_cond_broadcast(&fetcher->has_work);
}

void tmt_fetcher_free(struct tmt_fetcher *fetcher)
{
	if (!fetcher)
		return;
	tmt_fetcher_stop(fetcher);
	for (unsigned i = 0; i < fetcher->thread_count; i++)
		pthread_join(fetcher->threads[i], NULL);
	assert(!fetcher->oldest);
	free(fetcher);
}

/* What is left of a read. */
struct pending_read {
	struct tmt_fetched_file *file;
	char *out;
	uint64_t offset, end;
};

static void advance(struct pending_read *rest, size_t len)
{
	rest->out += len;
	rest->offset += len;
}

static int wait_for(struct tmt_fetcher *fetcher, struct extent *extent, size_t len,
		    struct tmt_error *err)
{
	if (extent->state == QUEUED) {
		extent->has_waiter = true;
		wake_worker(fetcher);
	}
	while (extent->ready < len) {
		if (fetcher->is_stopped)
			return tmt_fail(err, EIO, "the connection is being closed");
		if (fetcher->thread_count == 0)
			return tmt_fail(err, EIO, "cannot start a thread");
		if (extent->state == FAILED)
			return tmt_fail(err, EIO, "%s", extent->failure.text);
		TMT_TRY(tmt_interruptible_wait(&extent->changed, &fetcher->lock, err));
	}
	return 0;
}

/* Called with the lock, which it lets go meanwhile. */
static int read_extent(struct tmt_fetcher *fetcher, struct extent *extent,
		       struct pending_read *rest, struct tmt_error *err)
{
	size_t skip = rest->offset - extent->delivery.offset;
	size_t len = tmt_min(rest->end, end_of(extent)) - rest->offset;
	extent->readers++;
	unlink_extent(fetcher, extent);
	link_newest(fetcher, extent);
	int rc = wait_for(fetcher, extent, skip + len, err);
	if (rc == 0) {
		pthread_mutex_unlock(&fetcher->lock);
		memcpy(rest->out, extent->bytes + skip, len);
		advance(rest, len);
		pthread_mutex_lock(&fetcher->lock);
		extent->was_read_to_end |= rest->offset == end_of(extent);
	}
	extent->readers--;
	discard_if_useless(fetcher, extent);
	return rc;
}

/* Reads on from the extent that has the next byte. Without one, sets `*limit` as find() does. */
static int read_memory(struct tmt_fetcher *fetcher, struct pending_read *rest, uint64_t *limit,
		       struct tmt_error *err)
{
	TMT_LOCKED(&fetcher->lock);
	struct extent *extent = find(fetcher, rest->file, rest->offset, limit);
	return extent ? read_extent(fetcher, extent, rest, err) : 0;
}

static uint64_t block_end(const struct tmt_fetched_file *file, uint64_t offset)
{
	return tmt_min(tmt_round_up(offset, BLOCK), file->cached.size);
}

static int read_server(struct tmt_fetcher *fetcher, struct pending_read *rest,
		       struct tmt_error *err)
{
	/* The first block is fetched even if it seems to be on disk: it has failed its checksum. */
	uint64_t from = rest->offset / BLOCK * BLOCK;
	uint64_t to = block_end(rest->file, tmt_min(rest->end, from + fetcher->memory / 4));
	to = tmt_disk_cache_seek(fetcher->cache, &rest->file->cached, from + BLOCK, to, true);

	TMT_LOCKED(&fetcher->lock);
	struct extent *extent = find(fetcher, rest->file, from, &to);
	if (!extent) {
		make_room(fetcher, to - from);
		extent = add_extent(fetcher, rest->file, from, to);
	}
	return extent ? read_extent(fetcher, extent, rest, err) : tmt_fail_memory(err);
}

int tmt_fetcher_read(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file, void *out,
		     size_t len, uint64_t offset, struct tmt_error *err)
{
	assert(tmt_within(offset, len, file->cached.size));
	for (struct pending_read rest = { file, out, offset, offset + len };
	     rest.offset < rest.end;) {
		uint64_t start = rest.offset, limit = rest.end;
		TMT_TRY(read_memory(fetcher, &rest, &limit, err));
		if (rest.offset == start)
			advance(&rest, tmt_disk_cache_read(fetcher->cache, &file->cached, rest.out,
							   limit - start, start));
		if (rest.offset == start)
			TMT_TRY(read_server(fetcher, &rest, err));
	}
	return 0;
}

/* Where the bytes in memory that start at `offset` end; `offset` or less if there are none. */
static uint64_t end_in_memory(struct tmt_fetcher *fetcher, const struct tmt_fetched_file *file,
			      uint64_t offset)
{
	TMT_LOCKED(&fetcher->lock);
	const struct extent *extent = find(fetcher, file, offset, &(uint64_t){ 0 });
	return extent ? extent->delivery.offset + extent->ready : offset;
}

bool tmt_fetcher_has(struct tmt_fetcher *fetcher, const struct tmt_fetched_file *file,
		     uint64_t from, uint64_t to)
{
	/* Memory comes first, since blocks move from there to the disk. */
	for (from = from / BLOCK * BLOCK; from < to;) {
		uint64_t end = end_in_memory(fetcher, file, from);
		if (end <= from)
			end = tmt_disk_cache_seek(fetcher->cache, &file->cached, from, to, false);
		if (end <= from)
			return false;
		from = end;
	}
	return true;
}

static void queue_gaps(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file, uint64_t from,
		       uint64_t to)
{
	TMT_LOCKED(&fetcher->lock);
	while (from < to && !fetcher->is_stopped) {
		uint64_t limit = to;
		struct extent *extent = find(fetcher, file, from, &limit);
		if (!extent && make_room(fetcher, limit - from))
			extent = add_extent(fetcher, file, from, limit);
		if (!extent)
			break;
		from = end_of(extent);
	}
	wake_worker(fetcher);
}

void tmt_fetcher_prefetch(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file, uint64_t from,
			  uint64_t to)
{
	to = block_end(file, to);
	for (from = from / BLOCK * BLOCK; from < to;) {
		uint64_t start =
			tmt_disk_cache_seek(fetcher->cache, &file->cached, from, to, false);
		from = tmt_disk_cache_seek(fetcher->cache, &file->cached, start, to, true);
		if (start < from)
			queue_gaps(fetcher, file, start, from);
	}
}

void tmt_fetcher_add_first_block(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file,
				 struct tmt_span block)
{
	tmt_disk_cache_write(fetcher->cache, &file->cached, block, 0);
	TMT_LOCKED(&fetcher->lock);
	struct extent *extent =
		make_room(fetcher, block.len) ? add_extent(fetcher, file, 0, block.len) : NULL;
	if (!extent)
		return;
	memcpy(extent->bytes, block.bytes, block.len);
	extent->ready = block.len;
	extent->state = DONE;
}

/* Returns whether a fetch is still running. */
static bool discard_all(struct tmt_fetcher *fetcher, const struct tmt_fetched_file *file)
{
	bool is_busy = false;
	for (struct extent *extent = fetcher->oldest, *next; extent; extent = next) {
		next = extent->newer;
		if (extent->file != file)
			continue;
		extent->delivery.cancelled = true;
		if (extent->state == RUNNING)
			is_busy = true;
		else
			discard(fetcher, extent);
	}
	return is_busy;
}

void tmt_fetcher_forget(struct tmt_fetcher *fetcher, struct tmt_fetched_file *file)
{
	TMT_LOCKED(&fetcher->lock);
	while (discard_all(fetcher, file))
		pthread_cond_wait(&fetcher->has_finished, &fetcher->lock);
}
