#include "stream/zstd_reader.h"

#include "base/units.h"

#include <sys/mman.h>

#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#define INPUT_SIZE (128 * TMT_KIB)
/* What level 22 uses, and the most that libzstd accepts unless told otherwise. */
#define MAX_WINDOW (128 * TMT_MIB)

static void set_charged(struct tmt_zstd_reader *reader, bool charged)
{
	int64_t bytes = (int64_t)(reader->workspace_size + INPUT_SIZE);
	if (reader->is_charged != charged)
		tmt_cache_charge(reader->stored->runtime->cache, charged ? bytes : -bytes);
	reader->is_charged = charged;
}

static void drop_workspace(struct tmt_zstd_reader *reader)
{
	set_charged(reader, false);
	if (reader->workspace)
		munmap(TMT_TAKE(reader->workspace), reader->workspace_size);
	reader->workspace_size = 0;
}

void tmt_zstd_reader_free(struct tmt_zstd_reader *reader)
{
	drop_workspace(reader);
	free(TMT_TAKE(reader->input));
}

void tmt_zstd_reader_rewind(struct tmt_zstd_reader *reader)
{
	reader->at = (struct tmt_zstd_position){ 0 };
	/* The address has to stay, since copies of the workspace point into it. */
	if (reader->workspace)
		madvise(reader->workspace, reader->workspace_size, MADV_DONTNEED);
	set_charged(reader, false);
	free(TMT_TAKE(reader->input));
	reader->input_len = 0;
}

void tmt_zstd_reader_resume(struct tmt_zstd_reader *reader, struct tmt_zstd_position position)
{
	reader->at = position;
	set_charged(reader, true);
}

/* The stored bytes from the current position on: at least `wanted`, or all that are left. */
static int next_input(struct tmt_zstd_reader *reader, size_t wanted, ZSTD_inBuffer *input,
		      struct tmt_error *err)
{
	uint64_t at = reader->at.consumed, left = reader->stored->size - at;
	if (!reader->input && !(reader->input = malloc(INPUT_SIZE)))
		return tmt_fail_memory(err);
	if (at < reader->input_start ||
	    at + tmt_min(wanted, left) > reader->input_start + reader->input_len) {
		size_t len = tmt_min(left, INPUT_SIZE);
		reader->input_len = 0;
		TMT_TRY(tmt_stream_read(reader->stored, reader->input, len, at, err));
		reader->input_start = at;
		reader->input_len = len;
	}
	size_t skip = tmt_min(at - reader->input_start, reader->input_len);
	*input = (ZSTD_inBuffer){ reader->input + skip, reader->input_len - skip, 0 };
	return 0;
}

static int start_frame(struct tmt_zstd_reader *reader, struct tmt_error *err)
{
	ZSTD_inBuffer input;
	ZSTD_frameHeader header;
	TMT_TRY(next_input(reader, ZSTD_FRAMEHEADERSIZE_MAX, &input, err));
	if (ZSTD_getFrameHeader(&header, input.src, input.size) != 0)
		return tmt_malformed(err, "there is no zstd frame at stored byte %" PRIu64,
				     reader->at.consumed);
	if (header.windowSize > MAX_WINDOW)
		return tmt_malformed(err, "its zstd window of %s is over the limit of 128 MiB",
				     TMT_SHOW_SIZE(header.windowSize));

	size_t size = ZSTD_estimateDStreamSize(tmt_max(header.windowSize, ZSTD_BLOCKSIZE_MAX));
	if (size > reader->workspace_size) {
		drop_workspace(reader);
		void *workspace = mmap(NULL, size, PROT_READ | PROT_WRITE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		if (workspace == MAP_FAILED)
			return tmt_fail_memory(err);
		reader->workspace = workspace;
		reader->workspace_size = size;
	}
	set_charged(reader, true);
	reader->context = ZSTD_initStaticDStream(reader->workspace, reader->workspace_size);
	if (!reader->context)
		return tmt_fail_memory(err);
	reader->saw_checksum |= header.checksumFlag != 0;
	reader->at.in_frame = true;
	return 0;
}

int tmt_zstd_reader_read(struct tmt_zstd_reader *reader, void *out, size_t len, size_t *got,
			 struct tmt_error *err)
{
	struct tmt_zstd_position *at = &reader->at;
	ZSTD_outBuffer output = { out, len, 0 };
	while (output.pos < len && (at->in_frame || at->consumed < reader->stored->size)) {
		if (!at->in_frame)
			TMT_TRY(start_frame(reader, err));
		ZSTD_inBuffer input;
		TMT_TRY(next_input(reader, 1, &input, err));
		size_t before = output.pos;
		size_t more = ZSTD_decompressStream(reader->context, &output, &input);
		if (ZSTD_isError(more))
			return tmt_malformed(err, "its zstd data is damaged: %s",
					     ZSTD_getErrorName(more));
		if (more > 0 && input.size == 0 && output.pos == before)
			return tmt_malformed(err, "its zstd data ends in the middle of a frame");
		at->consumed += input.pos;
		at->in_frame = more > 0;
	}
	at->produced += output.pos;
	reader->stored->runtime->counters.bytes_decoded += output.pos;
	*got = output.pos;
	return 0;
}

int tmt_zstd_measure(struct tmt_stream *stored, uint64_t *size, struct tmt_error *err)
{
	TMT_CLEANUP(tmt_zstd_reader_free) struct tmt_zstd_reader reader = { .stored = stored };
	TMT_AUTOFREE char *discarded = malloc(ZSTD_BLOCKSIZE_MAX);
	if (!discarded)
		return tmt_fail_memory(err);
	for (size_t got = 1; got > 0;)
		TMT_TRY(tmt_zstd_reader_read(&reader, discarded, ZSTD_BLOCKSIZE_MAX, &got, err));
	*size = reader.at.produced;
	return 0;
}
