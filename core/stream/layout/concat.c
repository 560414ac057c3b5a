#include "stream/layout/concat.h"

#include "base/interrupt.h"
#include "stream/ahead.h"

enum { MAX_OPEN = 32 };
/* A stored piece of up to this size, such as a norm, does not interrupt a run of computed ones. */
#define MAX_BRIDGED (256 * TMT_KIB)

/* Piece i has slot i % MAX_OPEN. Opening may take long, and holds up only that slot. */
struct slot {
	pthread_mutex_t lock;
	const struct tmt_piece *piece;
	struct tmt_stream *stream;
};

struct concat {
	struct tmt_stream stream;
	struct tmt_concat layout;
	struct tmt_piece *pieces; /* those of the layout */
	size_t count;
	struct slot slots[];
};

void tmt_concat_free(struct tmt_concat *concat)
{
	tmt_buffer_free(&concat->header);
	tmt_buffer_free(&concat->pieces);
}

/* The first piece that ends after `offset` in the body, or the number of pieces. */
static size_t find_piece(const struct concat *concat, uint64_t offset)
{
	size_t low = 0, high = concat->count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (concat->pieces[middle].start + concat->pieces[middle].size <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int open_piece(struct concat *concat, size_t index, struct tmt_stream **out,
		      struct tmt_error *err)
{
	struct slot *slot = &concat->slots[index % MAX_OPEN];
	struct tmt_piece *piece = &concat->pieces[index];
	TMT_TRY_LOCKED(&slot->lock, err);
	if (slot->piece != piece) {
		slot->piece = NULL;
		tmt_stream_unref(TMT_TAKE(slot->stream));
		TMT_TRY(concat->layout.open(concat->stream.runtime, piece, &slot->stream, err));
		assert(slot->stream->size == piece->size);
		slot->piece = piece;
		piece->was_opened = true;
	}
	*out = tmt_stream_ref(slot->stream);
	return 0;
}

static int read_body(struct concat *concat, char *out, size_t len, uint64_t offset,
		     struct tmt_error *err)
{
	uint64_t end = offset + len, done = offset;
	for (size_t i = find_piece(concat, offset);
	     i < concat->count && concat->pieces[i].start < end; i++) {
		const struct tmt_piece *piece = &concat->pieces[i];
		uint64_t from = tmt_max(piece->start, offset),
			 to = tmt_min(piece->start + piece->size, end);
		TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
		if (from == to)
			continue;
		memset(out + (done - offset), 0, from - done);
		TMT_TRY(open_piece(concat, i, &stream, err));
		TMT_TRY(tmt_stream_read(stream, out + (from - offset), to - from,
					from - piece->start, err));
		done = to;
	}
	memset(out + (done - offset), 0, end - done);
	return 0;
}

static int concat_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	struct concat *concat = (struct concat *)stream;
	const struct tmt_buffer *header = &concat->layout.header;
	size_t head = offset < header->len ? tmt_min(len, header->len - offset) : 0;
	if (head > 0)
		memcpy(out, header->bytes + offset, head);
	return head == len ? 0 :
			     read_body(concat, (char *)out + head, len - head,
				       offset + head - header->len, err);
}

/* Lends only a range within one piece, so that no reply mixes slices of a file with others. */
static int concat_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			 struct tmt_slice *out, struct tmt_error *err)
{
	struct concat *concat = (struct concat *)stream;
	if (offset < concat->layout.header.len)
		return -ENOTSUP;
	offset -= concat->layout.header.len;
	size_t index = find_piece(concat, offset);
	const struct tmt_piece *piece = index < concat->count ? &concat->pieces[index] : NULL;
	if (!piece || !piece->lends || offset < piece->start ||
	    !tmt_within(offset - piece->start, len, piece->size))
		return -ENOTSUP;
	TMT_AUTOSTREAM struct tmt_stream *inner = NULL;
	TMT_TRY(open_piece(concat, index, &inner, err));
	return tmt_stream_borrow(inner, len, offset - piece->start, out, err);
}

/* Reading the header computes nothing. */
static bool is_computed(const struct tmt_stream *stream, uint64_t offset, size_t len)
{
	const struct concat *concat = (const struct concat *)stream;
	if (offset < concat->layout.header.len)
		return false;
	offset -= concat->layout.header.len;
	uint64_t from = offset - tmt_min(offset, MAX_BRIDGED);
	for (size_t i = find_piece(concat, from);
	     i < concat->count && concat->pieces[i].start < offset + len; i++) {
		if (concat->pieces[i].is_computed)
			return true;
	}
	return false;
}

static void concat_release(struct tmt_stream *stream)
{
	struct concat *concat = (struct concat *)stream;
	for (size_t i = 0; i < tmt_min(concat->count, MAX_OPEN); i++) {
		tmt_stream_unref(concat->slots[i].stream);
		pthread_mutex_destroy(&concat->slots[i].lock);
	}
	tmt_concat_free(&concat->layout);
}

int tmt_concat_open(struct tmt_runtime *runtime, struct tmt_concat *concat, struct tmt_stream **out,
		    struct tmt_error *err)
{
	static const struct tmt_stream_ops ops = { .read = concat_read,
						   .borrow = concat_borrow,
						   .release = concat_release };
	size_t count = TMT_ITEM_COUNT(&concat->pieces, struct tmt_piece),
	       slots = tmt_min(count, MAX_OPEN);
	TMT_TRY(tmt_buffer_check(&concat->header, err));
	TMT_TRY(tmt_buffer_check(&concat->pieces, err));
	struct concat *made = calloc(1, sizeof(*made) + slots * sizeof(struct slot));
	if (!made)
		return tmt_fail_memory(err);
	tmt_stream_init(&made->stream, &ops, runtime, concat->header.len + concat->body_size);
	made->layout = *concat;
	*concat = (struct tmt_concat){ 0 };
	made->count = count;
	made->pieces = TMT_ITEMS(&made->layout.pieces, struct tmt_piece);
	for (size_t i = 0; i < slots; i++)
		pthread_mutex_init(&made->slots[i].lock, NULL);
	TMT_AUTOSTREAM struct tmt_stream *stream = &made->stream;
	/* Running ahead through the whole, rather than each piece, leaves no pause between pieces.
	 */
	TMT_FOR_EACH(piece, made->pieces, count)
		if (piece->is_computed)
			return tmt_ahead_open_where(stream, is_computed, out, err);
	*out = TMT_TAKE(stream);
	return 0;
}
