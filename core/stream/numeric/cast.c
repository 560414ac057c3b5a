/* A stream of numbers as another type. */
#include "stream/numeric/values.h"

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
	static const struct tmt_values_ops ops = { .compute = cast_compute };
	if (stored->type == spec.type) {
		*out = tmt_stream_ref(stored->stream);
		return 0;
	}
	struct cast *cast = calloc(1, sizeof(*cast));
	if (!cast)
		return tmt_fail_memory(err);
	tmt_values_init(&cast->values, &ops, stored->stream->runtime, spec,
			tmt_number_needs_double(stored->type));
	cast->stored = *stored;
	tmt_stream_add_input(&cast->values.stream, stored->stream);
	*out = &cast->values.stream;
	return 0;
}
