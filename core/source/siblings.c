/* Opens the shards of a model in parallel: a remote file takes a round trip or two to open, and
 * there may be hundreds. */
#include "base/interrupt.h"
#include "base/workers.h"
#include "source/source.h"

enum { MAX_THREADS = 12 };

struct batch {
	struct tmt_source *source;
	struct tmt_sibling *siblings;
	size_t count;

	pthread_mutex_t lock; /* for the rest */
	pthread_cond_t has_ended;
	size_t next;
	unsigned running;
	atomic_bool is_abandoned;
	int rc;
	size_t failed; /* the lowest index that failed */
	struct tmt_error failure;
};

static bool take_next(struct batch *batch, size_t *index)
{
	TMT_LOCKED(&batch->lock);
	*index = batch->next++;
	return *index < batch->count && batch->rc == 0 && !batch->is_abandoned;
}

static void open_remaining(struct batch *batch)
{
	for (size_t index; take_next(batch, &index);) {
		struct tmt_sibling *sibling = &batch->siblings[index];
		struct tmt_error err;
		int rc = tmt_source_open_sibling(batch->source, sibling->relative, &sibling->source,
						 &err);
		TMT_LOCKED(&batch->lock);
		if (rc < 0 && (batch->rc == 0 || index < batch->failed)) {
			batch->rc = rc;
			batch->failed = index;
			batch->failure = err;
		}
	}
}

static bool is_abandoned(void *batch)
{
	return ((struct batch *)batch)->is_abandoned;
}

static void *open_in_thread(void *context)
{
	struct batch *batch = context;
	tmt_interrupt_watch(is_abandoned, batch);
	open_remaining(batch);
	TMT_LOCKED(&batch->lock);
	batch->running--;
	pthread_cond_signal(&batch->has_ended);
	return NULL;
}

int tmt_source_open_siblings(struct tmt_source *source, struct tmt_sibling *siblings, size_t count,
			     size_t *failed, struct tmt_error *err)
{
	struct batch batch = { .source = source,
			       .siblings = siblings,
			       .count = count,
			       .lock = PTHREAD_MUTEX_INITIALIZER,
			       .has_ended = PTHREAD_COND_INITIALIZER };
	pthread_t threads[MAX_THREADS];
	unsigned started = 0;
	pthread_mutex_lock(&batch.lock);
	while (source->is_remote && started < tmt_min(count, MAX_THREADS) &&
	       tmt_thread_start(&threads[started], open_in_thread, &batch) == 0)
		batch.running = ++started;
	int rc = 0;
	while (batch.running > 0 && rc == 0)
		rc = tmt_interruptible_wait(&batch.has_ended, &batch.lock, err);
	batch.is_abandoned = rc < 0;
	pthread_mutex_unlock(&batch.lock);
	while (started > 0)
		pthread_join(threads[--started], NULL);

	open_remaining(&batch);
	*failed = batch.failed;
	return rc == 0 && batch.rc < 0 ? tmt_fail(err, -batch.rc, "%s", batch.failure.text) : rc;
}
