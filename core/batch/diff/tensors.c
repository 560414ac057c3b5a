#include "batch/diff/tensors.h"

#include "base/log.h"
#include "batch/limits.h"
#include "batch/pipeline.h"
#include "model/verify.h"

#define BYTES_STEP (128 * TMT_KIB)

enum { A = TMT_SIDE_A, B = TMT_SIDE_B, SIDES = TMT_SIDES };

struct piece {
	const struct tmt_pair *pair;
	const struct tmt_container *containers[SIDES];
	const struct tmt_tensor *tensors[SIDES];
	unsigned changes;
	bool has_values; /* both tensors can be read as numbers, and have equally many */
	bool has_equal_bytes;
	bool is_split;
	bool is_past_limit; /* `err` says so, and only bytes that are stored may be read */
	struct tmt_value_range range;
	struct tmt_distance distance;
	int rc;
	struct tmt_error err;
};

struct run {
	const struct tmt_buffer *pairs;
	double tolerance;
	struct tmt_progress *progress;
	struct tmt_buffer *differences;
	struct tmt_arena *arena;
	size_t next_pair;
	uint64_t next_value;
	uint64_t allowance_used[SIDES];
	/* Of the current pair's pieces so far: their sum, and the ranges of those with equal bytes.
	 */
	struct piece sum;
	struct tmt_buffer equal_ranges;
};

/* False for a tensor that must be compared as bytes. */
static bool count_exact_values(const struct tmt_tensor *tensor, uint64_t *count)
{
	struct tmt_error ignored;
	/* A small change of a scale or a code can be a large change of the layer's values. */
	if (tensor->scheme)
		return false;
	/* A sparse tensor's 64-bit integers come rounded, which would hide a small change. */
	const struct tmt_part *values = tmt_tensor_part(tensor, "values");
	if (values && (tmt_dtype_is(values->dtype, "i64") || tmt_dtype_is(values->dtype, "u64")))
		return false;
	return tmt_f64_reader_count(tensor, count, &ignored) == 0;
}

/* Returns `rc`, and for a failure puts the names of that side in front of the piece's `err`. */
static int blame(struct piece *piece, int side, int rc)
{
	if (rc >= 0)
		return 0;
	return tmt_fail_in_tensor(&piece->err, rc, piece->containers[side], piece->tensors[side]);
}

/* The bytes of a part of A that the piece covers. */
static void byte_range(const struct piece *piece, const struct tmt_part *part, uint64_t *start,
		       uint64_t *end)
{
	*start = 0;
	*end = part->size;
	if (!piece->is_split)
		return;
	uint64_t bits = tmt_span_starts(tmt_part_type_name(part), "complex") ?
				part->dtype->bits / 2 :
				part->dtype->bits;
	*start = piece->range.first / 8 * bits;
	if (!piece->range.is_last)
		*end = *start + piece->range.count / 8 * bits;
}

static int compare_part(struct piece *piece, size_t index, bool *are_equal, struct tmt_error *err)
{
	const struct tmt_part *a = &piece->tensors[A]->parts[index];
	const struct tmt_part *b = tmt_counterpart(piece->tensors[B], piece->tensors[A], index);
	TMT_AUTOSTREAM struct tmt_stream *first = NULL;
	TMT_AUTOSTREAM struct tmt_stream *second = NULL;
	TMT_TRY(blame(piece, A, tmt_part_open(piece->containers[A]->runtime, a, &first, err)));
	TMT_TRY(blame(piece, B, tmt_part_open(piece->containers[B]->runtime, b, &second, err)));
	size_t step = tmt_min(a->size, BYTES_STEP);
	TMT_AUTOFREE char *bytes = malloc(2 * step + 1);
	if (!bytes)
		return tmt_fail_memory(err);
	uint64_t at, end;
	byte_range(piece, a, &at, &end);
	for (*are_equal = a->size == b->size; *are_equal && at < end; at += step) {
		size_t len = tmt_min(step, end - at);
		TMT_TRY(blame(piece, A, tmt_stream_read(first, bytes, len, at, err)));
		TMT_TRY(blame(piece, B, tmt_stream_read(second, bytes + step, len, at, err)));
		*are_equal = memcmp(bytes, bytes + step, len) == 0;
	}
	return 0;
}

static int compare_values(const struct run *run, struct piece *piece, struct tmt_error *err)
{
	TMT_F64_READER(a);
	TMT_F64_READER(b);
	struct tmt_f64_reader *values[SIDES] = { &a, &b };
	for (int side = A; side < SIDES; side++)
		TMT_TRY(blame(piece, side,
			      tmt_f64_reader_open(values[side], piece->containers[side]->runtime,
						  piece->tensors[side], err)));
	for (uint64_t done = 0; done < piece->range.count; done += TMT_F64_READER_BLOCK) {
		size_t count = tmt_min(piece->range.count - done, TMT_F64_READER_BLOCK);
		for (int side = A; side < SIDES; side++)
			TMT_TRY(blame(piece, side,
				      tmt_f64_reader_read(values[side], piece->range.first + done,
							  count, err)));
		tmt_distance_measure(&piece->distance, &a, &b, count, run->tolerance);
	}
	return 0;
}

static int compare(const struct run *run, struct piece *piece, struct tmt_error *err)
{
	if (piece->is_past_limit && (piece->changes || !tmt_parts_are_stored(piece->tensors[A])))
		return -EFBIG;
	for (int side = A; side < SIDES && piece->range.first == 0; side++)
		if (piece->containers[side]->options.verify)
			TMT_TRY(blame(piece, side,
				      tmt_verify_tensor(piece->containers[side]->runtime,
							piece->tensors[side], err)));
	/* Equal bytes are much the quickest to find, and the usual case. */
	bool are_equal = piece->changes == 0;
	for (size_t i = 0; are_equal && i < piece->tensors[A]->part_count; i++)
		TMT_TRY(compare_part(piece, i, &are_equal, err));
	piece->has_equal_bytes = are_equal;
	if (are_equal)
		return 0;
	/* The comparison stopped at the first difference, before any checksum was complete. Check
	 * them now, so that damage is not reported as a difference. */
	for (int side = A; side < SIDES && !piece->has_values && piece->changes == 0; side++)
		TMT_FOR_PARTS(part, piece->tensors[side])
			TMT_TRY(blame(
				piece, side,
				tmt_verify_part(piece->containers[side]->runtime, part, err)));
	if (piece->is_past_limit && piece->has_values)
		return -EFBIG;
	if (piece->has_values)
		return compare_values(run, piece, err);
	piece->changes = piece->changes ?: TMT_CHANGED_BYTES;
	return 0;
}

static void work_on(void *context, void *item)
{
	const struct run *run = context;
	struct piece *piece = item;
	if (piece->tensors[A] && piece->tensors[B])
		piece->rc = compare(run, piece, &piece->err);
	for (size_t i = 0; piece->tensors[A] && i < piece->tensors[A]->part_count; i++) {
		uint64_t start, end;
		byte_range(piece, &piece->tensors[A]->parts[i], &start, &end);
		run->progress->done += end - start;
	}
}

static void prepare_pair(struct run *run, struct piece *piece)
{
	const struct tmt_tensor *a = piece->tensors[A], *b = piece->tensors[B];
	uint64_t count = 0, other_count = 0;
	piece->changes = tmt_types_diff(a, b);
	piece->has_values = !(piece->changes & TMT_CHANGED_SHAPE) &&
			    count_exact_values(a, &count) && count_exact_values(b, &other_count) &&
			    count == other_count;
	bool is_read = piece->has_values || piece->changes == 0;
	for (int side = A; side < SIDES && is_read && run->next_value == 0; side++) {
		int rc = tmt_allowance_charge(&run->allowance_used[side], piece->tensors[side],
					      &piece->err);
		if (blame(piece, side, rc) < 0)
			piece->is_past_limit = true;
	}
	piece->is_split = piece->has_values && !piece->is_past_limit &&
			  tmt_span_equal(a->layout, TMT_DENSE) && tmt_f64_reader_can_split(a) &&
			  tmt_f64_reader_can_split(b);
	piece->range = tmt_value_range_take(&run->next_value, count, piece->is_split);
	piece->distance.count = piece->range.count;
}

static bool next_piece(void *context, void *out)
{
	struct run *run = context;
	struct piece *piece = out;
	if (run->next_pair == TMT_ITEM_COUNT(run->pairs, struct tmt_pair))
		return false;
	piece->pair = TMT_ITEMS(run->pairs, struct tmt_pair) + run->next_pair;
	for (int side = A; side < SIDES; side++) {
		piece->containers[side] = piece->pair->sides[side].container;
		piece->tensors[side] = piece->pair->sides[side].tensor;
	}
	piece->range.is_last = true;
	if (piece->tensors[A] && piece->tensors[B])
		prepare_pair(run, piece);
	run->next_pair += piece->range.is_last;
	return true;
}

/* The ranges whose bytes were equal have not been read as values. If others differ, those values
 * still count for the ratios. */
static int measure_equal_ranges(const struct run *run, struct piece *sum)
{
	TMT_TRY(tmt_buffer_check(&run->equal_ranges, &sum->err));
	TMT_FOR_ITEMS(struct tmt_value_range, range, &run->equal_ranges) {
		sum->range = *range;
		TMT_TRY(compare_values(run, sum, &sum->err));
	}
	return 0;
}

static void report(const struct run *run, const struct piece *sum)
{
	struct tmt_difference difference = { .pair = sum->pair, .changes = sum->changes };
	if (sum->rc < 0) {
		tmt_log(TMT_ERROR, "%s", sum->err.text);
		difference.failure = tmt_arena_printf(run->arena, "%s", sum->err.text);
		run->differences->failed |= !difference.failure;
	} else if (sum->has_values) {
		difference.has_distance = true;
		difference.distance = sum->distance;
		if (sum->distance.differing > 0)
			difference.changes |= TMT_CHANGED_VALUES;
	}
	tmt_buffer_add(run->differences, &difference, sizeof(difference));
}

static void finish(void *context, void *item)
{
	struct run *run = context;
	struct piece *piece = item, *sum = &run->sum;
	if (piece->range.first == 0 || (piece->rc < 0 && sum->rc == 0))
		*sum = *piece;
	else
		tmt_distance_add(&sum->distance, &piece->distance);
	if (piece->has_equal_bytes)
		tmt_buffer_add(&run->equal_ranges, &piece->range, sizeof(piece->range));
	if (!piece->range.is_last)
		return;
	if (sum->rc == 0 && sum->distance.squares != 0)
		sum->rc = measure_equal_ranges(run, sum);
	run->equal_ranges.len = 0;
	report(run, sum);
}

int tmt_tensors_diff(struct tmt_buffer *differences, const struct tmt_buffer *pairs,
		     double tolerance, struct tmt_progress *progress, struct tmt_arena *arena,
		     struct tmt_error *err)
{
	static const struct tmt_pipeline pipeline = { sizeof(struct piece), next_piece, work_on,
						      finish };
	struct run run = { .pairs = pairs,
			   .tolerance = tolerance,
			   .progress = progress,
			   .differences = differences,
			   .arena = arena };
	TMT_FOR_ITEMS(struct tmt_pair, pair, pairs)
		if (pair->sides[A].tensor)
			progress->total += tmt_tensor_size(pair->sides[A].tensor);
	int rc = tmt_pipeline_run(&pipeline, &run, err);
	tmt_buffer_free(&run.equal_ranges);
	return rc < 0 ? rc : tmt_buffer_check(differences, err);
}
