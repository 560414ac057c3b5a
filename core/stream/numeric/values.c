#include "stream/numeric/values.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

/* Few enough elements to stay in the processor's cache between being computed and being cast. */
enum { BATCH = 32 * 1024 };

int tmt_values_overflow(const struct tmt_values *values, uint64_t index, double value,
			const char *type, struct tmt_error *err)
{
	return tmt_fail(err, EIO,
			"the value %.9g, element %" PRIu64 " of tensor '%s', is too large for %s%s",
			value, index, values->name, type,
			fabs(value) <= FLT_MAX ? "; -o dtype=f32 holds it" : "");
}

static int check_overflow(const struct tmt_values *values, uint64_t first, size_t count,
			  const void *computed, const char *written, struct tmt_error *err)
{
	const struct tmt_number_type *type = values->spec.type;
	if (!tmt_numbers_have_infinity(type, written, count))
		return 0;
	for (size_t i = 0; i < count; i++, written += tmt_number_bits(type) / 8) {
		double value = values->in_doubles ? ((const double *)computed)[i] :
						    ((const float *)computed)[i];
		if (isfinite(value) && tmt_numbers_have_infinity(type, written, 1))
			return tmt_values_overflow(values, first + i, value, tmt_number_name(type),
						   err);
	}
	return 0;
}

/* `out` is aligned for the type. */
static int produce(struct tmt_values *values, uint64_t first, size_t count, void *out,
		   void *scratch, struct tmt_error *err)
{
	const struct tmt_number_type *type = values->spec.type;
	if (tmt_number_bits(type) == (values->in_doubles ? 64 : 32))
		return values->ops->compute(values, first, count, out, err);
	TMT_TRY(values->ops->compute(values, first, count, scratch, err));
	if (values->in_doubles)
		tmt_numbers_from_doubles(type, scratch, count, out);
	else
		tmt_numbers_from_floats(type, scratch, count, out);
	return check_overflow(values, first, count, scratch, out, err);
}

static int values_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	struct tmt_values *values = (struct tmt_values *)stream;
	size_t width = tmt_number_bits(values->spec.type) / 8, step = width * TMT_NUMBERS_STEP;
	uint64_t end = offset + len, whole_end = tmt_min(tmt_round_up(end, step), stream->size);
	size_t batch = tmt_min(BATCH, (whole_end - (offset - offset % step)) / width);
	TMT_AUTOFREE double *scratch = malloc(2 * batch * sizeof(double));
	if (!scratch)
		return tmt_fail_memory(err);

	for (char *to = out; offset < end;) {
		uint64_t start = offset - offset % step;
		size_t size = tmt_min(batch * width, whole_end - start);
		size_t wanted = tmt_min(start + size, end) - offset;
		bool is_direct = wanted == size && (uintptr_t)to % width == 0;
		char *room = is_direct ? to : (char *)(scratch + batch);
		TMT_TRY(produce(values, start / width, size / width, room, scratch, err));
		if (!is_direct)
			memcpy(to, room + (offset - start), wanted);
		to += wanted;
		offset += wanted;
	}
	return 0;
}

static void values_release(struct tmt_stream *stream)
{
	struct tmt_values *values = (struct tmt_values *)stream;
	if (values->ops->release)
		values->ops->release(values);
}

void tmt_values_init(struct tmt_values *values, const struct tmt_values_ops *ops,
		     struct tmt_runtime *runtime, struct tmt_values_spec spec, bool in_doubles)
{
	static const struct tmt_stream_ops values_ops = { .read = values_read,
							  .release = values_release };
	tmt_stream_init(&values->stream, &values_ops, runtime,
			spec.count * (tmt_number_bits(spec.type) / 8));
	values->ops = ops;
	values->spec = (struct tmt_values_spec){ .type = spec.type, .count = spec.count };
	snprintf(values->name, sizeof(values->name), "%s", TMT_SHOW(spec.name));
	values->in_doubles = in_doubles;
}
