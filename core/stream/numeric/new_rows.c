#include "stream/numeric/new_rows.h"

/* Its inputs. */
enum { BASE, OTHER };

struct new_rows {
	struct tmt_values values;
	uint64_t columns;
	size_t count;
	struct tmt_new_row rows[];
};

static size_t first_from(const struct new_rows *self, uint64_t row)
{
	size_t low = 0;
	for (size_t high = self->count; low < high;) {
		size_t middle = low + (high - low) / 2;
		if (self->rows[middle].to < row)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static int compute(struct tmt_values *values, uint64_t first, size_t count, void *out,
		   struct tmt_error *err)
{
	const struct new_rows *self = (struct new_rows *)values;
	uint64_t size = self->columns * sizeof(float), start = first * sizeof(float),
		 end = start + count * sizeof(float);
	TMT_TRY(tmt_stream_read(values->stream.inputs[BASE], out, end - start, start, err));
	for (size_t i = first_from(self, start / size);
	     i < self->count && self->rows[i].to * size < end; i++) {
		uint64_t row = self->rows[i].to * size, from = tmt_max(row, start);
		TMT_TRY(tmt_stream_read(values->stream.inputs[OTHER], (char *)out + (from - start),
					tmt_min(row + size, end) - from,
					self->rows[i].from * size + (from - row), err));
	}
	return 0;
}

int tmt_new_rows_open(const struct tmt_new_rows *change, struct tmt_stream *base,
		      struct tmt_stream *other, struct tmt_values_spec spec,
		      struct tmt_stream **out, struct tmt_error *err)
{
	size_t size = change->count * sizeof(*change->rows);
	struct new_rows *self = tmt_values_new(sizeof(*self) + size, compute, base, spec, false);
	if (!self)
		return tmt_fail_memory(err);
	tmt_stream_add_input(&self->values.stream, other);
	self->columns = change->columns;
	self->count = change->count;
	memcpy(self->rows, change->rows, size);
	*out = &self->values.stream;
	return 0;
}
