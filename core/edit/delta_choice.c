#include "edit/delta_choice.h"

#include "edit/frame_encoder.h"
#include "model/delta.h"
#include "model/part_stream.h"
#include "stream/codec/delta.h"

#define FRAME (128 * TMT_KIB)
enum { MOST_SAMPLES = 8, FRAMES_PER_SAMPLE = 32 };

/* The time that reading takes, where a frame of planes takes 100. A sparse delta's follows its
 * size, and a dense one's does not. */
enum { DELTA_COST = 8, COST_OF_FULL_SIZE = 400, DENSE_COST = 65, MOST_COST = 100 };

static uint64_t cost_of(uint64_t stored_size, uint64_t size)
{
	double share = (double)stored_size / (double)size;
	return tmt_min(DELTA_COST + (uint64_t)(COST_OF_FULL_SIZE * share), DENSE_COST);
}

/* What the deltas of a part's chain add to the time of reading its last base. */
static uint64_t cost_of_chain(const struct tmt_part *part)
{
	size_t count = tmt_part_base_count(part);
	uint64_t cost = count > 0 ? cost_of(part->stored_size, part->size) : 0;
	for (size_t i = 0; i + 1 < count; i++)
		cost += cost_of(tmt_part_base(part, i).stored_size, part->size);
	return cost;
}

struct sample {
	struct tmt_stream *bytes;
	unsigned width;
	uint64_t count, size;
	char *plain; /* `count` frames, and room for an encoded one */
};

static void sample_free(struct sample *sample)
{
	free(sample->plain);
}

static uint64_t offset_of(const struct sample *sample, uint64_t index)
{
	return sample->bytes->size / FRAME * (2 * index + 1) / (2 * sample->count) * FRAME;
}

static struct tmt_span frame_of(const struct sample *sample, uint64_t index)
{
	return (struct tmt_span){ sample->plain + index * FRAME,
				  tmt_min(FRAME, sample->bytes->size) };
}

static int take_sample(struct sample *sample, struct tmt_error *err)
{
	sample->count = tmt_min(1 + sample->bytes->size / FRAME / FRAMES_PER_SAMPLE, MOST_SAMPLES);
	if (!(sample->plain = malloc(sample->count * FRAME + TMT_FRAME_BOUND(FRAME))))
		return tmt_fail_memory(err);
	for (uint64_t i = 0; i < sample->count; i++) {
		size_t len = frame_of(sample, i).len;
		TMT_TRY(tmt_stream_read(sample->bytes, sample->plain + i * FRAME, len,
					offset_of(sample, i), err));
		sample->size += len;
	}
	return 0;
}

/* The size of a delta against `base`, or if that is NULL of the bytes compressed by themselves.
 * The decoded size stands for a failure too. */
static uint64_t estimate(const struct sample *sample, const struct tmt_options *options,
			 struct tmt_stream *base)
{
	struct tmt_frame_settings settings = { options->compress_level,
					       options->planes ? sample->width : 0 };
	char *out = sample->plain + sample->count * FRAME;
	uint64_t sum = 0, size = sample->bytes->size;
	for (uint64_t i = 0; i < sample->count; i++) {
		struct tmt_span plain = frame_of(sample, i);
		size_t len = base ? tmt_delta_encode_frame(base, offset_of(sample, i), plain,
							   sample->width, out) :
				    tmt_encode_frame(settings, plain, out);
		if (len == 0)
			return size;
		sum += len;
	}
	return tmt_min(size, (uint64_t)((double)sum / (double)sample->size * (double)size));
}

static void consider(struct tmt_runtime *runtime, const struct tmt_options *options,
		     const struct sample *sample, struct tmt_part base,
		     struct tmt_delta_choice *choice)
{
	struct tmt_error ignored;
	tmt_delta_choice_free(choice);
	choice->base = base;
	choice->delta_size = base.size;
	if (tmt_part_open_decoded(runtime, &base, base.size, &choice->stream, &ignored) == 0)
		choice->delta_size = estimate(sample, options, choice->stream);
}

int tmt_delta_choose(struct tmt_runtime *runtime, const struct tmt_options *options,
		     struct tmt_stream *bytes, const struct tmt_part *previous,
		     struct tmt_delta_choice *out, struct tmt_error *err)
{
	unsigned width = tmt_dtype_storage(previous->dtype)->bits / 8;
	out->width =
		(width == 2 || width == 4 || width == 8) && bytes->size % width == 0 ? width : 1;
	TMT_CLEANUP(sample_free) struct sample sample = { .bytes = bytes, .width = out->width };
	TMT_TRY(take_sample(&sample, err));
	out->whole_size = options->compress ? estimate(&sample, options, NULL) : bytes->size;
	consider(runtime, options, &sample, *previous, out);

	/* A chain that has become too slow starts again, from its last base while that saves at
	 * least half as much, and else from a whole copy that later deltas are closer to. */
	uint64_t limit = out->whole_size;
	size_t count = tmt_part_base_count(previous);
	if (count > 0 && out->delta_size < limit &&
	    cost_of_chain(previous) + cost_of(out->delta_size, bytes->size) > MOST_COST) {
		limit -= (limit - out->delta_size) / 2;
		consider(runtime, options, &sample, tmt_part_base(previous, count - 1), out);
	}
	if (out->delta_size >= limit)
		tmt_delta_choice_free(out);
	return 0;
}

_Static_assert(MOST_COST / DELTA_COST <= TMT_MAX_BASES, "readers must accept the longest chain");
