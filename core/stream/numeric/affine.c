/* Dequantizes codes with a scale and a zero point. Unless doubles are asked for, the difference is
 * taken as a float and the product as a double, as PyTorch does; for a scale that is a float, that
 * equals a product of floats. */
#include "stream/numeric/floats.h"
#include "stream/numeric/values.h"

#include <float.h>
#include <math.h>

struct affine {
	struct tmt_values values;
	struct tmt_affine how;
};

TMT_VECTORIZED static void scale_floats(float *codes, size_t count, float zero, double scale)
{
	for (size_t i = 0; i < count; i++)
		codes[i] = (float)((codes[i] - zero) * scale);
}

/* `codes` are those of the elements from number `first` on. */
static int check_floats(const struct tmt_values *values, uint64_t first, const float *codes,
			size_t count, float zero, double scale, struct tmt_error *err)
{
	/* No code that is read as a float is larger. */
	const double largest_code = 65536;
	if ((largest_code + fabsf(zero)) * fabs(scale) < FLT_MAX)
		return 0;
	for (size_t i = 0; i < count; i++) {
		double value = (codes[i] - zero) * scale;
		if (isfinite(value) && isinf((float)value))
			return tmt_values_overflow(values, first + i, value, "f32", err);
	}
	return 0;
}

static void scale_doubles(double *codes, size_t count, double zero, double scale)
{
	for (size_t i = 0; i < count; i++)
		codes[i] = (codes[i] - zero) * scale;
}

static int affine_compute(struct tmt_values *values, uint64_t first, size_t count, void *out,
			  struct tmt_error *err)
{
	const struct tmt_affine *how = &((struct affine *)values)->how;
	struct tmt_number_window scales, zeros;
	tmt_number_window_init(&scales, &how->scales);
	tmt_number_window_init(&zeros, &how->zeros);
	TMT_TRY(how->in_doubles ? tmt_numbers_read_doubles(&how->codes, first, count, out, err) :
				  tmt_numbers_read_floats(&how->codes, first, count, out, err));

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
			scale *= how->scale;
			if (how->in_doubles) {
				scale_doubles((double *)out + done + i, sharing, zero, scale);
				continue;
			}
			float *codes = (float *)out + done + i;
			TMT_TRY(check_floats(values, at + i, codes, sharing, (float)zero, scale,
					     err));
			scale_floats(codes, sharing, (float)zero, scale);
		}
	}
	return 0;
}

int tmt_affine_open(const struct tmt_affine *affine, struct tmt_values_spec spec,
		    struct tmt_stream **out, struct tmt_error *err)
{
	struct affine *made = tmt_values_new(sizeof(*made), affine_compute, affine->codes.stream,
					     spec, affine->in_doubles);
	if (!made)
		return tmt_fail_memory(err);
	made->how = *affine;
	tmt_stream_add_input(&made->values.stream, affine->scales.stream);
	tmt_stream_add_input(&made->values.stream, affine->zeros.stream);
	*out = &made->values.stream;
	return 0;
}
