#include "edit/blob_writer.h"

#include "edit/frame_encoder.h"
#include "stream/codec/delta.h"
#include "stream/codec/plane_order.h"

/* Larger frames compress no better, and make every random read decode more. */
#define FRAME (128 * TMT_KIB)
#define COMPRESSED_FRAME TMT_FRAME_BOUND(FRAME)
enum { RING = 32 }; /* frames in flight; the first 4 MiB, which fill it, decide the encoding */

struct frame {
	struct tmt_job job;
	struct tmt_blob_writer *writer;
	char *plain; /* with `compressed` behind it */
	uint64_t offset;
	size_t plain_len, compressed_len;
	bool is_busy;
};

struct tmt_blob_writer {
	struct tmt_blob_setup setup;
	struct tmt_frame_settings settings;
	enum { UNDECIDED, COMPRESSING, RAW } state;
	uint64_t size; /* of what has entered the ring */
	uint64_t frames_output;
	struct tmt_buffer ends; /* uint64_t: where each of those ends in the output */

	pthread_mutex_t lock; /* for each frame's is_busy */
	pthread_cond_t done;
	struct frame ring[RING];
};

int tmt_blob_writer_new(struct tmt_blob_setup setup, struct tmt_blob_writer **out,
			struct tmt_error *err)
{
	struct tmt_blob_writer *writer = calloc(1, sizeof(*writer));
	if (!writer)
		return tmt_fail_memory(err);
	writer->setup = setup;
	writer->state = setup.base ? COMPRESSING : setup.compress ? UNDECIDED : RAW;
	writer->settings.level = setup.level;
	/* This is only a limit: narrower planes may suit better, as they do complex numbers. */
	size_t size = setup.element_size;
	if (setup.planes && setup.version == &tmt_zt2)
		writer->settings.widest_planes =
			size == 1 || size == 2 || size == 4 ? size : TMT_MAX_PLANES;
	pthread_mutex_init(&writer->lock, NULL);
	pthread_cond_init(&writer->done, NULL);
	*out = writer;
	return 0;
}

const struct tmt_encoding *tmt_blob_writer_encoding(const struct tmt_blob_writer *writer)
{
	if (writer->state == RAW)
		return &tmt_encoding_raw;
	if (writer->setup.base)
		return &tmt_encoding_delta;
	return writer->settings.widest_planes ? &tmt_encoding_planes :
						writer->setup.version->compressed;
}

/* Hashes and outputs the next `stored` bytes, which decode to `plain`. */
static int output(struct tmt_blob_writer *writer, struct tmt_span stored, struct tmt_span plain,
		  struct tmt_error *err)
{
	struct tmt_span hashed = writer->setup.version->digest_is_of_stored ? stored : plain;
	tmt_digest_add(writer->setup.digest, hashed.bytes, hashed.len);
	return writer->setup.append(writer->setup.context, stored, err);
}

/* Leaves compressed_len 0 if it fails, for lack of memory or with an unreadable base. */
static void compress_frame(struct tmt_job *job)
{
	struct frame *frame = (struct frame *)job;
	struct tmt_blob_writer *writer = frame->writer;
	struct tmt_span plain = { frame->plain, frame->plain_len };
	char *out = frame->plain + FRAME;
	size_t len = writer->setup.base ?
			     tmt_delta_encode_frame(writer->setup.base, frame->offset, plain,
						    (unsigned)writer->setup.element_size, out) :
			     tmt_encode_frame(writer->settings, plain, out);
	TMT_LOCKED(&writer->lock);
	frame->compressed_len = len;
	frame->is_busy = false;
	pthread_cond_signal(&writer->done);
}

static void start_frame(struct tmt_blob_writer *writer, struct frame *frame)
{
	frame->job.run = compress_frame;
	frame->writer = writer;
	frame->offset = writer->size - frame->plain_len;
	frame->is_busy = true;
	tmt_workers_submit(writer->setup.runtime->workers, &frame->job);
}

static void wait_for(struct tmt_blob_writer *writer, const struct frame *frame)
{
	TMT_LOCKED(&writer->lock);
	while (frame->is_busy)
		pthread_cond_wait(&writer->done, &writer->lock);
}

void tmt_blob_writer_free(struct tmt_blob_writer *writer)
{
	if (!writer)
		return;
	for (size_t i = 0; i < RING && writer->ring[i].plain; i++) {
		wait_for(writer, &writer->ring[i]);
		free(writer->ring[i].plain);
	}
	tmt_buffer_free(&writer->ends);
	pthread_cond_destroy(&writer->done);
	pthread_mutex_destroy(&writer->lock);
	free(writer);
}

static uint64_t frames_begun(const struct tmt_blob_writer *writer)
{
	return tmt_round_up(writer->size, FRAME) / FRAME;
}

static uint64_t output_offset(const struct tmt_blob_writer *writer, uint64_t frame)
{
	return frame ? TMT_ITEMS(&writer->ends, uint64_t)[frame - 1] : 0;
}

static int output_oldest(struct tmt_blob_writer *writer, struct tmt_error *err)
{
	struct frame *frame = &writer->ring[writer->frames_output % RING];
	wait_for(writer, frame);
	if (frame->compressed_len == 0)
		return tmt_fail_memory(err);
	struct tmt_span plain = { frame->plain, frame->plain_len };
	struct tmt_span compressed = { frame->plain + FRAME, frame->compressed_len };
	uint64_t end = output_offset(writer, writer->frames_output) + compressed.len;
	tmt_buffer_add(&writer->ends, &end, sizeof(end));
	TMT_TRY(tmt_buffer_check(&writer->ends, err));
	TMT_TRY(output(writer, writer->state == COMPRESSING ? compressed : plain, plain, err));
	frame->plain_len = 0;
	writer->frames_output++;
	return 0;
}

static int output_all(struct tmt_blob_writer *writer, struct tmt_error *err)
{
	while (writer->frames_output < frames_begun(writer))
		TMT_TRY(output_oldest(writer, err));
	return 0;
}

static void decide_encoding(struct tmt_blob_writer *writer)
{
	enum { TABLE_BYTES = 17, TABLE_BYTES_PER_FRAME = 8 };
	uint64_t compressed = TABLE_BYTES;
	for (size_t i = 0; i < frames_begun(writer); i++) {
		wait_for(writer, &writer->ring[i]);
		compressed += writer->ring[i].compressed_len + TABLE_BYTES_PER_FRAME;
	}
	writer->state = compressed * 100 <= writer->size * 98 ? COMPRESSING : RAW;
}

int tmt_blob_writer_write(struct tmt_blob_writer *writer, struct tmt_span bytes,
			  struct tmt_error *err)
{
	if (writer->state == RAW)
		return output(writer, bytes, bytes, err);
	while (bytes.len > 0) {
		if (writer->size / FRAME - writer->frames_output == RING) {
			if (writer->state == UNDECIDED)
				decide_encoding(writer);
			if (writer->state == RAW) {
				TMT_TRY(output_all(writer, err));
				return output(writer, bytes, bytes, err);
			}
			TMT_TRY(output_oldest(writer, err));
		}
		struct frame *frame = &writer->ring[writer->size / FRAME % RING];
		if (!frame->plain && !(frame->plain = malloc(FRAME + COMPRESSED_FRAME)))
			return tmt_fail_memory(err);
		size_t len = tmt_min(bytes.len, FRAME - frame->plain_len);
		memcpy(frame->plain + frame->plain_len, bytes.bytes, len);
		frame->plain_len += len;
		writer->size += len;
		bytes = tmt_span_after(bytes, len);
		if (frame->plain_len == FRAME)
			start_frame(writer, frame);
	}
	return 0;
}

int tmt_blob_writer_finish(struct tmt_blob_writer *writer, struct tmt_error *err)
{
	if (writer->size % FRAME)
		start_frame(writer, &writer->ring[writer->size / FRAME % RING]);
	if (writer->state == UNDECIDED)
		decide_encoding(writer);
	TMT_TRY(output_all(writer, err));
	if (writer->state == RAW)
		return 0;

	TMT_BUFFER(table);
	tmt_seekable_add_table(&table, TMT_ITEMS(&writer->ends, uint64_t), writer->frames_output,
			       FRAME, writer->size);
	TMT_TRY(tmt_buffer_check(&table, err));
	return output(writer, tmt_buffer_span(&table), TMT_SPAN(""), err);
}

/* Decodes a frame that has left the ring into the start of `buffer`. */
static int read_back(const struct tmt_blob_writer *writer, uint64_t index, char *buffer,
		     struct tmt_error *err)
{
	uint64_t start = output_offset(writer, index);
	struct tmt_span compressed = { buffer + FRAME, output_offset(writer, index + 1) - start };
	TMT_TRY(writer->setup.read(writer->setup.context, buffer + FRAME, compressed.len, start,
				   err));
	/* zTensor 1.2 calls it plain zstd, but the frames are the same. */
	const struct tmt_encoding *encoding =
		writer->settings.widest_planes ? &tmt_encoding_planes : &tmt_encoding_seekable_zstd;
	return encoding->decode_frame(compressed, buffer, FRAME, err);
}

int tmt_blob_writer_read(struct tmt_blob_writer *writer, void *out, size_t len, uint64_t offset,
			 struct tmt_error *err)
{
	TMT_AUTOFREE char *buffer = malloc(FRAME + COMPRESSED_FRAME);
	if (!buffer)
		return tmt_fail_memory(err);
	for (size_t done = 0, step; done < len; done += step) {
		uint64_t index = (offset + done) / FRAME;
		size_t skip = (offset + done) % FRAME;
		bool in_ring = index >= writer->frames_output;
		if (!in_ring)
			TMT_TRY(read_back(writer, index, buffer, err));
		step = tmt_min(len - done, FRAME - skip);
		memcpy((char *)out + done,
		       (in_ring ? writer->ring[index % RING].plain : buffer) + skip, step);
	}
	return 0;
}
