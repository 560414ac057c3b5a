/* A range of another stream. */
#include "stream/stream.h"

struct window {
	struct tmt_stream stream;
	struct tmt_stream *inner;
	uint64_t start;
};

static int window_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	struct window *window = (struct window *)stream;
	return tmt_stream_read(window->inner, out, len, window->start + offset, err);
}

static int window_borrow(struct tmt_stream *stream, size_t len, uint64_t offset,
			 struct tmt_slice *out, struct tmt_error *err)
{
	struct window *window = (struct window *)stream;
	return tmt_stream_borrow(window->inner, len, window->start + offset, out, err);
}

static const struct tmt_stream_ops window_ops = { .read = window_read, .borrow = window_borrow };

int tmt_window_open(struct tmt_stream *inner, uint64_t start, uint64_t size,
		    struct tmt_stream **out, struct tmt_error *err)
{
	assert(tmt_within(start, size, inner->size));
	struct window *window = calloc(1, sizeof(*window));
	if (!window)
		return tmt_fail_memory(err);
	tmt_stream_init(&window->stream, &window_ops, inner->runtime, size);
	window->inner = tmt_stream_add_input(&window->stream, inner);
	window->start = start;
	*out = &window->stream;
	return 0;
}
