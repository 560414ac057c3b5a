#include "fixture.h"
#include "source/file.h"
#include "stream/codec/encoding.h"
#include "stream/codec/seekable.h"
#include "suites.h"

#include <zstd.h>

struct subject {
	struct tmt_runtime *runtime;
	struct tmt_stream *stream;
	struct tmt_buffer plain, stored;
};

static void subject_free(struct subject *subject)
{
	tmt_stream_unref(subject->stream);
	tmt_runtime_free(subject->runtime);
	tmt_buffer_free(&subject->plain);
	tmt_buffer_free(&subject->stored);
}
#define SUBJECT(name) TMT_CLEANUP(subject_free) struct subject name = { 0 }

static void add_frame(struct tmt_buffer *out, const char *bytes, size_t len, int window_log,
		      bool checksum)
{
	ZSTD_CCtx *context = ZSTD_createCCtx();
	ZSTD_CCtx_setParameter(context, ZSTD_c_windowLog, window_log);
	ZSTD_CCtx_setParameter(context, ZSTD_c_contentSizeFlag, 0);
	ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, checksum);
	size_t bound = ZSTD_compressBound(len);
	char *room = tmt_buffer_extend(out, bound);
	out->len -= bound - ZSTD_compress2(context, room, bound, bytes, len);
	ZSTD_freeCCtx(context);
}

enum storage { RAW, SWAPPED, SEEKABLE, TINY_FRAMES, ONE_FRAME, GROWING_WINDOWS, STORAGES };

static void store(struct subject *subject, enum storage storage, size_t size)
{
	fixture_add_data(&subject->plain, size, storage);
	const char *plain = subject->plain.bytes;
	struct tmt_buffer *stored = &subject->stored;
	if (storage == RAW || storage == SWAPPED) {
		for (size_t i = 0; i < size; i++)
			tmt_buffer_add_byte(stored, (uint8_t)plain[storage == RAW ? i : i ^ 7]);
	} else if (storage == ONE_FRAME) {
		add_frame(stored, plain, size, 20, false);
	} else if (storage == GROWING_WINDOWS) {
		add_frame(stored, plain, size / 2, 17, true);
		tmt_buffer_add_span(stored, TMT_SPAN("\x50\x2a\x4d\x18\x02\0\0\0no"));
		add_frame(stored, plain + size / 2, size - size / 2, 19, false);
	} else {
		TMT_BUFFER(ends);
		size_t frame = storage == SEEKABLE ? 100000 : 3000;
		for (size_t at = 0; at < size; at += frame) {
			add_frame(stored, plain + at, tmt_min(frame, size - at), 17, true);
			tmt_buffer_add(&ends, &(uint64_t){ stored->len }, sizeof(uint64_t));
		}
		tmt_seekable_add_table(stored, TMT_ITEMS(&ends, uint64_t),
				       TMT_ITEM_COUNT(&ends, uint64_t), frame, size);
	}
}

/* With the smallest cache, so that it is of little help. */
static int open_subject(struct subject *subject, enum storage storage, uint64_t size)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOSTREAM struct tmt_stream *range = NULL;
	fixture_write_file("stored", tmt_buffer_span(&subject->stored));
	subject->runtime = tmt_runtime_new(0);
	MUST(tmt_file_open("stored", &source, &err));
	MUST(tmt_range_open(subject->runtime, source, 0, source->size, &range, &err));
	if (storage == SWAPPED)
		return tmt_swap_open(range,
				     (struct tmt_word_change){ .width = 8, .reverses = true },
				     &subject->stream, &err);
	const struct tmt_encoding *encoding =
		storage == RAW ? &tmt_encoding_raw : &tmt_encoding_zstd;
	return tmt_encoding_open(encoding, 0, range, size, &subject->stream, &err);
}

static int compare_range(struct subject *subject, uint64_t offset, size_t len)
{
	struct tmt_error failure;
	TMT_AUTOFREE char *found = malloc(len + 1);
	TMT_TRY(tmt_stream_read(subject->stream, found, len, offset, &failure));
	if (memcmp(found, subject->plain.bytes + offset, len) != 0)
		ck_abort_msg("wrong bytes in %zu at %" PRIu64, len, offset);
	return 0;
}

static void *read_at_random(void *context)
{
	static _Atomic uint64_t seeds;
	struct subject *subject = context;
	uint64_t seed = ++seeds;
	for (int round = 0; round < 40; round++) {
		uint64_t offset = fixture_random(&seed) % subject->plain.len;
		/* A few in a row, so that decoding ahead comes into play. */
		for (uint64_t reads = 1 + fixture_random(&seed) % 4, len; reads-- > 0;
		     offset += len) {
			len = tmt_min(fixture_random(&seed) % (round % 2 ? 20 : 300000),
				      subject->plain.len - offset);
			MUST(compare_range(subject, offset, len));
		}
	}
	return NULL;
}

START_TEST(any_range_from_several_threads_equals_the_whole)
{
	SUBJECT(subject);
	pthread_t threads[3];
	store(&subject, _i, 12 * TMT_MIB + 8);
	MUST(open_subject(&subject, _i, subject.plain.len));
	for (size_t i = 0; i < TMT_COUNT(threads); i++)
		MUST(pthread_create(&threads[i], NULL, read_at_random, &subject));
	for (size_t i = 0; i < TMT_COUNT(threads); i++)
		pthread_join(threads[i], NULL);
	MUST(compare_range(&subject, 0, subject.plain.len));
}

/* How many times over one frame of `size` is decoded to read it once. */
static double passes_to_read(size_t size, bool backwards)
{
	const size_t step = 128 * TMT_KIB;
	SUBJECT(subject);
	store(&subject, ONE_FRAME, size);
	MUST(open_subject(&subject, ONE_FRAME, size));
	for (size_t at = 0; at < size; at += step)
		MUST(compare_range(&subject, backwards ? size - step - at : at, step));
	return (double)subject.runtime->counters.bytes_decoded / (double)size;
}

START_TEST(one_frame_is_decoded_once_forwards)
{
	ck_assert_double_le(passes_to_read(32 * TMT_MIB, false), 1.01);
}

START_TEST(one_frame_takes_linear_work_backwards)
{
	double small = passes_to_read(16 * TMT_MIB, true),
	       large = passes_to_read(64 * TMT_MIB, true);
	ck_assert_double_lt(large, 1.25 * small);
	ck_assert_double_lt(large, 4);
}

START_TEST(one_frame_is_still_right_without_a_temporary_file)
{
	setenv("TMPDIR", "missing", 1);
	ck_assert_double_gt(passes_to_read(24 * TMT_MIB, true), 4);
}

START_TEST(a_stream_of_another_size_than_declared_fails)
{
	SUBJECT(subject);
	store(&subject, ONE_FRAME, TMT_MIB);
	uint64_t declared = _i ? TMT_MIB + 1 : TMT_MIB - 1;
	MUST(open_subject(&subject, ONE_FRAME, declared));
	ck_assert_int_eq(compare_range(&subject, declared - 1, 1), -EBADMSG);
}

START_TEST(damage_under_a_checksum_is_never_served)
{
	enum storage storage = _i ? GROWING_WINDOWS : SEEKABLE;
	SUBJECT(subject);
	store(&subject, storage, 2 * TMT_MIB);
	subject.stored.bytes[subject.stored.len / 4] ^= 1;
	int rc = open_subject(&subject, storage, subject.plain.len);
	for (uint64_t at = 0; rc == 0 && at < subject.plain.len; at += 4096)
		rc = compare_range(&subject, at, 4096);
	ck_assert_int_eq(rc, -EBADMSG);
}

void add_stream_tests(TCase *tests)
{
	tcase_add_loop_test(tests, any_range_from_several_threads_equals_the_whole, 0, STORAGES);
	tcase_add_test(tests, one_frame_is_decoded_once_forwards);
	tcase_add_test(tests, one_frame_takes_linear_work_backwards);
	tcase_add_test(tests, one_frame_is_still_right_without_a_temporary_file);
	tcase_add_loop_test(tests, a_stream_of_another_size_than_declared_fails, 0, 2);
	tcase_add_loop_test(tests, damage_under_a_checksum_is_never_served, 0, 2);
}
