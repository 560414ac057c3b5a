/* Random access to data that has no seek table, such as deflate or one large zstd frame.
 *
 * A reader that only goes forward costs one pass and nothing else. Once a reader has gone back
 * to a block that the cache has lost, the decoder saves its state as a checkpoint at even
 * intervals, in an unlinked temporary file. From then on any block is at most one interval away, so
 * reading in any order takes linear time. The blocks just before the one wanted are cached on the
 * way, which is what a backward reader needs next. */
#include "base/disk.h"
#include "base/interrupt.h"
#include "base/log.h"
#include "stream/blocks.h"
#include "stream/codec/decoder.h"

#define BLOCK_SIZE (256 * TMT_KIB)
/* Checkpoints take at most a quarter of the decoded size, and at most this. */
#define MAX_CHECKPOINT_BYTES TMT_GIB
enum { INTERVAL_PER_CHECKPOINT = 4 };
#define MIN_INTERVAL TMT_MIB

struct unseekable {
	struct tmt_blocks blocks;
	TAILQ_ENTRY(unseekable) lru; /* this and the next are under the decoder pool's lock */
	uint64_t pooled_bytes;	     /* 0 while it is not in the pool */

	pthread_mutex_t lock; /* for the rest */
	struct tmt_decoder decoder;
	bool needs_checkpoints;
	int checkpoint_fd;
	bool cannot_save;
	size_t checkpoint_size;
	uint64_t interval; /* in blocks */
	/* Of tmt_decoder_position. Checkpoint i is at the end of interval i. */
	struct tmt_buffer checkpoints;
	uint64_t damaged_from; /* the first block known not to decode */
	struct tmt_error damage;
};

static uint64_t next_index(const struct unseekable *self)
{
	return self->decoder.at.produced / BLOCK_SIZE;
}

static uint64_t checkpoint_count(const struct unseekable *self)
{
	bool usable = self->checkpoint_size == self->decoder.state_size;
	return usable ? TMT_ITEM_COUNT(&self->checkpoints, struct tmt_decoder_position) : 0;
}

static int write_checkpoint(struct unseekable *self, struct tmt_error *err)
{
	if (self->checkpoint_fd < 0)
		self->checkpoint_fd = tmt_disk_open_temporary(err);
	TMT_TRY(self->checkpoint_fd);
	TMT_TRY(tmt_disk_write(self->checkpoint_fd, self->decoder.state, self->checkpoint_size,
			       checkpoint_count(self) * self->checkpoint_size, err));
	tmt_buffer_add(&self->checkpoints, &self->decoder.at, sizeof(self->decoder.at));
	return tmt_buffer_check(&self->checkpoints, err);
}

static void checkpoint_if_due(struct unseekable *self)
{
	if (!self->needs_checkpoints || self->cannot_save || self->decoder.state_size == 0)
		return;
	if (self->checkpoint_size != self->decoder.state_size) {
		self->checkpoint_size = self->decoder.state_size;
		self->checkpoints.len = 0;
		uint64_t most = MAX_CHECKPOINT_BYTES / self->checkpoint_size;
		uint64_t spacing =
			tmt_max(INTERVAL_PER_CHECKPOINT * self->checkpoint_size, MIN_INTERVAL);
		self->interval = 1 + tmt_max(spacing / BLOCK_SIZE, self->blocks.count / most);
	}
	struct tmt_error err;
	if (next_index(self) == (checkpoint_count(self) + 1) * self->interval &&
	    write_checkpoint(self, &err) < 0) {
		self->cannot_save = true;
		tmt_log(TMT_WARNING, "reading compressed data out of order will be slow: %s",
			err.text);
	}
}

/* Puts the decoder at the latest point it can reach at once that is not past block `index`. */
static void seek_towards(struct unseekable *self, uint64_t index)
{
	uint64_t saved = checkpoint_count(self);
	uint64_t passed = saved ? tmt_min(index / self->interval, saved) : 0;
	if (next_index(self) <= index && next_index(self) >= passed * self->interval)
		return;
	const struct tmt_decoder_position *positions =
		TMT_ITEMS(&self->checkpoints, struct tmt_decoder_position);
	struct tmt_error ignored;
	if (passed > 0 &&
	    tmt_disk_read(self->checkpoint_fd, self->decoder.state, self->checkpoint_size,
			  (passed - 1) * self->checkpoint_size, &ignored) == 0)
		tmt_decoder_resume(&self->decoder, positions[passed - 1]);
	else
		tmt_decoder_rewind(&self->decoder);
}

static int wrong_size(uint64_t size, struct tmt_error *err)
{
	return tmt_malformed(
		err, "its data does not decode to the %" PRIu64 " bytes that it should", size);
}

static int decode_next(struct unseekable *self, void *out, struct tmt_error *err)
{
	checkpoint_if_due(self);
	size_t len = tmt_blocks_size_of(&self->blocks, next_index(self)), got;
	TMT_TRY(tmt_decoder_read(&self->decoder, out, len, &got, err));
	if (got < len)
		return wrong_size(self->blocks.stream.size, err);
	if (self->decoder.at.produced < self->blocks.stream.size)
		return 0;

	char surplus;
	TMT_TRY(tmt_decoder_read(&self->decoder, &surplus, 1, &got, err));
	tmt_decoder_rewind(&self->decoder);
	return got ? wrong_size(self->blocks.stream.size, err) : 0;
}

/* Decodes the next block: into the cache, pinned, if it should be kept and is not there yet. */
static int step(struct unseekable *self, bool keep, void *discarded, struct tmt_block **kept,
		struct tmt_error *err)
{
	uint64_t index = next_index(self);
	struct tmt_block *block = NULL;
	if (keep && tmt_blocks_claim(&self->blocks, index, &block, err) == -ENOMEM)
		return -ENOMEM;
	int rc = decode_next(self, block ? block->bytes : discarded, err);
	if (block)
		tmt_cache_filled(block, rc == 0);
	if (rc == -EBADMSG) {
		self->damaged_from = index;
		self->damage = *err;
	}
	if (rc < 0)
		tmt_decoder_rewind(&self->decoder);
	*kept = rc == 0 ? block : NULL;
	return rc;
}

static int decode_locked(struct unseekable *self, uint64_t index, bool ahead,
			 struct tmt_block **out, struct tmt_error *err)
{
	struct tmt_blocks *blocks = &self->blocks;
	struct tmt_cache *cache = blocks->stream.runtime->cache;
	if (ahead && index != next_index(self))
		return -EEXIST;
	if ((*out = tmt_cache_find(cache, (struct tmt_block_key){ blocks->owner, index })))
		return 0;
	if (index >= self->damaged_from) {
		*err = self->damage;
		return -EBADMSG;
	}
	/* At the end of the data the decoder rewinds itself, so a far jump counts as well. */
	uint64_t kept_before = tmt_cache_room(cache) / 2 / BLOCK_SIZE;
	self->needs_checkpoints |=
		index < next_index(self) || index - next_index(self) > kept_before;
	seek_towards(self, index);

	TMT_AUTOFREE void *discarded = NULL;
	if (next_index(self) < index && !(discarded = malloc(BLOCK_SIZE)))
		return tmt_fail_memory(err);
	while (next_index(self) < index) {
		struct tmt_block *passed;
		TMT_TRY(step(self, index - next_index(self) <= kept_before, discarded, &passed,
			     err));
		if (passed)
			tmt_cache_unpin(passed, false);
	}
	/* Blocks of ours enter the cache only under our lock, so this one is still missing. */
	return step(self, true, NULL, out, err);
}

/* Frees the decoder's memory, or returns false if it is in use. Must not wait. */
static bool try_reset(struct unseekable *self)
{
	if (pthread_mutex_trylock(&self->lock) != 0)
		return false;
	/* Start making checkpoints, or each reset would cost the reader a decode from the start. */
	self->needs_checkpoints |= self->decoder.at.produced > MIN_INTERVAL;
	tmt_decoder_rewind(&self->decoder);
	/* Checkpoints point into the state, whose address must then stay reserved. */
	if (self->checkpoints.len == 0)
		tmt_decoder_free(&self->decoder);
	pthread_mutex_unlock(&self->lock);
	return true;
}

static void leave_pool(struct tmt_decoder_pool *pool, struct unseekable *self)
{
	TAILQ_REMOVE(&pool->streams, self, lru);
	pool->bytes -= self->pooled_bytes;
	self->pooled_bytes = 0;
}

/* Records that the decoder was just used and now holds `bytes`, and resets others if the pool is
 * over its limit. With 0 it leaves the pool, as it must before it is freed. */
static void update_pool(struct unseekable *self, uint64_t bytes)
{
	struct tmt_decoder_pool *pool = &self->blocks.stream.runtime->decoders;
	TMT_LOCKED(&pool->lock);
	if (self->pooled_bytes > 0)
		leave_pool(pool, self);
	if (bytes == 0)
		return;
	self->pooled_bytes = bytes;
	TAILQ_INSERT_TAIL(&pool->streams, self, lru);
	pool->bytes += bytes;

	/* The latest two stay, or comparing two files would restart each decoder at every read. */
	for (struct unseekable *idle = TAILQ_FIRST(&pool->streams), *next;
	     pool->bytes > pool->limit && idle != self && (next = TAILQ_NEXT(idle, lru)) != self;
	     idle = next)
		if (try_reset(idle))
			leave_pool(pool, idle);
}

static int unseekable_decode(struct tmt_blocks *blocks, uint64_t index, bool ahead,
			     struct tmt_block **out, struct tmt_error *err)
{
	struct unseekable *self = (struct unseekable *)blocks;
	TMT_TRY_LOCKED(&self->lock, err);
	int rc = decode_locked(self, index, ahead, out, err);
	update_pool(self, self->decoder.charged);
	return rc;
}

static void unseekable_release(struct tmt_blocks *blocks)
{
	struct unseekable *self = (struct unseekable *)blocks;
	update_pool(self, 0);
	tmt_decoder_free(&self->decoder);
	tmt_buffer_free(&self->checkpoints);
	tmt_close_at(&self->checkpoint_fd);
}

static const struct tmt_blocks_ops unseekable_ops = {
	.decode = unseekable_decode,
	.release = unseekable_release,
	.one_at_a_time = true,
};

static int open_sized(struct tmt_decoder decoder, uint64_t size, struct tmt_stream **out,
		      struct tmt_error *err)
{
	struct unseekable *self = calloc(1, sizeof(*self));
	if (!self)
		return tmt_fail_memory(err);
	tmt_blocks_init(&self->blocks, &unseekable_ops, decoder.stored->runtime, size, BLOCK_SIZE,
			tmt_divide_up(size, BLOCK_SIZE));
	pthread_mutex_init(&self->lock, NULL);
	self->decoder = decoder;
	tmt_stream_add_input(&self->blocks.stream, decoder.stored);
	self->checkpoint_fd = -1;
	self->damaged_from = UINT64_MAX;
	*out = &self->blocks.stream;
	return 0;
}

int tmt_unseekable_open(struct tmt_decoder decoder, uint64_t size, struct tmt_stream **out,
			struct tmt_error *err)
{
	TMT_CLEANUP(tmt_decoder_free) struct tmt_decoder probe = decoder;
	uint64_t found = size;
	char first;
	size_t got;
	/* A single block is decoded to its end before any of it is served. */
	if (size > BLOCK_SIZE)
		TMT_TRY(tmt_decoder_read(&probe, &first, 1, &got, err));
	if (probe.saw_checksum)
		TMT_TRY(tmt_decoder_measure(decoder, &found, err));
	return found == size ? open_sized(decoder, size, out, err) : wrong_size(size, err);
}

int tmt_unseekable_open_unsized(struct tmt_decoder decoder, struct tmt_stream **out,
				struct tmt_error *err)
{
	uint64_t size;
	TMT_TRY(tmt_decoder_measure(decoder, &size, err));
	return open_sized(decoder, size, out, err);
}
