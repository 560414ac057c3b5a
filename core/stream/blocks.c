#include "stream/blocks.h"

#include "base/interrupt.h"

#define MAX_AHEAD (4 * TMT_MIB)
/* The kernel's own readahead reaches us on several threads, and so a little out of order. */
#define RUN_SLACK (512 * TMT_KIB)
/* Shorter runs are taken for random reads. */
#define MIN_RUN (64 * TMT_KIB)

struct helper {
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

static uint64_t blocks_wanted(const struct tmt_blocks_run *run)
{
	return run->next_ahead > 0 && run->next_ahead <= run->last_ahead ?
		       run->last_ahead - run->next_ahead + 1 :
		       0;
}

/* Picks the next block for the run that is furthest behind. If there is none, the helper ends. */
static bool next_ahead(struct tmt_blocks *blocks, uint64_t *index)
{
	TMT_LOCKED(&blocks->lock);
	struct tmt_blocks_run *neediest = &blocks->runs[0];
	for (size_t i = 1; i < TMT_BLOCKS_RUNS; i++)
		if (blocks_wanted(&blocks->runs[i]) > blocks_wanted(neediest))
			neediest = &blocks->runs[i];
	if (blocks_wanted(neediest) == 0) {
		blocks->helpers--;
		return false;
	}
	*index = neediest->next_ahead++;
	return true;
}

static void decode_ahead(struct tmt_job *job)
{
	struct tmt_blocks *blocks = ((struct helper *)job)->blocks;
	free(job);
	for (uint64_t index; next_ahead(blocks, &index);) {
		/* A failure is met again, and reported, if a reader gets this far. */
		struct tmt_error ignored;
		struct tmt_block *block;
		if (blocks->ops->decode(blocks, index, true, &block, &ignored) == 0)
			tmt_cache_unpin(block, false);
	}
	tmt_stream_unref(&blocks->stream);
}

/* The run that a read continues, or else the one least recently used, started afresh. */
static struct tmt_blocks_run *run_for(struct tmt_blocks *blocks, uint64_t offset)
{
	struct tmt_blocks_run *stalest = &blocks->runs[0], *near = NULL;
	for (struct tmt_blocks_run *run = blocks->runs; run < blocks->runs + TMT_BLOCKS_RUNS;
	     run++) {
		if (run->length > 0 && run->end == offset)
			return run;
		uint64_t distance = tmt_max(run->end, offset) - tmt_min(run->end, offset);
		if (run->length >= MIN_RUN && distance <= RUN_SLACK)
			near = run;
		if (run->used_at < stalest->used_at)
			stalest = run;
	}
	if (near)
		return near;
	*stalest = (struct tmt_blocks_run){ 0 };
	return stalest;
}

/* Notes a read. Returns whether it is sequential, and in `*helper` one more to start, or NULL. */
static bool note_read(struct tmt_blocks *blocks, uint64_t offset, size_t len,
		      struct helper **helper)
{
	struct tmt_runtime *runtime = blocks->stream.runtime;
	uint64_t limit = tmt_min(MAX_AHEAD, tmt_cache_room(runtime->cache) / 4);

	TMT_LOCKED(&blocks->lock);
	struct tmt_blocks_run *run = run_for(blocks, offset);
	bool advances = run->length > 0 && offset + len > run->end;
	run->used_at = ++blocks->clock;
	if (run->length == 0 || advances) {
		run->end = offset + len;
		run->length += len;
	}
	if (!advances || run->length < MIN_RUN)
		return false;

	uint64_t ahead = tmt_min(4 * run->length, limit);
	run->next_ahead = tmt_max(run->next_ahead, index_at(blocks, run->end - 1) + 1);
	if (blocks->block_size <= limit)
		run->last_ahead = index_at(blocks, run->end + ahead - 1);

	/* Waking a thread for every block would cost a good part of decoding it. */
	uint64_t wanted = blocks_wanted(run);
	bool worth_waking = wanted * blocks->block_size >= ahead / 4 ||
			    (wanted > 0 && run->last_ahead == blocks->count - 1);
	unsigned most = blocks->ops->one_at_a_time ? 1 : tmt_workers_count(runtime->workers);
	if (worth_waking && blocks->helpers < most && (*helper = malloc(sizeof(**helper)))) {
		**helper = (struct helper){ .job.run = decode_ahead, .blocks = blocks };
		tmt_stream_ref(&blocks->stream);
		blocks->helpers++;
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
		int rc = blocks->ops->decode(blocks, index, false, out, err);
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

	struct helper *helper = NULL;
	bool sequential = note_read(blocks, offset, len, &helper);
	struct tmt_block *block = NULL;
	/* A decoder that cannot skip must not run past the block that the reader is waiting for. */
	int rc = blocks->ops->one_at_a_time ? pin_block(blocks, index, &block, err) : 0;
	if (helper)
		tmt_workers_submit(stream->runtime->workers, &helper->job);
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

static void blocks_destroy(struct tmt_stream *stream)
{
	struct tmt_blocks *blocks = (struct tmt_blocks *)stream;
	blocks->ops->destroy(blocks);
}

static const struct tmt_stream_ops stream_ops = {
	.read = blocks_read,
	.borrow = blocks_borrow,
	.destroy = blocks_destroy,
};

struct tmt_blocks *tmt_blocks_of(struct tmt_stream *stream, const struct tmt_blocks_ops *ops)
{
	if (stream->ops != &stream_ops)
		return NULL;
	struct tmt_blocks *blocks = (struct tmt_blocks *)stream;
	return blocks->ops == ops ? blocks : NULL;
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
