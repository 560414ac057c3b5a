#include "stream/blocks.h"

#include "base/interrupt.h"

#define MAX_AHEAD (4 * TMT_MIB)
/* Shorter runs are taken for random reads. */
#define MIN_RUN (64 * TMT_KIB)

struct ahead_job {
	struct tmt_job job;
	struct tmt_blocks *blocks;
};

static uint64_t index_at(const struct tmt_blocks *blocks, uint64_t offset)
{
	uint64_t last = blocks->count - 1;
	return blocks->block_size ? tmt_min(offset / blocks->block_size, last) : last;
}

size_t tmt_blocks_size_of(const struct tmt_blocks *blocks, uint64_t index)
{
	return index + 1 < blocks->count ? blocks->block_size :
					   blocks->stream.size - index * blocks->block_size;
}

int tmt_blocks_claim(struct tmt_blocks *blocks, uint64_t index, struct tmt_block **out,
		     struct tmt_error *err)
{
	int rc = tmt_cache_claim(blocks->stream.runtime->cache,
				 (struct tmt_block_key){ blocks->owner, index },
				 tmt_blocks_size_of(blocks, index), out);
	return rc == -ENOMEM ? tmt_fail_memory(err) : rc;
}

int tmt_blocks_fill_from_input(struct tmt_blocks *blocks, struct tmt_block *block,
			       struct tmt_error *err)
{
	return tmt_stream_read(blocks->stream.inputs[0], block->bytes, block->size,
			       block->key.index * blocks->block_size, err);
}

static int decode(struct tmt_blocks *blocks, uint64_t index, bool ahead, struct tmt_block **out,
		  struct tmt_error *err)
{
	if (blocks->ops->decode)
		return blocks->ops->decode(blocks, index, ahead, out, err);
	TMT_TRY(tmt_blocks_claim(blocks, index, out, err));
	int rc = blocks->ops->fill(blocks, *out, err);
	tmt_cache_filled(*out, rc == 0);
	return rc;
}

static uint64_t blocks_wanted(const struct tmt_blocks_ahead *ahead)
{
	return ahead->next > 0 && ahead->next <= ahead->last ? ahead->last - ahead->next + 1 : 0;
}

/* Picks the next block for the reader that lacks the most. If there is none, the job ends. */
static bool next_ahead(struct tmt_blocks *blocks, uint64_t *index)
{
	TMT_LOCKED(&blocks->lock);
	struct tmt_blocks_ahead *neediest = &blocks->ahead[0];
	TMT_FOR_ARRAY(ahead, blocks->ahead)
		if (blocks_wanted(ahead) > blocks_wanted(neediest))
			neediest = ahead;
	if (blocks_wanted(neediest) == 0) {
		blocks->jobs--;
		return false;
	}
	*index = neediest->next++;
	return true;
}

static void decode_ahead(struct tmt_job *job)
{
	struct tmt_blocks *blocks = ((struct ahead_job *)job)->blocks;
	free(job);
	for (uint64_t index; next_ahead(blocks, &index);) {
		/* A failure is met again, and reported, if a reader gets this far. */
		struct tmt_error ignored;
		struct tmt_block *block;
		if (decode(blocks, index, true, &block, &ignored) == 0)
			tmt_cache_unpin(block, false);
	}
	tmt_stream_unref(&blocks->stream);
}

static struct tmt_run *run_for(struct tmt_blocks *blocks, uint64_t offset)
{
	struct tmt_run_query query = { .offset = offset,
				       .behind = TMT_REORDER_SLACK,
				       .ahead = TMT_REORDER_SLACK,
				       .min_length = MIN_RUN };
	struct tmt_run *run = tmt_runs_find(blocks->runs, TMT_BLOCKS_RUNS, query);
	if (!run) {
		run = tmt_runs_recycle(blocks->runs, TMT_BLOCKS_RUNS);
		blocks->ahead[run - blocks->runs] = (struct tmt_blocks_ahead){ 0 };
	}
	run->used_at = ++blocks->clock;
	return run;
}

/* Records a read, and returns whether it is sequential. Sets `*new_job` if a job should start. */
static bool record_read(struct tmt_blocks *blocks, uint64_t offset, size_t len,
			struct ahead_job **new_job)
{
	struct tmt_runtime *runtime = blocks->stream.runtime;
	uint64_t limit = tmt_min(MAX_AHEAD, tmt_cache_room(runtime->cache) / 4);

	TMT_LOCKED(&blocks->lock);
	struct tmt_run *run = run_for(blocks, offset);
	bool is_first = run->length == 0;
	if (!tmt_run_extend(run, offset, len) || is_first || run->length < MIN_RUN)
		return false;

	struct tmt_blocks_ahead *ahead = &blocks->ahead[run - blocks->runs];
	uint64_t distance = tmt_min(4 * run->length, limit);
	ahead->next = tmt_max(ahead->next, index_at(blocks, run->end - 1) + 1);
	if (blocks->block_size <= limit)
		ahead->last = index_at(blocks, run->end + distance - 1);

	/* Waking a thread for every block would cost a good part of decoding it. */
	uint64_t wanted = blocks_wanted(ahead);
	bool worth_waking = wanted * blocks->block_size >= distance / 4 ||
			    (wanted > 0 && ahead->last == blocks->count - 1);
	unsigned most = blocks->ops->one_at_a_time ? 1 : tmt_workers_count(runtime->workers);
	if (worth_waking && blocks->jobs < most && (*new_job = malloc(sizeof(**new_job)))) {
		**new_job = (struct ahead_job){ .job.run = decode_ahead, .blocks = blocks };
		tmt_stream_ref(&blocks->stream);
		blocks->jobs++;
	}
	return true;
}

static int pin_block(struct tmt_blocks *blocks, uint64_t index, struct tmt_block **out,
		     struct tmt_error *err)
{
	struct tmt_runtime *runtime = blocks->stream.runtime;
	for (;;) {
		*out = tmt_cache_find(runtime->cache,
				      (struct tmt_block_key){ blocks->owner, index });
		if (*out) {
			runtime->counters.cache_hits++;
			return 0;
		}
		TMT_TRY(tmt_interrupt_check(err));
		int rc = decode(blocks, index, false, out, err);
		if (rc != -EEXIST) {
			runtime->counters.cache_misses++;
			return rc;
		}
	}
}

static int blocks_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			 struct tmt_slice *out, struct tmt_error *err)
{
	struct tmt_blocks *blocks = (struct tmt_blocks *)stream;
	uint64_t index = index_at(blocks, offset);
	size_t skip = offset - index * blocks->block_size;
	size_t rest = tmt_blocks_size_of(blocks, index) - skip;
	len = tmt_min(len, rest);

	struct ahead_job *new_job = NULL;
	bool sequential = record_read(blocks, offset, len, &new_job);
	struct tmt_block *block = NULL;
	/* A decoder that cannot skip must not run past the block that the reader is waiting for. */
	int rc = blocks->ops->one_at_a_time ? pin_block(blocks, index, &block, err) : 0;
	if (new_job)
		tmt_workers_submit(stream->runtime->workers, &new_job->job);
	TMT_TRY(rc);
	if (!block)
		TMT_TRY(pin_block(blocks, index, &block, err));
	*out = (struct tmt_slice){
		.len = len,
		.bytes = block->bytes + skip,
		.block = block,
		.spends_block = sequential && len == rest,
	};
	return 0;
}

static int blocks_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	for (size_t done = 0; done < len;) {
		struct tmt_slice slice;
		TMT_TRY(blocks_borrow(stream, len - done, offset + done, &slice, err));
		memcpy((char *)out + done, slice.bytes, slice.len);
		done += slice.len;
		tmt_slice_release(&slice);
	}
	return 0;
}

static void blocks_release(struct tmt_stream *stream)
{
	struct tmt_blocks *blocks = (struct tmt_blocks *)stream;
	if (blocks->ops->release)
		blocks->ops->release(blocks);
}

static const struct tmt_stream_ops stream_ops = {
	.read = blocks_read,
	.borrow = blocks_borrow,
	.release = blocks_release,
};

struct tmt_blocks *tmt_blocks_of(struct tmt_stream *stream, const struct tmt_blocks_ops *ops)
{
	struct tmt_blocks *blocks = (struct tmt_blocks *)stream;
	return stream->ops == &stream_ops && blocks->ops == ops ? blocks : NULL;
}

void tmt_blocks_init(struct tmt_blocks *blocks, const struct tmt_blocks_ops *ops,
		     struct tmt_runtime *runtime, uint64_t size, size_t block_size, uint64_t count)
{
	tmt_stream_init(&blocks->stream, &stream_ops, runtime, size);
	blocks->ops = ops;
	blocks->owner = tmt_cache_new_owner(runtime->cache);
	blocks->block_size = block_size;
	blocks->count = count;
	pthread_mutex_init(&blocks->lock, NULL);
}
