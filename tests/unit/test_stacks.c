/* Any range of any stack of streams equals that range of the whole.
 *
 * A stack is built from the top: each layer works out what must lie below it for the wanted bytes
 * to come out, and asks for a stream of that. */
#include "base/disk.h"
#include "edit/frame_encoder.h"
#include "edit/reading.h"
#include "fixture.h"
#include "model/dense.h"
#include "model/expression/strided.h"
#include "source/file.h"
#include "source/memory.h"
#include "stream/codec/encoding.h"
#include "stream/layout/concat.h"
#include "stream/layout/gather.h"
#include "suites.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <zlib.h>

enum { STACKS = 60, MAX_LAYERS = 4, READS = 40 };

struct stack {
	struct tmt_runtime *runtime;
	uint64_t seed;
	unsigned layers_left;
	struct tmt_buffer kept; /* streams that pieces point to */
};

static struct tmt_stream *stream_of(struct stack *stack, struct tmt_span wanted);

static uint64_t below(struct stack *stack, uint64_t limit)
{
	assert(limit > 0);
	return fixture_random(&stack->seed) % limit;
}

/* The largest power of two, up to a random one of 1 to 8, that divides `size`. */
static size_t some_width(struct stack *stack, size_t size)
{
	size_t width = (size_t)1 << below(stack, 4);
	while (size % width)
		width /= 2;
	return width;
}

static struct tmt_stream *range_of(struct stack *stack, struct tmt_span wanted)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	struct tmt_stream *stream;
	if (below(stack, 2)) {
		source = tmt_memory_source_new(wanted);
	} else {
		fixture_write_file("stored", wanted);
		MUST(tmt_file_open("stored", &source, &err));
		MUST(unlink("stored"));
	}
	MUST(tmt_range_open(stack->runtime, source, 0, wanted.len, &stream, &err));
	return stream;
}

static int add_window(struct stack *stack, struct tmt_span wanted, struct tmt_stream **out)
{
	TMT_BUFFER(wider);
	size_t start = below(stack, 5000);
	fixture_add_data(&wider, start, stack->seed);
	tmt_buffer_add_span(&wider, wanted);
	fixture_add_data(&wider, below(stack, 5000), stack->seed);
	TMT_AUTOSTREAM struct tmt_stream *inner = stream_of(stack, tmt_buffer_span(&wider));
	return tmt_window_open(inner, start, wanted.len, out, &err);
}

static int add_swap(struct stack *stack, struct tmt_span wanted, struct tmt_stream **out)
{
	TMT_BUFFER(swapped);
	size_t width = some_width(stack, wanted.len);
	struct tmt_word_change change = { width,
					  below(stack, 2),
					  { below(stack, 2), below(stack, 2) } };
	tmt_buffer_resize(&swapped, wanted.len);
	for (size_t i = 0; i < wanted.len; i++) {
		bool flips = i % width == width - 1 && change.negates[i / width % 2];
		swapped.bytes[change.reverses ? i ^ (width - 1) : i] = wanted.bytes[i] ^ flips << 7;
	}
	TMT_AUTOSTREAM struct tmt_stream *inner = stream_of(stack, tmt_buffer_span(&swapped));
	return tmt_swap_open(inner, change, out, &err);
}

/* Three axes in any order, with gaps between their rows. */
static int add_gather(struct stack *stack, struct tmt_span wanted, struct tmt_stream **out)
{
	size_t width = some_width(stack, wanted.len), count = wanted.len / width;
	uint64_t shape[3] = { 1 + below(stack, 40), 1 + below(stack, 400) }, steps[3], reach = 1;
	while (count % shape[0])
		shape[0]--;
	while (count / shape[0] % shape[1])
		shape[1]--;
	shape[2] = count / shape[0] / shape[1];
	for (size_t i = 0, axis = below(stack, 3), turn = 1 + below(stack, 2); i < 3; i++) {
		steps[axis] = reach + (reach > 8 ? below(stack, 4) : 0);
		reach = steps[axis] * shape[axis];
		axis = (axis + turn) % 3;
	}

	TMT_BUFFER(spread);
	fixture_add_data(&spread, reach * width, stack->seed);
	for (size_t i = 0; i < count; i++) {
		uint64_t place = i / shape[2] / shape[1] * steps[0] +
				 i / shape[2] % shape[1] * steps[1] + i % shape[2] * steps[2];
		memcpy(spread.bytes + place * width, wanted.bytes + i * width, width);
	}
	TMT_AUTOSTREAM struct tmt_stream *inner = stream_of(stack, tmt_buffer_span(&spread));
	return tmt_gather_open(inner, true, &(struct tmt_strides){ width, 3, shape, steps }, out,
			       &err);
}

static int add_decoding(struct stack *stack, const struct tmt_encoding *encoding,
			uint64_t parameter, const struct tmt_buffer *stored, size_t size,
			struct tmt_stream **out)
{
	TMT_AUTOSTREAM struct tmt_stream *inner = stream_of(stack, tmt_buffer_span(stored));
	return tmt_encoding_open(encoding, parameter, inner, size, out, &err);
}

/* Seekable zstd, planes, or zstd without its table. */
static int add_frames(struct stack *stack, struct tmt_span wanted, struct tmt_stream **out)
{
	TMT_BUFFER(stored);
	TMT_BUFFER(ends);
	struct tmt_frame_settings settings = { 1, below(stack, 3) ? 0 : some_width(stack, 8) };
	size_t frame = 1 + wanted.len / (1 + below(stack, 60));
	for (size_t at = 0; at < wanted.len; at += frame) {
		struct tmt_span plain = { wanted.bytes + at, tmt_min(frame, wanted.len - at) };
		char *room = tmt_buffer_extend(&stored, TMT_FRAME_BOUND(frame));
		stored.len -= TMT_FRAME_BOUND(frame) - tmt_encode_frame(settings, plain, room);
		tmt_buffer_add(&ends, &(uint64_t){ stored.len }, sizeof(uint64_t));
	}
	if (settings.widest_planes || below(stack, 2))
		tmt_seekable_add_table(&stored, TMT_ITEMS(&ends, uint64_t),
				       TMT_ITEM_COUNT(&ends, uint64_t), frame, wanted.len);
	return add_decoding(stack,
			    settings.widest_planes ? &tmt_encoding_planes : &tmt_encoding_zstd, 0,
			    &stored, wanted.len, out);
}

static int add_deflate(struct stack *stack, struct tmt_span wanted, struct tmt_stream **out)
{
	enum { ZLIB_HEAD = 2, ZLIB_TAIL = 4 };
	const Bytef *plain = (const Bytef *)wanted.bytes;
	uLongf len = compressBound(wanted.len);
	TMT_AUTOFREE Bytef *framed = malloc(len);
	TMT_BUFFER(stored);
	MUST(compress2(framed, &len, plain, wanted.len, (int)below(stack, 2)));
	tmt_buffer_add(&stored, framed + ZLIB_HEAD, len - ZLIB_HEAD - ZLIB_TAIL);
	return add_decoding(stack, &tmt_encoding_deflate, 0, &stored, wanted.len, out);
}

/* Each word as a varint in a field of its own. */
static int add_protobuf(struct stack *stack, struct tmt_span wanted, struct tmt_stream **out)
{
	enum { FIELD = 5 };
	TMT_BUFFER(stored);
	size_t width = some_width(stack, wanted.len);
	for (size_t at = 0; at < wanted.len; at += width) {
		char word[8] = { 0 };
		uint64_t number = tmt_load_le64(memcpy(word, wanted.bytes + at, width));
		tmt_buffer_add_byte(&stored, FIELD << 3);
		for (; number >= 128; number >>= 7)
			tmt_buffer_add_byte(&stored, (uint8_t)number | 128);
		tmt_buffer_add_byte(&stored, number);
	}
	return add_decoding(stack, &tmt_encoding_protobuf, TMT_PROTOBUF_PARAMETER(FIELD, 0, width),
			    &stored, wanted.len, out);
}

static int open_piece(struct tmt_runtime *runtime, const struct tmt_piece *piece,
		      struct tmt_stream **out, struct tmt_error *failure)
{
	*out = tmt_stream_ref((struct tmt_stream *)piece->item);
	return 0;
}

static int add_concat(struct stack *stack, struct tmt_span wanted, struct tmt_stream **out)
{
	TMT_CONCAT(concat);
	tmt_buffer_add(&concat.header, wanted.bytes, below(stack, tmt_min(wanted.len, 3000)));
	struct tmt_span body = tmt_span_after(wanted, concat.header.len);
	concat.body_size = body.len;
	concat.open = open_piece;
	for (size_t at = 0, len; at < body.len; at += len) {
		len = tmt_min(1 + below(stack, body.len), body.len - at);
		struct tmt_stream *inner =
			stream_of(stack, (struct tmt_span){ body.bytes + at, len });
		tmt_buffer_add(&stack->kept, &inner, sizeof(struct tmt_stream *));
		struct tmt_piece piece = { .start = at, .size = len, .item = inner, .lends = true };
		tmt_buffer_add(&concat.pieces, &piece, sizeof(piece));
	}
	return tmt_concat_open(stack->runtime, &concat, out, &err);
}

static struct tmt_stream *stream_of(struct stack *stack, struct tmt_span wanted)
{
	static int (*const layers[])(struct stack *, struct tmt_span, struct tmt_stream **) = {
		add_window, add_swap,	 add_gather,   add_frames,
		add_frames, add_deflate, add_protobuf, add_concat,
	};
	if (stack->layers_left == 0)
		return range_of(stack, wanted);
	struct tmt_stream *stream;
	stack->layers_left--;
	MUST(layers[below(stack, TMT_COUNT(layers))](stack, wanted, &stream));
	stack->layers_left++;
	return stream;
}

/* As the tree reads: borrowing where the stream lends, and copying where not. */
static void compare(struct tmt_stream *stream, struct tmt_span whole, size_t offset, size_t len)
{
	TMT_READ_RESULT(reading);
	MUST(tmt_read_result_from_stream(&reading, stream, len, offset, &err));
	MUST(tmt_read_result_to_memory(&reading, &err));
	ENSURE(reading.len == tmt_min(len, whole.len - offset), "%zu bytes came", reading.len);
	for (size_t i = 0; i < reading.count; offset += reading.slices[i++].len)
		ENSURE(memcmp(reading.slices[i].bytes, whole.bytes + offset,
			      reading.slices[i].len) == 0,
		       "wrong bytes in %zu at %zu", reading.slices[i].len, offset);
}

START_TEST(any_range_of_any_stack_equals_the_whole)
{
	struct stack stack = { tmt_runtime_new(0), _i, 1 + _i % MAX_LAYERS, { 0 } };
	TMT_BUFFER(whole);
	size_t size = _i % 3 ? 240 * (1 + below(&stack, 3000)) : 1 + below(&stack, 3000);
	fixture_add_data(&whole, size, _i);
	for (size_t i = 0; i < size; i += 3)
		whole.bytes[i] = (char)below(&stack, 256);

	struct tmt_stream *stream = stream_of(&stack, tmt_buffer_span(&whole));
	ck_assert_uint_eq(stream->size, size);
	for (int i = 0; i < READS; i++)
		compare(stream, tmt_buffer_span(&whole), below(&stack, size + 1),
			below(&stack, i % 4 ? 20 : size));
	compare(stream, tmt_buffer_span(&whole), 0, size + 1);

	/* Work in the background may still hold the stream, and through it the pieces. */
	tmt_stream_unref(stream);
	tmt_workers_free(TMT_TAKE(stack.runtime->workers));
	for (size_t i = 0; i < TMT_ITEM_COUNT(&stack.kept, struct tmt_stream *); i++)
		tmt_stream_unref(TMT_ITEMS(&stack.kept, struct tmt_stream *)[i]);
	tmt_buffer_free(&stack.kept);
	tmt_runtime_free(stack.runtime);
}

/* A reply is sent with no lock held, and the file may be closed as soon as it has gone. */
START_TEST(a_reading_outlives_its_stream)
{
	struct tmt_runtime *runtime = tmt_runtime_new(0);
	struct tmt_source *source;
	struct tmt_stream *stream;
	fixture_write_file("stored", TMT_SPAN("weights"));
	MUST(tmt_file_open("stored", &source, &err));
	MUST(tmt_range_open(runtime, source, 1, 5, &stream, &err));
	tmt_source_unref(source);

	TMT_READ_RESULT(reading);
	MUST(tmt_read_result_from_stream(&reading, stream, 5, 0, &err));
	ck_assert_ptr_nonnull(reading.slices[0].source);
	tmt_stream_unref(stream);
	MUST(tmt_read_result_to_memory(&reading, &err));
	ck_assert_uint_eq(reading.len, 5);
	ck_assert_mem_eq(reading.slices[0].bytes, "eight", 5);
	tmt_runtime_free(runtime);
}

struct copying {
	int fd;
	uint64_t done, by_kernel;
};

static int write_what_is_left(void *context, const void *bytes, size_t len, uint64_t offset,
			      struct tmt_error *why)
{
	struct copying *copying = context;
	ck_assert_uint_eq(offset, copying->done);
	copying->done += len;
	copying->by_kernel += bytes ? 0 : len;
	return bytes ? tmt_disk_write(copying->fd, bytes, len, offset, why) : 0;
}

/* The loop's cases: a file beside the copy, and a copy on another filesystem. */
START_TEST(a_range_of_a_file_is_copied_whole)
{
	enum { SKIP = 3, SIZE = 700001 };
	static char stored[SKIP + SIZE], copied[SIZE];
	uint64_t seed = 1;
	for (size_t i = 0; i < sizeof(stored); i++)
		stored[i] = (char)fixture_random(&seed);
	struct tmt_runtime *runtime = tmt_runtime_new(0);
	struct tmt_source *source;
	struct tmt_stream *stream;
	fixture_write_file("stored", (struct tmt_span){ stored, sizeof(stored) });
	MUST(tmt_file_open("stored", &source, &err));
	MUST(tmt_range_open(runtime, source, SKIP, SIZE, &stream, &err));

	TMT_AUTOCLOSE int fd = _i ? memfd_create("copy", 0) : open("copy", O_RDWR | O_CREAT, 0600);
	struct copying copying = { .fd = fd };
	MUST(tmt_stream_copy(stream, fd, write_what_is_left, &copying, &err));
	MUST(tmt_disk_read(fd, copied, SIZE, 0, &err));
	ck_assert_mem_eq(copied, stored + SKIP, SIZE);
	ck_assert_uint_eq(copying.done, SIZE);
	if (_i == 0)
		ck_assert_uint_eq(copying.by_kernel, SIZE);
	tmt_stream_unref(stream);
	tmt_source_unref(source);
	tmt_runtime_free(runtime);
}

static struct tmt_part cast(struct tmt_part *input, const char *dtype, struct tmt_arena *arena)
{
	uint64_t count = tmt_part_count(input);
	struct tmt_tensor tensor = {
		.layout = TMT_DENSE, .shape = &count, .rank = 1, .parts = input, .part_count = 1
	};
	struct tmt_part part;
	MUST(tmt_dense_part(&tensor, tmt_dtype_named(tmt_span_of(dtype)), arena, &part, &err));
	return part;
}

START_TEST(expressions_stack)
{
	static const float stored[] = { 1, 2, 3, 257, 5, 6 };
	static const double wanted[] = { 1, 256, 2, 5, 3, 6 }; /* transposed, and rounded to bf16 */
	TMT_ARENA(arena);
	TMT_AUTOSOURCE struct tmt_source *source =
		tmt_memory_source_new((struct tmt_span){ (const char *)stored, sizeof(stored) });
	struct tmt_part transposed = tmt_part_of_range(source, 0, sizeof(stored));
	transposed.name = TMT_DATA;
	transposed.dtype = tmt_dtype_named(TMT_SPAN("f32"));
	struct tmt_strides strides = { sizeof(float), 2, (uint64_t[]){ 3, 2 },
				       (uint64_t[]){ 1, 3 } };
	MUST(tmt_part_set_strided(
		&transposed, (struct tmt_strided){ sizeof(stored), 0, sizeof(stored), strides },
		&arena, &err));
	struct tmt_part narrow = cast(&transposed, "bf16", &arena);
	struct tmt_part wide = cast(&narrow, "f64", &arena);

	struct tmt_runtime *runtime = tmt_runtime_new(0);
	struct tmt_stream *stream;
	double got[TMT_COUNT(wanted)];
	MUST(tmt_part_open(runtime, &wide, &stream, &err));
	tmt_arena_free(&arena);
	ck_assert_uint_eq(stream->size, sizeof(got));
	MUST(tmt_stream_read(stream, got, sizeof(got), 0, &err));
	ck_assert_mem_eq(got, wanted, sizeof(got));
	tmt_stream_unref(stream);
	tmt_runtime_free(runtime);
}

void add_stack_tests(TCase *tests)
{
	tcase_add_test(tests, expressions_stack);
	tcase_add_loop_test(tests, a_range_of_a_file_is_copied_whole, 0, 2);
	tcase_add_test(tests, a_reading_outlives_its_stream);
	tcase_add_loop_test(tests, any_range_of_any_stack_equals_the_whole, 0, STACKS);
}
