/* Codes with a scale and a zero point. The difference is taken as a float and the product as a
 * double, as PyTorch does; for a scale that is a float, that equals a product of floats. */
#include "base/vectorized.h"
#include "stream/values.h"

struct affine {
	struct tmt_values values;
	struct tmt_affine how;
};

TMT_VECTORIZED static void scale_run(float *codes, size_t count, float zero, double scale)
{
	for (size_t i = 0; i < count; i++)
		codes[i] = (float)((codes[i] - zero) * scale);
}

static int affine_compute(struct tmt_values *values, uint64_t first, size_t count, void *out,
			  struct tmt_error *err)
{
	const struct tmt_affine *how = &((struct affine *)values)->how;
	struct tmt_number_window scales, zeros;
	tmt_number_window_init(&scales, &how->scales);
	tmt_number_window_init(&zeros, &how->zeros);
	TMT_TRY(tmt_numbers_read_floats(&how->codes, first, count, out, err));

	/* In a run, the number of the scale stays the same; or with lanes, it rises by one. */
	uint64_t run = how->lanes > 1 ? how->lanes : how->span;
	for (size_t done = 0, len; done < count; done += len) {
		uint64_t at = first + done;
		uint64_t index = at / how->span % how->wrap * how->lanes + at % how->lanes;
		len = tmt_min(count - done, run - at % run);
		size_t sharing = how->lanes > 1 ? 1 : len;
		for (size_t i = 0; i < len; i += sharing, index++) {
			double scale = 1, zero = how->zero;
			if (how->scales.stream)
				TMT_TRY(tmt_number_at(&scales, index, &scale, err));
			if (how->zeros.stream)
				TMT_TRY(tmt_number_at(&zeros, index, &zero, err));
			scale_run((float *)out + done + i, sharing, (float)zero,
				  scale * how->scale);
		}
	}
	return 0;
}

static void affine_destroy(struct tmt_values *values)
{
	const struct tmt_affine *how = &((struct affine *)values)->how;
	tmt_stream_unref(how->codes.stream);
	tmt_stream_unref(how->scales.stream);
	tmt_stream_unref(how->zeros.stream);
}

int tmt_affine_open(const struct tmt_affine *affine, struct tmt_values_shape shape,
		    struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_values_ops ops = { affine_compute, affine_destroy };
	struct affine *made = malloc(sizeof(*made));
	if (!made)
		return tmt_fail_memory(err);
	tmt_values_init(&made->values, &ops, affine->codes.stream->runtime, shape, false);
	made->how = *affine;
	tmt_numbers_ref(&affine->codes);
	tmt_numbers_ref(&affine->scales);
	tmt_numbers_ref(&affine->zeros);
	*out = &made->values.stream;
	return 0;
}
