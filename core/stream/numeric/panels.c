#include "stream/numeric/panels.h"

#include "stream/numeric/floats.h"

/* Four rows of a panel are eight sums of this type, which with their operands fill AVX2's sixteen
 * registers. */
typedef float lanes __attribute__((vector_size(32), aligned(4), may_alias));
enum { LANES = 8, MOST_ROWS = 4 };
/* In bytes. A factor of high rank does not fit the core's own caches. */
enum { PREFETCH = 4096 };
_Static_assert(TMT_PANEL == 2 * LANES, "a panel is two vectors wide");

/* `rows` is a constant, so that the loops over it are unrolled. */
TMT_INLINE void add_rows(float *out, size_t stride, struct tmt_panels left, const size_t rows,
			 struct tmt_panels right, size_t rank, float scale)
{
	const float *weights[MOST_ROWS];
	for (size_t i = 0; i < rows; i++)
		weights[i] = left.values + tmt_panel_offset(left.first + i, 0, rank);
	for (size_t done = 0, width; done < right.count; done += width) {
		size_t skip = (right.first + done) % TMT_PANEL;
		const float *panel = right.values + (right.first + done - skip) * rank;
		width = tmt_min(TMT_PANEL - skip, right.count - done);
		lanes low[MOST_ROWS] = { 0 }, high[MOST_ROWS] = { 0 };
		for (size_t at = 0; at < rank * TMT_PANEL; at += TMT_PANEL) {
			__builtin_prefetch((const void *)((uintptr_t)(panel + at) + PREFETCH));
			for (size_t i = 0; i < rows; i++) {
				low[i] += weights[i][at] * *(const lanes *)(panel + at);
				high[i] += weights[i][at] * *(const lanes *)(panel + at + LANES);
			}
		}
#pragma GCC unroll 4
		for (size_t i = 0; i < rows; i++) {
			float *to = out + i * stride + done;
			if (width == TMT_PANEL) {
				*(lanes *)to += low[i] * scale;
				*(lanes *)(to + LANES) += high[i] * scale;
				continue;
			}
			float whole[TMT_PANEL];
			*(lanes *)whole = low[i] * scale;
			*(lanes *)(whole + LANES) = high[i] * scale;
			for (size_t j = 0; j < width; j++)
				to[j] += whole[skip + j];
		}
	}
}

TMT_VECTORIZED static void add_product(float *out, size_t stride, struct tmt_panels left,
				       struct tmt_panels right, size_t rank, float scale)
{
	for (size_t rows; left.count > 0; left.first += rows, left.count -= rows) {
		rows = tmt_min(left.count, MOST_ROWS);
		if (rows == 4)
			add_rows(out, stride, left, 4, right, rank, scale);
		else if (rows == 3)
			add_rows(out, stride, left, 3, right, rank, scale);
		else if (rows == 2)
			add_rows(out, stride, left, 2, right, rank, scale);
		else
			add_rows(out, stride, left, 1, right, rank, scale);
		out += left.count > rows ? rows * stride : 0;
	}
}

void tmt_panels_add_product(float *out, size_t stride, struct tmt_panels left,
			    struct tmt_panels right, size_t rank, float scale)
{
	add_product(out, stride, left, right, rank, scale);
}
