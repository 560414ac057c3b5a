#include "model/expression/strided.h"

#include "model/part_stream.h"

static int open_strided(struct tmt_runtime *runtime, const struct tmt_part *part,
			struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_strided *strided = part->expression->data;
	TMT_AUTOSTREAM struct tmt_stream *decoded = NULL;
	TMT_AUTOSTREAM struct tmt_stream *window = NULL;
	TMT_AUTOSTREAM struct tmt_stream *gathered = NULL;
	TMT_TRY(tmt_part_open_decoded(runtime, part, strided->whole_size, &decoded, err));
	TMT_TRY(tmt_window_open(decoded, strided->start, strided->span, &window, err));
	if (strided->strides.rank == 0)
		return tmt_part_add_check(part, decoded, window, strided->start, out, err);
	bool seeks_slowly = part->encoding != &tmt_encoding_raw || part->source->wrapper;
	TMT_TRY(tmt_gather_open(window, seeks_slowly, &strided->strides, &gathered, err));
	return tmt_part_add_check(part, decoded, gathered, TMT_NOT_A_RANGE, out, err);
}

int tmt_part_set_strided(struct tmt_part *part, struct tmt_strided strided, struct tmt_arena *arena,
			 struct tmt_error *err)
{
	struct tmt_strides *strides = &strided.strides;
	struct tmt_expression expression = { open_strided, &strided, .adds_check = true };
	strides->shape = tmt_arena_dup(arena, strides->shape, strides->rank * sizeof(uint64_t));
	strides->steps = tmt_arena_dup(arena, strides->steps, strides->rank * sizeof(uint64_t));
	part->expression = tmt_expression_copy(arena, expression, sizeof(strided));
	return strides->shape && strides->steps && part->expression ? 0 : tmt_fail_memory(err);
}

int tmt_part_drop_repeats(struct tmt_part *part, struct tmt_arena *arena, struct tmt_error *err)
{
	if (!part->expression || part->expression->open != open_strided)
		return 0;
	struct tmt_strided range = *(const struct tmt_strided *)part->expression->data;
	if (part->size <= range.span)
		return 0;
	range.strides.rank = 0;
	part->size = range.span;
	return tmt_part_set_strided(part, range, arena, err);
}
