#include "stream/checked.h"

#include "base/sequential.h"

/* A stream of up to this size is checked before its first byte, since that is quick. */
#define SMALL_STREAM TMT_MIB
/* A read up to this far ahead of a reader may have overtaken that reader's next reads on the way
 * from the kernel, and waits a moment for them. */
#define MAX_OVERTAKE (2 * TMT_MIB)
enum { OVERTAKE_WAIT_MS = 20 };
/* Streams above this one read some bytes twice, such as a block that two requests share. */
#define REREAD_SLACK TMT_MIB
/* Waking a worker for less would cost a good part of hashing it. */
#define MIN_BACKLOG (512 * TMT_KIB)
/* A stream above this one may leave padding at the end unread. */
enum { TAIL = 64, MAX_READERS = 8 };

struct checked {
	struct tmt_stream stream;
	struct tmt_stream *inner;
	struct tmt_check check;
	struct tmt_chunk_use use;
	_Atomic uint64_t first_unread; /* in the chunk; may lag */

	struct tmt_job hashing;
	atomic_bool is_hashing;
	_Atomic uint64_t hash_until;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t advanced;
	struct tmt_run runs[MAX_READERS]; /* only of readers that began at offset 0 */
};

static bool is_local(const struct tmt_source *source)
{
	return !source->is_remote || source->fd >= 0;
}

/* Whether a read continues a run from the start of the stream, without leaving a gap. */
static bool is_sequential(struct checked *self, uint64_t offset, size_t len, bool may_wait)
{
	struct tmt_run_query continues = { .offset = offset, .behind = REREAD_SLACK };
	struct tmt_run_query overtakes = { .offset = offset, .ahead = MAX_OVERTAKE };
	struct timespec deadline = tmt_realtime_after_ms(OVERTAKE_WAIT_MS);
	struct tmt_run *run;
	TMT_LOCKED(&self->lock);
	while (!(run = tmt_runs_find(self->runs, MAX_READERS, continues))) {
		if (!may_wait || !tmt_runs_find(self->runs, MAX_READERS, overtakes))
			return false;
		may_wait = pthread_cond_timedwait(&self->advanced, &self->lock, &deadline) == 0;
	}
	tmt_run_extend(run, offset, len);
	pthread_cond_broadcast(&self->advanced);
	return true;
}

/* Whether a read has to wait for the verdict even if it leaves some of the stream unread. */
static bool must_wait(struct checked *self, uint64_t offset, size_t len)
{
	const struct tmt_chunk *chunk = &self->check.chunk;
	if (self->use.has_checked_frames)
		return false;
	if (!is_local(chunk->source))
		return !is_sequential(self, offset, len, false) &&
		       tmt_source_is_cached(chunk->source, chunk->offset, chunk->stored_size);
	/* Only its digest shows that a shard is the right file, and not one of the same name and
	 * size. */
	return chunk->shard.bytes || self->stream.size <= SMALL_STREAM ||
	       !is_sequential(self, offset, len, true);
}

/* Records a read. Returns whether all of the stream may now have been read, over all its opens. */
static bool completes_stream(struct checked *self, uint64_t offset, size_t len)
{
	if (!self->use.is_range)
		return self->stream.size - (offset + len) < TAIL;
	uint64_t end = self->use.start + self->stream.size;
	tmt_check_mark_read(&self->check, self->use.start + offset, len);
	uint64_t unread = tmt_check_first_unread(&self->check, self->first_unread, end);
	self->first_unread = unread;
	return unread == end;
}

static void hash_behind_reader(struct tmt_job *job)
{
	struct checked *self = TMT_CONTAINER_OF(job, struct checked, hashing);
	/* Stops once the job holds the only reference, since the stream has then been closed. */
	while (self->stream.references > 1 && tmt_check_step(&self->check, self->hash_until))
		continue;
	self->is_hashing = false;
	tmt_stream_unref(&self->stream);
}

/* Has a worker hash the stored bytes as far as a reader that has reached `end` has come. */
static void hash_in_background(struct checked *self, uint64_t end)
{
	const struct tmt_chunk *chunk = &self->check.chunk;
	/* These would have to be decoded or downloaded a second time. */
	if (chunk->decoded || !is_local(chunk->source) || chunk->source->wrapper)
		return;
	double share = (double)end / (double)self->stream.size;
	uint64_t until = self->use.is_hashed_as_served ?
				 self->use.start + end :
				 (uint64_t)(share * (double)chunk->stored_size);
	self->hash_until = tmt_min(until, chunk->stored_size);
	if (until < tmt_check_position(&self->check) + MIN_BACKLOG ||
	    atomic_exchange(&self->is_hashing, true))
		return;
	tmt_stream_ref(&self->stream);
	tmt_workers_submit(self->stream.runtime->workers, &self->hashing);
}

/* Decides whether what the inner stream has given may be served. `rc` is that stream's result, and
 * `bytes` has no address if they are lent from a file. */
static int admit(struct checked *self, int rc, struct tmt_span bytes, uint64_t offset, bool waits,
		 struct tmt_error *err)
{
	if (rc == -EBADMSG && !self->use.has_checked_frames)
		tmt_check_fail(&self->check, err);
	TMT_TRY(rc);
	waits |= completes_stream(self, offset, bytes.len);
	if (bytes.bytes && self->use.is_hashed_as_served)
		tmt_check_offer(&self->check, bytes, self->use.start + offset);
	if (waits)
		return tmt_check_finish(&self->check, err);
	if (!self->use.has_checked_frames)
		hash_in_background(self, offset + bytes.len);
	TMT_TRY(tmt_check_verdict(&self->check, err));
	return 0;
}

static int checked_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	struct checked *self = (struct checked *)stream;
	int has_passed = tmt_check_verdict(&self->check, err);
	TMT_TRY(has_passed);
	bool waits = !has_passed && must_wait(self, offset, len);
	int rc = tmt_stream_read(self->inner, out, len, offset, err);
	return has_passed ? rc : admit(self, rc, (struct tmt_span){ out, len }, offset, waits, err);
}

static int checked_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			  struct tmt_slice *out, struct tmt_error *err)
{
	struct checked *self = (struct checked *)stream;
	int has_passed = tmt_check_verdict(&self->check, err);
	TMT_TRY(has_passed);
	if (has_passed)
		return tmt_stream_borrow(self->inner, len, offset, out, err);
	bool waits = must_wait(self, offset, len);
	struct tmt_slice slice = { 0 };
	int rc = tmt_stream_borrow(self->inner, len, offset, &slice, err);
	rc = admit(self, rc, (struct tmt_span){ slice.bytes, slice.len }, offset, waits, err);
	if (rc < 0)
		tmt_slice_release(&slice);
	*out = slice;
	return rc;
}

static bool checked_locate(struct tmt_stream *stream, struct tmt_source_range *out)
{
	struct checked *self = (struct checked *)stream;
	struct tmt_error ignored;
	return tmt_check_verdict(&self->check, &ignored) == 1 &&
	       tmt_stream_locate(self->inner, out);
}

static void checked_release(struct tmt_stream *stream)
{
	struct checked *self = (struct checked *)stream;
	tmt_check_close(&self->check);
	pthread_cond_destroy(&self->advanced);
}

static const struct tmt_stream_ops checked_ops = {
	.read = checked_read,
	.borrow = checked_borrow,
	.locate = checked_locate,
	.release = checked_release,
};

int tmt_checked_open(struct tmt_stream *inner, const struct tmt_chunk *chunk,
		     struct tmt_chunk_use use, struct tmt_stream **out, struct tmt_error *err)
{
	assert(!use.is_range || tmt_within(use.start, inner->size, chunk->size));
	TMT_AUTOFREE struct checked *self = calloc(1, sizeof(*self));
	if (!self)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_check_open(&self->check, inner->runtime, chunk, err));
	tmt_stream_init(&self->stream, &checked_ops, inner->runtime, inner->size);
	self->inner = tmt_stream_add_input(&self->stream, inner);
	self->use = use;
	self->first_unread = use.start;
	self->hashing.run = hash_behind_reader;
	pthread_mutex_init(&self->lock, NULL);
	pthread_cond_init(&self->advanced, NULL);
	*out = &TMT_TAKE(self)->stream;
	return 0;
}
