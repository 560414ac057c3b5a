#include "stream/ahead.h"

#include "base/interrupt.h"
#include "stream/blocks.h"

#define BLOCK_SIZE (128 * TMT_KIB)
/* A shorter stream takes one or two requests, which leave no time to get ahead. */
#define MIN_SIZE (2 * TMT_MIB)

#define SMALL_READ (64 * TMT_KIB)

/* Its inputs. */
enum { INNER, BLOCKS };

/* The workers' jobs keep these alive after the stream itself has been released. */
struct computed_blocks {
	struct tmt_blocks blocks;
	tmt_ahead_test *is_computed; /* NULL if all of it is */
	pthread_rwlock_t working;    /* shared by the workers that are computing a block */
	atomic_bool is_released;
};

static bool is_released(void *blocks)
{
	return ((struct computed_blocks *)blocks)->is_released;
}

static int fill(struct tmt_blocks *blocks, uint64_t index, struct tmt_block **out,
		struct tmt_error *err)
{
	TMT_TRY(tmt_blocks_claim(blocks, index, out, err));
	int rc = tmt_blocks_fill_from_input(blocks, *out, err);
	tmt_cache_filled(*out, rc == 0);
	return rc;
}

static int compute(struct tmt_blocks *blocks, uint64_t index, bool ahead, struct tmt_block **out,
		   struct tmt_error *err)
{
	struct computed_blocks *self = (struct computed_blocks *)blocks;
	if (!ahead)
		return fill(blocks, index, out, err);
	int rc = -ECANCELED;
	pthread_rwlock_rdlock(&self->working);
	if (!self->is_released &&
	    (!self->is_computed || self->is_computed(blocks->stream.inputs[0], index * BLOCK_SIZE,
						     tmt_blocks_size_of(blocks, index)))) {
		tmt_interrupt_watch(is_released, self);
		rc = fill(blocks, index, out, err);
		tmt_interrupt_watch(NULL, NULL);
	}
	pthread_rwlock_unlock(&self->working);
	return rc;
}

static int ahead_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	return tmt_stream_read(stream->inputs[INNER], out, len, offset, err);
}

/* Declining makes the caller read instead. A block may fail for bytes that were not asked for, and
 * one that is cached may stem from data that has failed its checksum since. */
static int ahead_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			struct tmt_slice *out, struct tmt_error *err)
{
	const struct computed_blocks *blocks = (struct computed_blocks *)stream->inputs[BLOCKS];
	if (blocks->is_computed && !blocks->is_computed(stream->inputs[INNER], offset, len))
		return tmt_stream_borrow(stream->inputs[INNER], len, offset, out, err);
	/* At the start of a block, a few bytes may be the end of a large read. */
	bool is_small = len < SMALL_READ && offset % BLOCK_SIZE != 0;
	if (is_small || stream->runtime->has_found_damage)
		return -ENOTSUP;
	int rc = tmt_stream_borrow(stream->inputs[BLOCKS], len, offset, out, err);
	return rc < 0 && rc != -EINTR ? -ENOTSUP : rc;
}

static void ahead_release(struct tmt_stream *stream)
{
	struct computed_blocks *blocks = (struct computed_blocks *)stream->inputs[BLOCKS];
	blocks->is_released = true;
	if (!blocks->is_computed)
		return;
	pthread_rwlock_wrlock(&blocks->working);
	tmt_stream_unref(TMT_TAKE(blocks->blocks.stream.inputs[0]));
	pthread_rwlock_unlock(&blocks->working);
}

static const struct tmt_stream_ops ops = { .read = ahead_read,
					   .borrow = ahead_borrow,
					   .release = ahead_release };

int tmt_ahead_open_where(struct tmt_stream *inner, tmt_ahead_test *is_computed,
			 struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_blocks_ops block_ops = { .decode = compute };
	if (inner->size < MIN_SIZE || (inner->ops->borrow && !is_computed)) {
		*out = tmt_stream_ref(inner);
		return 0;
	}
	TMT_AUTOFREE struct computed_blocks *blocks = calloc(1, sizeof(*blocks));
	TMT_AUTOFREE struct tmt_stream *stream = calloc(1, sizeof(*stream));
	if (!blocks || !stream)
		return tmt_fail_memory(err);
	tmt_blocks_init(&blocks->blocks, &block_ops, inner->runtime, inner->size, BLOCK_SIZE,
			tmt_divide_up(inner->size, BLOCK_SIZE));
	blocks->is_computed = is_computed;
	pthread_rwlock_init(&blocks->working, NULL);
	tmt_stream_add_input(&blocks->blocks.stream, inner);
	tmt_stream_init(stream, &ops, inner->runtime, inner->size);
	tmt_stream_add_input(stream, inner);
	stream->inputs[BLOCKS] = &TMT_TAKE(blocks)->blocks.stream;
	*out = TMT_TAKE(stream);
	return 0;
}

int tmt_ahead_open(struct tmt_stream *inner, struct tmt_stream **out, struct tmt_error *err)
{
	return tmt_ahead_open_where(inner, NULL, out, err);
}

bool tmt_stream_runs_ahead(const struct tmt_stream *stream)
{
	return stream->ops == &ops;
}
