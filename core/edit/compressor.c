#include "edit/compressor.h"

#include "edit/frame_encoder.h"
#include "stream/codec/plane_order.h"
#include "stream/codec/seekable.h"

/* Larger frames compress no better, and make every random read decode more. */
#define FRAME (128 * TMT_KIB)
#define PACKED_FRAME TMT_FRAME_BOUND(FRAME)
enum { RING = 32 }; /* frames: the 4 MiB that decide */

struct frame {
	struct tmt_job job;
	struct tmt_compressor *compressor;
	char *plain; /* with `packed` behind it */
	size_t plain_len, packed_len;
	bool is_busy;
};

struct tmt_compressor {
	struct tmt_runtime *runtime;
	struct tmt_frame_settings settings;
	struct tmt_compressor_output output;
	enum { UNDECIDED, PACKING, GAVE_UP } state;
	uint64_t size;
	uint64_t passed_on;	/* frames */
	struct tmt_buffer ends; /* uint64_t: where each of those ends in the output */

	pthread_mutex_t lock; /* for each frame's is_busy */
	pthread_cond_t done;
	struct frame ring[RING];
};

struct tmt_compressor *tmt_compressor_new(struct tmt_runtime *runtime, int level,
					  struct tmt_compressor_output output)
{
	struct tmt_compressor *compressor = calloc(1, sizeof(*compressor));
	if (!compressor)
		return NULL;
	compressor->runtime = runtime;
	compressor->settings.level = level;
	compressor->output = output;
	pthread_mutex_init(&compressor->lock, NULL);
	pthread_cond_init(&compressor->done, NULL);
	return compressor;
}

void tmt_compressor_use_planes(struct tmt_compressor *compressor, size_t element_size)
{
	assert(compressor->size == 0);
	/* Narrower planes may suit better, as they do complex numbers. */
	bool is_word = element_size == 1 || element_size == 2 || element_size == 4;
	compressor->settings.widest_planes = is_word ? element_size : TMT_MAX_PLANES;
}

const struct tmt_encoding *tmt_compressor_encoding(const struct tmt_compressor *compressor)
{
	if (compressor->state == GAVE_UP)
		return &tmt_encoding_raw;
	return compressor->settings.widest_planes ? &tmt_encoding_planes :
						    &tmt_encoding_seekable_zstd;
}

/* Leaves packed_len 0 if it fails, which only a lack of memory can cause. */
static void compress_frame(struct tmt_job *job)
{
	struct frame *frame = (struct frame *)job;
	struct tmt_compressor *compressor = frame->compressor;
	size_t len = tmt_encode_frame(compressor->settings,
				      (struct tmt_span){ frame->plain, frame->plain_len },
				      frame->plain + FRAME);
	TMT_LOCKED(&compressor->lock);
	frame->packed_len = len;
	frame->is_busy = false;
	pthread_cond_signal(&compressor->done);
}

static void start_frame(struct tmt_compressor *compressor, struct frame *frame)
{
	frame->job.run = compress_frame;
	frame->compressor = compressor;
	frame->is_busy = true;
	tmt_workers_submit(compressor->runtime->workers, &frame->job);
}

static void wait_for(struct tmt_compressor *compressor, const struct frame *frame)
{
	TMT_LOCKED(&compressor->lock);
	while (frame->is_busy)
		pthread_cond_wait(&compressor->done, &compressor->lock);
}

void tmt_compressor_free(struct tmt_compressor *compressor)
{
	if (!compressor)
		return;
	for (size_t i = 0; i < RING; i++) {
		wait_for(compressor, &compressor->ring[i]);
		free(compressor->ring[i].plain);
	}
	tmt_buffer_free(&compressor->ends);
	pthread_cond_destroy(&compressor->done);
	pthread_mutex_destroy(&compressor->lock);
	free(compressor);
}

static uint64_t frames_begun(const struct tmt_compressor *compressor)
{
	return tmt_round_up(compressor->size, FRAME) / FRAME;
}

static uint64_t output_offset(const struct tmt_compressor *compressor, uint64_t frame)
{
	return frame ? TMT_ITEMS(&compressor->ends, uint64_t)[frame - 1] : 0;
}

static int pass_on_oldest(struct tmt_compressor *compressor, struct tmt_error *err)
{
	struct frame *frame = &compressor->ring[compressor->passed_on % RING];
	wait_for(compressor, frame);
	if (frame->packed_len == 0)
		return tmt_fail_memory(err);
	struct tmt_span plain = { frame->plain, frame->plain_len };
	struct tmt_span packed = { frame->plain + FRAME, frame->packed_len };
	uint64_t end = output_offset(compressor, compressor->passed_on) + packed.len;
	tmt_buffer_add(&compressor->ends, &end, sizeof(end));
	TMT_TRY(tmt_buffer_check(&compressor->ends, err));
	TMT_TRY(compressor->output.append(compressor->output.context,
					  compressor->state == PACKING ? packed : plain, plain,
					  err));
	frame->plain_len = 0;
	compressor->passed_on++;
	return 0;
}

static int pass_on_all(struct tmt_compressor *compressor, struct tmt_error *err)
{
	while (compressor->passed_on < frames_begun(compressor))
		TMT_TRY(pass_on_oldest(compressor, err));
	return 0;
}

static void decide(struct tmt_compressor *compressor)
{
	enum { TABLE_BYTES = 17, TABLE_BYTES_PER_FRAME = 8 };
	uint64_t packed = TABLE_BYTES;
	for (size_t i = 0; i < frames_begun(compressor); i++) {
		wait_for(compressor, &compressor->ring[i]);
		packed += compressor->ring[i].packed_len + TABLE_BYTES_PER_FRAME;
	}
	compressor->state = packed * 100 <= compressor->size * 98 ? PACKING : GAVE_UP;
}

int tmt_compressor_write(struct tmt_compressor *compressor, struct tmt_span bytes,
			 struct tmt_error *err)
{
	while (bytes.len > 0) {
		if (compressor->size / FRAME - compressor->passed_on == RING) {
			if (compressor->state == UNDECIDED)
				decide(compressor);
			if (compressor->state == GAVE_UP) {
				TMT_TRY(pass_on_all(compressor, err));
				return compressor->output.append(compressor->output.context, bytes,
								 bytes, err);
			}
			TMT_TRY(pass_on_oldest(compressor, err));
		}
		struct frame *frame = &compressor->ring[compressor->size / FRAME % RING];
		if (!frame->plain && !(frame->plain = malloc(FRAME + PACKED_FRAME)))
			return tmt_fail_memory(err);
		size_t len = tmt_min(bytes.len, FRAME - frame->plain_len);
		memcpy(frame->plain + frame->plain_len, bytes.bytes, len);
		frame->plain_len += len;
		compressor->size += len;
		bytes = tmt_span_after(bytes, len);
		if (frame->plain_len == FRAME)
			start_frame(compressor, frame);
	}
	return 0;
}

int tmt_compressor_finish(struct tmt_compressor *compressor, struct tmt_error *err)
{
	if (compressor->size % FRAME)
		start_frame(compressor, &compressor->ring[compressor->size / FRAME % RING]);
	if (compressor->state == UNDECIDED)
		decide(compressor);
	TMT_TRY(pass_on_all(compressor, err));
	if (compressor->state == GAVE_UP)
		return 0;

	TMT_BUFFER(table);
	tmt_seekable_add_table(&table, TMT_ITEMS(&compressor->ends, uint64_t),
			       compressor->passed_on, FRAME, compressor->size);
	TMT_TRY(tmt_buffer_check(&table, err));
	return compressor->output.append(compressor->output.context, tmt_buffer_span(&table),
					 TMT_SPAN(""), err);
}

bool tmt_compressor_gave_up(const struct tmt_compressor *compressor)
{
	return compressor->state == GAVE_UP;
}

/* Decodes a frame that has left the ring into the start of `scratch`. */
static int read_back(const struct tmt_compressor *compressor, uint64_t index, char *scratch,
		     struct tmt_error *err)
{
	uint64_t start = output_offset(compressor, index);
	struct tmt_span packed = { scratch + FRAME, output_offset(compressor, index + 1) - start };
	TMT_TRY(compressor->output.read(compressor->output.context, scratch + FRAME, packed.len,
					start, err));
	return tmt_compressor_encoding(compressor)->decode_frame(packed, scratch, FRAME, err);
}

int tmt_compressor_read(struct tmt_compressor *compressor, void *out, size_t len, uint64_t offset,
			struct tmt_error *err)
{
	TMT_AUTOFREE char *scratch = malloc(FRAME + PACKED_FRAME);
	if (!scratch)
		return tmt_fail_memory(err);
	for (size_t done = 0, step; done < len; done += step) {
		uint64_t index = (offset + done) / FRAME;
		size_t skip = (offset + done) % FRAME;
		bool in_ring = index >= compressor->passed_on;
		if (!in_ring)
			TMT_TRY(read_back(compressor, index, scratch, err));
		step = tmt_min(len - done, FRAME - skip);
		memcpy((char *)out + done,
		       (in_ring ? compressor->ring[index % RING].plain : scratch) + skip, step);
	}
	return 0;
}
