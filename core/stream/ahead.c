#include "stream/ahead.h"

#include "stream/blocks.h"

#define BLOCK_SIZE (128 * TMT_KIB)
/* A shorter stream takes one or two requests, which leave no time to get ahead. */
#define MIN_SIZE (2 * TMT_MIB)

#define SMALL_READ (64 * TMT_KIB)

/* Its inputs. */
enum { INNER, BLOCKS };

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
	/* At the start of a block, a few bytes may be the end of a large read. */
	bool is_small = len < SMALL_READ && offset % BLOCK_SIZE != 0;
	if (is_small || stream->runtime->has_found_damage)
		return -ENOTSUP;
	int rc = tmt_stream_borrow(stream->inputs[BLOCKS], len, offset, out, err);
	return rc == -EIO || rc == -EBADMSG ? -ENOTSUP : rc;
}

int tmt_ahead_open(struct tmt_stream *inner, struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_blocks_ops block_ops = { .fill = tmt_blocks_fill_from_input };
	static const struct tmt_stream_ops ops = { .read = ahead_read, .borrow = ahead_borrow };
	if (inner->size < MIN_SIZE || inner->ops->borrow) {
		*out = tmt_stream_ref(inner);
		return 0;
	}
	TMT_AUTOFREE struct tmt_blocks *blocks = calloc(1, sizeof(*blocks));
	TMT_AUTOFREE struct tmt_stream *stream = calloc(1, sizeof(*stream));
	if (!blocks || !stream)
		return tmt_fail_memory(err);
	tmt_blocks_init(blocks, &block_ops, inner->runtime, inner->size, BLOCK_SIZE,
			tmt_divide_up(inner->size, BLOCK_SIZE));
	tmt_stream_add_input(&blocks->stream, inner);
	tmt_stream_init(stream, &ops, inner->runtime, inner->size);
	tmt_stream_add_input(stream, inner);
	stream->inputs[BLOCKS] = &TMT_TAKE(blocks)->stream;
	*out = TMT_TAKE(stream);
	return 0;
}
