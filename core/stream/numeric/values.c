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
	const struct tmt_number_type *type = values->type;
	if (!type->has_infinity || !type->has_infinity(written, count))
		return 0;
	for (size_t i = 0; i < count; i++, written += type->bits / 8) {
		double value = values->in_doubles ? ((const double *)computed)[i] :
						    ((const float *)computed)[i];
		if (isfinite(value) && type->has_infinity(written, 1))
			return tmt_values_overflow(values, first + i, value, type->name, err);
	}
	return 0;
}

/* `out` is aligned for the type. */
static int produce(struct tmt_values *values, uint64_t first, size_t count, void *out,
		   void *scratch, struct tmt_error *err)
{
	const struct tmt_number_type *type = values->type;
	if (type->bits == (values->in_doubles ? 64 : 32))
		return values->compute(values, first, count, out, err);
	TMT_TRY(values->compute(values, first, count, scratch, err));
	if (values->in_doubles)
		type->from_doubles(scratch, count, out);
	else
		type->from_floats(scratch, count, out);
	return check_overflow(values, first, count, scratch, out, err);
}

static int values_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	struct tmt_values *values = (struct tmt_values *)stream;
	size_t width = values->type->bits / 8, step = width * TMT_NUMBERS_STEP;
	uint64_t end = offset + len, whole_end = tmt_min(tmt_round_up(end, step), stream->size);
	size_t batch = tmt_min(BATCH, (whole_end - (offset - offset % step)) / width);
	/* Aligned, so that no vector straddles two cache lines. */
	TMT_AUTOFREE double *scratch =
		aligned_alloc(64, tmt_round_up(2 * batch * sizeof(double), 64));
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
	if (values->release)
		values->release(values);
}

void *tmt_values_new(size_t size, tmt_values_computer *compute, struct tmt_stream *input,
		     struct tmt_values_spec spec, bool in_doubles)
{
	static const struct tmt_stream_ops ops = { .read = values_read, .release = values_release };
	struct tmt_values *values = calloc(1, size);
	if (!values)
		return NULL;
	tmt_stream_init(&values->stream, &ops, input->runtime, spec.count * (spec.type->bits / 8));
	tmt_stream_add_input(&values->stream, input);
	values->compute = compute;
	values->type = spec.type;
	snprintf(values->name, sizeof(values->name), "%s", TMT_SHOW(spec.name));
	values->in_doubles = in_doubles;
	return values;
}

struct cast {
	struct tmt_values values;
	struct tmt_numbers stored;
};

static int cast_compute(struct tmt_values *values, uint64_t first, size_t count, void *out,
			struct tmt_error *err)
{
	const struct tmt_numbers *stored = &((struct cast *)values)->stored;
	return values->in_doubles ? tmt_numbers_read_doubles(stored, first, count, out, err) :
				    tmt_numbers_read_floats(stored, first, count, out, err);
}

int tmt_cast_open(const struct tmt_numbers *stored, struct tmt_values_spec spec,
		  struct tmt_stream **out, struct tmt_error *err)
{
	if (stored->type == spec.type) {
		*out = tmt_stream_ref(stored->stream);
		return 0;
	}
	struct cast *cast = tmt_values_new(sizeof(*cast), cast_compute, stored->stream, spec,
					   tmt_number_needs_double(stored->type));
	if (!cast)
		return tmt_fail_memory(err);
	cast->stored = *stored;
	*out = &cast->values.stream;
	return 0;
}
