/* Streams whose elements are computed as they are read, and served as one of the float types.
 * A read fails with -EIO where a finite value is too large for that type. */
#pragma once

#include "stream/numeric/numbers.h"

/* What to serve: `count` elements of `type`. Their size in bytes must not overflow. */
struct tmt_values_spec {
	const struct tmt_number_type *type;
	uint64_t count;
	struct tmt_span name; /* the tensor's, for messages; needed only while opening */
};

/* Each of these takes its own references to the streams. */

int tmt_cast_open(const struct tmt_numbers *stored, struct tmt_values_spec spec,
		  struct tmt_stream **out, struct tmt_error *err);

/* ggml's blocks, by the name of their layout. */
bool tmt_ggml_can_dequantize(struct tmt_span layout);
int tmt_ggml_open(struct tmt_stream *blocks, struct tmt_span layout, struct tmt_values_spec spec,
		  struct tmt_stream **out, struct tmt_error *err);

/* Element i is (code - zero) * scale. Those two are `zero` and `scale` where they have no stream,
 * and else number ((i / span) % wrap) * lanes + i % lanes of it. `lanes` divides `span`. */
struct tmt_affine {
	struct tmt_numbers codes, scales, zeros;
	double scale, zero; /* a scale from the stream is multiplied by this one */
	uint64_t span, wrap, lanes;
	bool in_doubles; /* if not, each element is an f32 before it is cast */
};

int tmt_affine_open(const struct tmt_affine *affine, struct tmt_values_spec spec,
		    struct tmt_stream **out, struct tmt_error *err);

/* The rest is for the implementations. */

struct tmt_values;

/* Gives floats, or with `in_doubles` doubles. The range is as for tmt_numbers_read_floats(). */
typedef int tmt_values_computer(struct tmt_values *values, uint64_t first, size_t count, void *out,
				struct tmt_error *err);

struct tmt_values {
	struct tmt_stream stream;
	tmt_values_computer *compute;
	void (*release)(struct tmt_values *values); /* optional; as a stream's */
	const struct tmt_number_type *type;
	bool in_doubles;
	char name[TMT_SHOW_MAX];
};

/* The failure for a finite `value`, element number `index`, that would become infinite. */
int tmt_values_overflow(const struct tmt_values *values, uint64_t index, double value,
			const char *type, struct tmt_error *err);

/* A zeroed struct of `size` bytes that starts with a tmt_values reading from `input`, or NULL. */
void *tmt_values_new(size_t size, tmt_values_computer *compute, struct tmt_stream *input,
		     struct tmt_values_spec spec, bool in_doubles);
