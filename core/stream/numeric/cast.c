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

static void cast_destroy(struct tmt_values *values)
{
	tmt_stream_unref(((struct cast *)values)->stored.stream);
}

int tmt_cast_open(const struct tmt_numbers *stored, struct tmt_values_shape shape,
		  struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_values_ops ops = { cast_compute, cast_destroy };
	if (stored->type == shape.type) {
		*out = tmt_stream_ref(stored->stream);
		return 0;
	}
	struct cast *cast = malloc(sizeof(*cast));
	if (!cast)
		return tmt_fail_memory(err);
	tmt_values_init(&cast->values, &ops, stored->stream->runtime, shape,
			tmt_number_needs_double(stored->type));
	cast->stored = *stored;
	tmt_numbers_ref(stored);
	*out = &cast->values.stream;
	return 0;
}
