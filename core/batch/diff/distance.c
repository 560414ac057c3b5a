#include "batch/diff/distance.h"

#include "stream/numeric/floats.h"

#include <math.h>

/* Sums that are kept apart, so that the loop vectorizes and still gives one result everywhere. */
enum { LANES = 16 };

void tmt_distance_add(struct tmt_distance *sum, const struct tmt_distance *more)
{
	sum->count += more->count;
	sum->differing += more->differing;
	sum->nonfinite += more->nonfinite;
	sum->largest = fmax(sum->largest, more->largest);
	sum->squares += more->squares;
	sum->a_squares += more->a_squares;
	sum->b_squares += more->b_squares;
	sum->products += more->products;
}

/* `count` is a multiple of LANES. If any value is not finite, neither is the result's `squares`. */
TMT_VECTORIZED static void measure_finite(const double *restrict a, const double *restrict b,
					  size_t count, double tolerance, struct tmt_distance *out)
{
	uint64_t differing[LANES] = { 0 };
	double largest[LANES] = { 0 }, squares[LANES] = { 0 }, products[LANES] = { 0 };
	double a_squares[LANES] = { 0 }, b_squares[LANES] = { 0 };
	for (size_t at = 0; at < count; at += LANES) {
#pragma GCC unroll 1
		for (size_t i = 0; i < LANES; i++) {
			double x = a[at + i], y = b[at + i], gap = __builtin_fabs(x - y);
			differing[i] += gap > tolerance;
			largest[i] = largest[i] > gap ? largest[i] : gap;
			squares[i] += gap * gap;
			a_squares[i] += x * x;
			b_squares[i] += y * y;
			products[i] += x * y;
		}
	}
	for (size_t i = 0; i < LANES; i++)
		tmt_distance_add(out, &(struct tmt_distance){ .differing = differing[i],
							      .largest = largest[i],
							      .squares = squares[i],
							      .a_squares = a_squares[i],
							      .b_squares = b_squares[i],
							      .products = products[i] });
}

void tmt_distance_measure(struct tmt_distance *distance, const struct tmt_f64_reader *a,
			  const struct tmt_f64_reader *b, size_t count, double tolerance)
{
	struct tmt_distance sum = { 0 };
	size_t done = a->remainders || b->remainders ? 0 : count - count % LANES;
	measure_finite(a->block, b->block, done, tolerance, &sum);
	if (!isfinite(sum.squares)) {
		sum = (struct tmt_distance){ 0 };
		done = 0;
	}
	for (size_t i = done; i < count; i++) {
		double x = a->block[i], y = b->block[i];
		double gap = fabs((x - y) + ((a->remainders ? a->remainders[i] : 0) -
					     (b->remainders ? b->remainders[i] : 0)));
		if (isfinite(x) && isfinite(y)) {
			sum.differing += gap > tolerance;
			sum.largest = sum.largest > gap ? sum.largest : gap;
			sum.squares += gap * gap;
			sum.a_squares += x * x;
			sum.b_squares += y * y;
			sum.products += x * y;
		} else if (x != y && !(isnan(x) && isnan(y))) {
			sum.differing++;
			sum.nonfinite++;
		}
	}
	tmt_distance_add(distance, &sum);
}

double tmt_distance_rms(const struct tmt_distance *distance)
{
	return sqrt(distance->squares / (double)tmt_max(distance->count - distance->nonfinite, 1));
}

/* The ratios mean nothing without a pair of finite values, or once a sum has overflowed. */
static bool has_ratios(const struct tmt_distance *distance)
{
	if (distance->squares == 0)
		return distance->count == 0 || distance->nonfinite < distance->count;
	return isfinite(distance->squares + distance->a_squares + distance->b_squares);
}

double tmt_distance_relative(const struct tmt_distance *distance)
{
	if (!has_ratios(distance))
		return NAN;
	if (distance->squares == 0)
		return 0;
	return distance->a_squares > 0 ? sqrt(distance->squares) / sqrt(distance->a_squares) :
					 INFINITY;
}

double tmt_distance_cosine(const struct tmt_distance *distance)
{
	if (!has_ratios(distance))
		return NAN;
	if (distance->squares == 0)
		return 1;
	double lengths = sqrt(distance->a_squares) * sqrt(distance->b_squares);
	return lengths > 0 ? fmax(-1, fmin(1, distance->products / lengths)) : NAN;
}
