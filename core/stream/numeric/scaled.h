/* Dequantizes a stack of matrices whose codes, scales and zero points are grids. Each element is
 * (code - zero) * scale, and every step is rounded to f32. */
#pragma once

#include "stream/numeric/grid.h"
#include "stream/numeric/values.h"

/* Its inputs. Only the first two are required. */
enum tmt_scaled_role {
	TMT_CODES,
	TMT_SCALES,
	TMT_ZEROS, /* with the blocks of the scales */
	TMT_GRID_COUNT,
	/* An i32 for each column: which column of the scales it takes, whatever their width. */
	TMT_GROUP_INDEX = TMT_GRID_COUNT,
	TMT_CODE_TABLE,	  /* an f32 for each code */
	TMT_GLOBAL_SCALE, /* one f32, by which each scale is multiplied first */
	TMT_SCALED_INPUTS
};

struct tmt_scaled {
	uint64_t rows, columns; /* of a matrix; neither is 0 */
	struct tmt_grid grids[TMT_GRID_COUNT];
	bool divides_by_global_scale;
	bool may_lack_groups; /* a group index of nothing but -1 counts as absent */
	float factor, addend; /* unless 0, applied to each element afterwards */
};

/* `inputs` are by role, NULL where absent, and have the sizes that `how` implies. -EBADMSG for a
 * group index that is out of range. */
int tmt_scaled_open(const struct tmt_scaled *how, struct tmt_stream *const *inputs,
		    struct tmt_values_spec spec, struct tmt_stream **out, struct tmt_error *err);
