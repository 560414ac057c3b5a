#include "model/picture/heat_map.h"

#include "model/f64_reader.h"
#include "stream/numeric/floats.h"

#include <float.h>
#include <math.h>

/* Wider matrices are shrunk without a figure for each column, so no dead column is found. */
enum { MAX_TRACKED_COLUMNS = 1 << 19 };
/* A shorter line is too easily zero by chance. */
enum { MIN_DEAD_LENGTH = 8 };
enum { DEAD_RATIO = 100 };
/* The leading bits of a rank, which give a magnitude to within 3%. */
enum { BUCKET_BITS = 16 };

/* A double's bits with the sign moved to the end. As integers, these are in the order of their
 * magnitudes, followed by the infinities and then NaN. */
TMT_INLINE uint64_t rank_of(double value)
{
	uint64_t bits;
	memcpy(&bits, &value, sizeof(bits));
	return bits << 1 | bits >> 63;
}

static double value_of(uint64_t rank)
{
	uint64_t bits = rank >> 1 | rank << 63;
	double value;
	memcpy(&value, &bits, sizeof(value));
	return value;
}

struct tmt_matrix tmt_matrix_of(const struct tmt_tensor *tensor)
{
	uint64_t count, rows = 1;
	if (!tmt_tensor_count(tensor, &count) || count == 0)
		return (struct tmt_matrix){ 0, 0 };
	struct tmt_matrix best = { 1, count };
	for (size_t i = 0; i + 1 < tensor->rank; i++) {
		rows *= tensor->shape[i];
		if (i == 0 || tmt_max(rows, count / rows) < tmt_max(best.rows, best.columns))
			best = (struct tmt_matrix){ rows, count / rows };
	}
	return best;
}

uint64_t tmt_heat_band_start(const struct tmt_heat_axis *axis, size_t band)
{
	size_t count = tmt_max(axis->band_count, 1);
	return band * (axis->lines / count) + band * (axis->lines % count) / count;
}

void tmt_heat_map_free(struct tmt_heat_map *map)
{
	free(map->rows.bands);
	free(map->columns.bands);
	free(map->cells);
	free(map->band_peaks);
}

static bool start_axis(struct tmt_heat_axis *axis, uint64_t lines, size_t most)
{
	axis->lines = lines;
	axis->band_count = tmt_min(lines, most);
	axis->bands = calloc(axis->band_count + 1, sizeof(*axis->bands));
	TMT_FOR_EACH(band, axis->bands, axis->band_count)
		band->weakest_peak = UINT64_MAX;
	return axis->bands;
}

int tmt_heat_map_start(struct tmt_heat_map *map, const struct tmt_tensor *tensor, size_t height,
		       size_t width, struct tmt_error *err)
{
	struct tmt_matrix matrix = tmt_matrix_of(tensor);
	map->is_complex = tmt_tensor_is_complex(tensor);
	if (!start_axis(&map->rows, matrix.rows, height) ||
	    !start_axis(&map->columns, matrix.columns, width))
		return tmt_fail_memory(err);
	map->cells = calloc(map->rows.band_count * map->columns.band_count + 1, sizeof(uint64_t));
	if (matrix.rows > 1 && matrix.columns <= MAX_TRACKED_COLUMNS) {
		map->band_peaks = calloc(2 * matrix.columns + 1, sizeof(uint64_t));
		if (!map->band_peaks)
			return tmt_fail_memory(err);
		map->column_peaks = map->band_peaks + matrix.columns;
	}
	return map->cells ? 0 : tmt_fail_memory(err);
}

TMT_VECTORIZED static uint64_t peak_of(const double *values, size_t count)
{
	uint64_t peak = 0;
	for (size_t i = 0; i < count; i++) {
		uint64_t rank = rank_of(values[i]);
		peak = rank > peak ? rank : peak;
	}
	return peak;
}

TMT_VECTORIZED static void raise_peaks(uint64_t *restrict peaks, const double *values, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		uint64_t rank = rank_of(values[i]);
		peaks[i] = rank > peaks[i] ? rank : peaks[i];
	}
}

static void note_line(struct tmt_heat_band *band, uint64_t line, uint64_t peak)
{
	if (peak >> 1 < band->weakest_peak >> 1)
		*band = (struct tmt_heat_band){ .weakest_line = line, .weakest_peak = peak };
}

/* Moves what the current band of rows has in each column to its cells. */
static void empty_band_peaks(struct tmt_heat_map *map)
{
	uint64_t *cells = map->cells + map->row_band * map->columns.band_count;
	for (size_t band = 0, column = 0; band < map->columns.band_count; band++)
		for (uint64_t end = tmt_heat_band_start(&map->columns, band + 1); column < end;
		     column++) {
			uint64_t peak = map->band_peaks[column];
			cells[band] = tmt_max(cells[band], peak);
			map->column_peaks[column] = tmt_max(map->column_peaks[column], peak);
			map->band_peaks[column] = 0;
		}
}

static void end_row(struct tmt_heat_map *map)
{
	note_line(&map->rows.bands[map->row_band], map->row, map->row_peak);
	map->column = map->column_band = map->row_peak = 0;
	if (++map->row < tmt_heat_band_start(&map->rows, map->row_band + 1))
		return;
	if (map->band_peaks)
		empty_band_peaks(map);
	map->row_band++;
}

static void add_reals(struct tmt_heat_map *map, const double *values, size_t count)
{
	while (count > 0) {
		uint64_t end = map->band_peaks ?
				       map->columns.lines :
				       tmt_heat_band_start(&map->columns, map->column_band + 1);
		size_t len = tmt_min(count, end - map->column);
		uint64_t peak = peak_of(values, len);
		if (map->band_peaks) {
			raise_peaks(map->band_peaks + map->column, values, len);
		} else {
			uint64_t *cell = map->cells + map->row_band * map->columns.band_count +
					 map->column_band;
			*cell = tmt_max(*cell, peak);
		}
		map->row_peak = tmt_max(map->row_peak, peak);
		map->column += len;
		map->column_band += map->column == end;
		if (map->column == map->columns.lines)
			end_row(map);
		values += len;
		count -= len;
	}
}

/* hypot() alone would let an infinity hide a NaN, and could overflow. */
static double magnitude_of(double real, double imaginary)
{
	if (!isfinite(real) || !isfinite(imaginary))
		return fabs(real) + fabs(imaginary);
	return fmin(hypot(real, imaginary), DBL_MAX);
}

void tmt_heat_map_add(struct tmt_heat_map *map, const double *values, size_t count)
{
	if (!map->is_complex) {
		add_reals(map, values, count);
		return;
	}
	double magnitudes[512];
	for (size_t done = 0; done + 1 < count;) {
		size_t len = 0;
		for (; len < TMT_COUNT(magnitudes) && done + 1 < count; done += 2)
			magnitudes[len++] = magnitude_of(values[done], values[done + 1]);
		add_reals(map, magnitudes, len);
	}
}

/* About the magnitude that `wanted` of the counted cells do not exceed. */
static double quantile(const uint32_t *buckets, size_t wanted)
{
	uint64_t bucket = 0;
	for (size_t seen = buckets[0]; seen < wanted; seen += buckets[bucket])
		bucket++;
	return value_of((bucket + 1) << (64 - BUCKET_BITS));
}

static void find_dead_lines(struct tmt_heat_axis *axis, uint64_t length, double typical)
{
	TMT_FOR_EACH(band, axis->bands, axis->band_count) {
		band->has_dead_line = length >= MIN_DEAD_LENGTH &&
				      fabs(value_of(band->weakest_peak)) < typical / DEAD_RATIO;
		axis->dead_count += band->has_dead_line;
	}
}

int tmt_heat_map_finish(struct tmt_heat_map *map, struct tmt_error *err)
{
	TMT_AUTOFREE uint32_t *buckets = calloc(1 << BUCKET_BITS, sizeof(*buckets));
	if (!buckets)
		return tmt_fail_memory(err);
	size_t counted = 0;
	uint64_t largest = 0;
	TMT_FOR_EACH(cell, map->cells, map->rows.band_count * map->columns.band_count)
		if (*cell > rank_of(-0.0) && *cell < rank_of(INFINITY)) {
			buckets[*cell >> (64 - BUCKET_BITS)]++;
			largest = tmt_max(largest, *cell);
			counted++;
		}
	if (counted == 0)
		return 0;
	/* Quantiles, so that outliers cannot wash out the rest. */
	map->limit =
		fmin(2 * quantile(buckets, tmt_divide_up(3 * counted, 4)), fabs(value_of(largest)));
	double typical = fmin(quantile(buckets, tmt_divide_up(counted, 4)), map->limit);

	for (size_t band = 0, column = 0; map->column_peaks && band < map->columns.band_count;
	     band++)
		for (uint64_t end = tmt_heat_band_start(&map->columns, band + 1); column < end;
		     column++)
			note_line(&map->columns.bands[band], column, map->column_peaks[column]);
	find_dead_lines(&map->rows, map->columns.lines, typical);
	find_dead_lines(&map->columns, map->rows.lines, typical);
	return 0;
}

double tmt_heat_map_cell(const struct tmt_heat_map *map, size_t row_band, size_t column_band)
{
	return value_of(map->cells[row_band * map->columns.band_count + column_band]);
}
