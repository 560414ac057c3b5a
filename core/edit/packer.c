#include "edit/packer.h"

#include "edit/frame_encoder.h"
#include "stream/plane_order.h"
#include "stream/seekable.h"

/* Larger frames compress no better, and make every random read decode more. */
#define FRAME (128 * TMT_KIB)
#define PACKED_FRAME TMT_FRAME_BOUND(FRAME)
enum { RING = 32 }; /* frames: the 4 MiB that decide */

struct frame {
	struct tmt_job job;
	struct tmt_packer *packer;
	char *plain; /* with `packed` behind it */
	size_t plain_len, packed_len;
	bool is_busy;
};

struct tmt_packer {
	struct tmt_runtime *runtime;
	struct tmt_frame_settings settings;
	struct tmt_packer_output output;
	enum { UNDECIDED, PACKING, GAVE_UP } state;
	uint64_t size;
	uint64_t passed_on;	/* frames */
	struct tmt_buffer ends; /* uint64_t: where each of those ends in the output */

	pthread_mutex_t lock; /* for each frame's is_busy */
	pthread_cond_t done;
	struct frame ring[RING];
};

struct tmt_packer *tmt_packer_new(struct tmt_runtime *runtime, int level,
				  struct tmt_packer_output output)
{
	struct tmt_packer *packer = calloc(1, sizeof(*packer));
	if (!packer)
		return NULL;
	packer->runtime = runtime;
	packer->settings.level = level;
	packer->output = output;
	pthread_mutex_init(&packer->lock, NULL);
	pthread_cond_init(&packer->done, NULL);
	return packer;
}

void tmt_packer_use_planes(struct tmt_packer *packer, size_t element_size)
{
	assert(packer->size == 0);
	/* Narrower planes may suit better, as they do complex numbers. */
	bool is_word = element_size == 1 || element_size == 2 || element_size == 4;
	packer->settings.widest_planes = is_word ? element_size : TMT_MAX_PLANES;
}

const struct tmt_encoding *tmt_packer_encoding(const struct tmt_packer *packer)
{
	if (packer->state == GAVE_UP)
		return &tmt_encoding_raw;
	return packer->settings.widest_planes ? &tmt_encoding_planes : &tmt_encoding_seekable_zstd;
}

/* Leaves packed_len 0 if it fails, which only a lack of memory can cause. */
static void compress_frame(struct tmt_job *job)
{
	struct frame *frame = (struct frame *)job;
	struct tmt_packer *packer = frame->packer;
	size_t len = tmt_encode_frame(packer->settings,
				      (struct tmt_span){ frame->plain, frame->plain_len },
				      frame->plain + FRAME);
	TMT_LOCKED(&packer->lock);
	frame->packed_len = len;
	frame->is_busy = false;
	pthread_cond_signal(&packer->done);
}

static void start_frame(struct tmt_packer *packer, struct frame *frame)
{
	frame->job.run = compress_frame;
	frame->packer = packer;
	frame->is_busy = true;
	tmt_workers_submit(packer->runtime->workers, &frame->job);
}

static void wait_for(struct tmt_packer *packer, const struct frame *frame)
{
	TMT_LOCKED(&packer->lock);
	while (frame->is_busy)
		pthread_cond_wait(&packer->done, &packer->lock);
}

void tmt_packer_free(struct tmt_packer *packer)
{
	if (!packer)
		return;
	for (size_t i = 0; i < RING; i++) {
		wait_for(packer, &packer->ring[i]);
		free(packer->ring[i].plain);
	}
	tmt_buffer_free(&packer->ends);
	pthread_cond_destroy(&packer->done);
	pthread_mutex_destroy(&packer->lock);
	free(packer);
}

static uint64_t frames_begun(const struct tmt_packer *packer)
{
	return tmt_round_up(packer->size, FRAME) / FRAME;
}

static uint64_t output_offset(const struct tmt_packer *packer, uint64_t frame)
{
	return frame ? TMT_ITEMS(&packer->ends, uint64_t)[frame - 1] : 0;
}

static int pass_on_oldest(struct tmt_packer *packer, struct tmt_error *err)
{
	struct frame *frame = &packer->ring[packer->passed_on % RING];
	wait_for(packer, frame);
	if (frame->packed_len == 0)
		return tmt_fail_memory(err);
	struct tmt_span plain = { frame->plain, frame->plain_len };
	struct tmt_span packed = { frame->plain + FRAME, frame->packed_len };
	uint64_t end = output_offset(packer, packer->passed_on) + packed.len;
	tmt_buffer_add(&packer->ends, &end, sizeof(end));
	TMT_TRY(tmt_buffer_check(&packer->ends, err));
	TMT_TRY(packer->output.append(packer->output.context,
				      packer->state == PACKING ? packed : plain, plain, err));
	frame->plain_len = 0;
	packer->passed_on++;
	return 0;
}

static int pass_on_all(struct tmt_packer *packer, struct tmt_error *err)
{
	while (packer->passed_on < frames_begun(packer))
		TMT_TRY(pass_on_oldest(packer, err));
	return 0;
}

static void decide(struct tmt_packer *packer)
{
	enum { TABLE_BYTES = 17, TABLE_BYTES_PER_FRAME = 8 };
	uint64_t packed = TABLE_BYTES;
	for (size_t i = 0; i < frames_begun(packer); i++) {
		wait_for(packer, &packer->ring[i]);
		packed += packer->ring[i].packed_len + TABLE_BYTES_PER_FRAME;
	}
	packer->state = packed * 100 <= packer->size * 98 ? PACKING : GAVE_UP;
}

int tmt_packer_write(struct tmt_packer *packer, struct tmt_span bytes, struct tmt_error *err)
{
	while (bytes.len > 0) {
		if (packer->size / FRAME - packer->passed_on == RING) {
			if (packer->state == UNDECIDED)
				decide(packer);
			if (packer->state == GAVE_UP) {
				TMT_TRY(pass_on_all(packer, err));
				return packer->output.append(packer->output.context, bytes, bytes,
							     err);
			}
			TMT_TRY(pass_on_oldest(packer, err));
		}
		struct frame *frame = &packer->ring[packer->size / FRAME % RING];
		if (!frame->plain && !(frame->plain = malloc(FRAME + PACKED_FRAME)))
			return tmt_fail_memory(err);
		size_t len = tmt_min(bytes.len, FRAME - frame->plain_len);
		memcpy(frame->plain + frame->plain_len, bytes.bytes, len);
		frame->plain_len += len;
		packer->size += len;
		bytes = tmt_span_after(bytes, len);
		if (frame->plain_len == FRAME)
			start_frame(packer, frame);
	}
	return 0;
}

int tmt_packer_finish(struct tmt_packer *packer, struct tmt_error *err)
{
	if (packer->size % FRAME)
		start_frame(packer, &packer->ring[packer->size / FRAME % RING]);
	if (packer->state == UNDECIDED)
		decide(packer);
	TMT_TRY(pass_on_all(packer, err));
	if (packer->state == GAVE_UP)
		return 0;

	TMT_BUFFER(table);
	tmt_seekable_add_table(&table, TMT_ITEMS(&packer->ends, uint64_t), packer->passed_on, FRAME,
			       packer->size);
	TMT_TRY(tmt_buffer_check(&table, err));
	return packer->output.append(packer->output.context, tmt_buffer_span(&table), TMT_SPAN(""),
				     err);
}

bool tmt_packer_gave_up(const struct tmt_packer *packer)
{
	return packer->state == GAVE_UP;
}

/* Decodes a frame that has left the ring into the start of `scratch`. */
static int read_back(const struct tmt_packer *packer, uint64_t index, char *scratch,
		     struct tmt_error *err)
{
	uint64_t start = output_offset(packer, index);
	struct tmt_span packed = { scratch + FRAME, output_offset(packer, index + 1) - start };
	TMT_TRY(packer->output.read(packer->output.context, scratch + FRAME, packed.len, start,
				    err));
	return tmt_packer_encoding(packer)->decode_frame(packed, scratch, FRAME, err);
}

int tmt_packer_read(struct tmt_packer *packer, void *out, size_t len, uint64_t offset,
		    struct tmt_error *err)
{
	TMT_AUTOFREE char *scratch = malloc(FRAME + PACKED_FRAME);
	if (!scratch)
		return tmt_fail_memory(err);
	for (size_t done = 0, step; done < len; done += step) {
		uint64_t index = (offset + done) / FRAME;
		size_t skip = (offset + done) % FRAME;
		bool in_ring = index >= packer->passed_on;
		if (!in_ring)
			TMT_TRY(read_back(packer, index, scratch, err));
		step = tmt_min(len - done, FRAME - skip);
		memcpy((char *)out + done,
		       (in_ring ? packer->ring[index % RING].plain : scratch) + skip, step);
	}
	return 0;
}
