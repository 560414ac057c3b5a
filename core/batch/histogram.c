#include "batch/histogram.h"

#include <float.h>
#include <math.h>

static int64_t bin_of(double value, double scale)
{
	double scaled = value * scale;
	int64_t whole = (int64_t)scaled;
	/* Rounds down, also where scaling has made a negative value zero. A branch would be slow.
	 */
	return whole - ((scaled < (double)whole) | ((whole == 0) & (value < 0)));
}

static void widen(struct tmt_histogram *histogram, double least, double greatest)
{
	/* Finer bins than a double can tell apart would overflow their numbers. */
	int exponent;
	frexp(fmax(fmax(-least, greatest), 0x1p-960), &exponent);
	exponent -= DBL_MANT_DIG;
	if (histogram->used > 0 && exponent < histogram->exponent)
		exponent = histogram->exponent;
	int64_t first, last;
	for (;; exponent++) {
		first = bin_of(least, ldexp(1, -exponent));
		last = bin_of(greatest, ldexp(1, -exponent));
		if (last - first < TMT_HISTOGRAM_BINS)
			break;
	}
	if (histogram->used > 0 && (exponent != histogram->exponent || first != histogram->first)) {
		struct tmt_histogram old = *histogram;
		unsigned shift = tmt_min((unsigned)(exponent - old.exponent), 63);
		memset(histogram->counts, 0, sizeof(histogram->counts));
		for (size_t i = 0; i < old.used; i++)
			histogram->counts[((old.first + (int64_t)i) >> shift) - first] +=
				old.counts[i];
	}
	histogram->first = first;
	histogram->exponent = exponent;
	histogram->used = (size_t)(last - first) + 1;
}

void tmt_histogram_add(struct tmt_histogram *histogram, const double *values, size_t count,
		       double least, double greatest)
{
	if (count == 0)
		return;
	widen(histogram, least, greatest);
	double scale = ldexp(1, -histogram->exponent);
	int64_t first = histogram->first;
	for (size_t i = 0; i < count; i++)
		histogram->counts[bin_of(values[i], scale) - first]++;
}

void tmt_histogram_columns(const struct tmt_histogram *histogram, uint64_t *columns, size_t count)
{
	memset(columns, 0, count * sizeof(*columns));
	for (size_t i = 0; i < histogram->used; i++)
		columns[tmt_min(i * count / tmt_max(histogram->used - 1, 1), count - 1)] +=
			histogram->counts[i];
}
