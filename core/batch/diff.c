#include "batch/diff.h"

#include "batch/f64_reader.h"
#include "batch/limits.h"
#include "batch/pipeline.h"
#include "model/block_type.h"
#include "model/canonical.h"
#include "model/dense.h"
#include "model/layout.h"
#include "model/side_file.h"
#include "model/verify.h"

#include <math.h>

#define BYTES_STEP (128 * TMT_KIB)

enum { A, B, SIDES };

struct piece {
	const struct tmt_container *containers[SIDES];
	const struct tmt_tensor *tensors[SIDES];
	unsigned changes;
	bool has_values; /* both tensors can be read as numbers, and have equally many */
	bool is_split;
	bool is_past_limit; /* `err` says so, and only bytes that are stored may be read */
	struct tmt_value_range range;
	struct tmt_distance distance;
	int rc;
	struct tmt_error err;
};

struct side {
	struct tmt_buffer sorted; /* struct tmt_tensor * */
	size_t next;
	uint64_t allowance_used;
};

struct run {
	const struct tmt_comparison *comparison;
	struct side sides[SIDES];
	uint64_t next_value;
	struct piece sum; /* of the current pair's pieces so far */
	struct tmt_attribute_comparison attributes;
	bool ran_out_of_memory;
};

double tmt_distance_rms(const struct tmt_distance *distance)
{
	return sqrt(distance->squares / (double)tmt_max(distance->count - distance->nonfinite, 1));
}

static bool is_dense(const struct tmt_tensor *tensor)
{
	return tmt_span_equal(tensor->layout, TMT_DENSE);
}

static const struct tmt_part *counterpart(const struct tmt_tensor *other,
					  const struct tmt_tensor *tensor, size_t index)
{
	for (size_t i = 0; i < other->part_count; i++) {
		const struct tmt_part *part = &other->parts[(index + i) % other->part_count];
		if (tmt_span_equal(part->name, tensor->parts[index].name))
			return part;
	}
	return NULL;
}

/* Adds the attributes that are not parameters of the layout. Of a layout that we do not know, any
 * may be one. */
static void add_own_attributes(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	struct tmt_error ignored;
	if (is_dense(tensor))
		tmt_buffer_add_span(out, tensor->attributes);
	else if (tmt_block_type_of(tensor->layout) || tmt_dense_check(tensor, &ignored) == 0)
		tmt_layout_add_other_attributes(out, tensor);
}

static struct tmt_span item_in(const struct tmt_buffer *buffer)
{
	return buffer->len > 0 && !buffer->failed ? tmt_buffer_span(buffer) : TMT_NO_SPAN;
}

static void add_parameters(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	TMT_BUFFER(own);
	TMT_BUFFER(parameters);
	add_own_attributes(&own, tensor);
	tmt_attributes_patch(&parameters, tensor->attributes, TMT_NO_SPAN, item_in(&own));
	tmt_canonical_add(out, item_in(&parameters));
	out->failed |= own.failed || parameters.failed;
}

static bool have_same_parameters(const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	add_parameters(&first, a);
	add_parameters(&second, b);
	return !first.failed && !second.failed &&
	       tmt_span_equal(tmt_buffer_span(&first), tmt_buffer_span(&second));
}

static unsigned compare_types(const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	unsigned changes = 0;
	if (a->rank != b->rank ||
	    (a->rank > 0 && memcmp(a->shape, b->shape, a->rank * sizeof(*a->shape)) != 0))
		changes |= TMT_CHANGED_SHAPE;
	if (!tmt_span_equal(a->layout, b->layout) || a->part_count != b->part_count)
		return changes | TMT_CHANGED_LAYOUT;
	if (!is_dense(a) && !have_same_parameters(a, b))
		changes |= TMT_CHANGED_LAYOUT;
	for (size_t i = 0; i < a->part_count; i++) {
		const struct tmt_part *other = counterpart(b, a, i);
		/* With a name that is repeated, a part of B could otherwise go unread. */
		if (!other || counterpart(a, b, (size_t)(other - b->parts)) != &a->parts[i])
			changes |= TMT_CHANGED_LAYOUT;
		else if (a->parts[i].dtype != other->dtype ||
			 !tmt_span_equal(tmt_part_type_name(&a->parts[i]),
					 tmt_part_type_name(other)))
			changes |= TMT_CHANGED_DTYPE;
	}
	return changes;
}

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
	const struct tmt_part *b = counterpart(piece->tensors[B], piece->tensors[A], index);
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

static void compare_block(const struct tmt_f64_reader *a, const struct tmt_f64_reader *b,
			  size_t count, double tolerance, struct tmt_distance *distance)
{
	struct tmt_distance sum = *distance;
	for (size_t i = 0; i < count; i++) {
		double x = a->block[i], y = b->block[i];
		double gap = fabs((x - y) + ((a->remainders ? a->remainders[i] : 0) -
					     (b->remainders ? b->remainders[i] : 0)));
		if (isfinite(x) && isfinite(y)) {
			sum.differing += gap > tolerance;
			sum.largest = sum.largest > gap ? sum.largest : gap;
			sum.squares += gap * gap;
		} else if (x != y && !(isnan(x) && isnan(y))) {
			sum.differing++;
			sum.nonfinite++;
		}
	}
	*distance = sum;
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
		compare_block(&a, &b, count, run->comparison->tolerance, &piece->distance);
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
		run->comparison->progress->done += end - start;
	}
}

static int compare_names(const struct tmt_tensor *a, const struct tmt_tensor *b)
{
	return tmt_span_compare_natural(a->name, b->name) ?: tmt_span_compare(a->name, b->name);
}

static const struct tmt_tensor *peek(const struct side *side)
{
	return side->next < TMT_ITEM_COUNT(&side->sorted, struct tmt_tensor *) ?
		       TMT_ITEMS(&side->sorted, struct tmt_tensor *)[side->next] :
		       NULL;
}

static void prepare_pair(struct run *run, struct piece *piece)
{
	const struct tmt_tensor *a = piece->tensors[A], *b = piece->tensors[B];
	uint64_t count = 0, other_count = 0;
	piece->changes = compare_types(a, b);
	piece->has_values = !(piece->changes & TMT_CHANGED_SHAPE) &&
			    count_exact_values(a, &count) && count_exact_values(b, &other_count) &&
			    count == other_count;
	bool is_read = piece->has_values || piece->changes == 0;
	for (int side = A; side < SIDES && is_read && run->next_value == 0; side++) {
		int rc = tmt_allowance_charge(&run->sides[side].allowance_used,
					      piece->tensors[side], &piece->err);
		if (blame(piece, side, rc) < 0)
			piece->is_past_limit = true;
	}
	piece->is_split = piece->has_values && !piece->is_past_limit && is_dense(a) &&
			  tmt_f64_reader_can_split(a) && tmt_f64_reader_can_split(b);
	piece->range = tmt_value_range_take(&run->next_value, count, piece->is_split);
	piece->distance.count = piece->range.count;
}

static bool next_piece(void *context, void *out)
{
	struct run *run = context;
	struct piece *piece = out;
	const struct tmt_tensor *a = peek(&run->sides[A]), *b = peek(&run->sides[B]);
	if (!a && !b)
		return false;
	int order = !a ? 1 : !b ? -1 : compare_names(a, b);
	piece->containers[A] = run->comparison->a;
	piece->containers[B] = run->comparison->b;
	piece->tensors[A] = order <= 0 ? a : NULL;
	piece->tensors[B] = order >= 0 ? b : NULL;
	piece->range.is_last = true;
	if (order == 0)
		prepare_pair(run, piece);
	for (int side = A; side < SIDES; side++)
		run->sides[side].next += piece->range.is_last && piece->tensors[side];
	return true;
}

static void report(const struct tmt_comparison *comparison, const struct piece *sum)
{
	struct tmt_difference difference = { sum->tensors[A], sum->tensors[B], sum->changes, NULL,
					     sum->rc < 0 ? sum->err.text : NULL };
	if (sum->rc == 0 && sum->has_values) {
		difference.distance = &sum->distance;
		if (sum->distance.differing > 0)
			difference.changes |= TMT_CHANGED_VALUES;
		else if (comparison->has_tolerance)
			difference.changes = 0;
	}
	comparison->visit(comparison->context, &difference);
}

static int compare_attributes(const struct run *run, const struct piece *piece)
{
	const struct tmt_tensor *a = piece->tensors[A], *b = piece->tensors[B];
	if (!run->attributes.visit || !a || !b)
		return 0;
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	struct tmt_error ignored;
	add_own_attributes(&first, a);
	add_own_attributes(&second, b);
	if (first.failed || second.failed)
		return -ENOMEM;
	return tmt_attributes_diff(&run->attributes, a, item_in(&first), item_in(&second),
				   &ignored);
}

static void finish(void *context, void *item)
{
	struct run *run = context;
	struct piece *piece = item, *sum = &run->sum;
	if (piece->range.first == 0 || (piece->rc < 0 && sum->rc == 0)) {
		*sum = *piece;
	} else {
		sum->distance.count += piece->distance.count;
		sum->distance.differing += piece->distance.differing;
		sum->distance.nonfinite += piece->distance.nonfinite;
		sum->distance.largest = fmax(sum->distance.largest, piece->distance.largest);
		sum->distance.squares += piece->distance.squares;
	}
	if (!piece->range.is_last)
		return;
	report(run->comparison, sum);
	run->ran_out_of_memory |= compare_attributes(run, piece) < 0;
}

/* Tensors of one name stay in their order, and so pair up first with first. */
static int compare_tensors(const void *left, const void *right)
{
	const struct tmt_tensor *a = *(struct tmt_tensor *const *)left;
	const struct tmt_tensor *b = *(struct tmt_tensor *const *)right;
	return compare_names(a, b) ?: tmt_order((uintptr_t)a, (uintptr_t)b);
}

static int sort_side(struct side *side, const struct tmt_model *model, struct tmt_error *err)
{
	TMT_FOR_TENSORS(tensor, model)
		tmt_buffer_add(&side->sorted, &tensor, sizeof(struct tmt_tensor *));
	tmt_buffer_sort(&side->sorted, sizeof(struct tmt_tensor *), compare_tensors);
	return tmt_buffer_check(&side->sorted, err);
}

static void run_free(struct run *run)
{
	for (int side = A; side < SIDES; side++)
		tmt_buffer_free(&run->sides[side].sorted);
}

static bool is_gguf(const struct tmt_model *model)
{
	return strcmp(model->format, tmt_format_gguf.name) == 0;
}

static int compare_side_files(const struct tmt_comparison *comparison, struct tmt_error *err)
{
	const struct tmt_container *a = comparison->a, *b = comparison->b;
	if (!comparison->visit_file || !tmt_container_holds_side_files(a) ||
	    !tmt_container_holds_side_files(b))
		return 0;
	TMT_FOR_SIDE_FILES(file, a->model)
	{
		const struct tmt_tensor *other = tmt_side_file_find(b->model, file->name);
		bool are_equal = false;
		int rc = other ? tmt_side_files_compare(a->runtime, file, b->runtime, other,
							&are_equal, err) :
				 0;
		if (rc < 0)
			return tmt_fail_in(err, rc, "side file '%s'", TMT_SHOW(file->name));
		if (!are_equal)
			comparison->visit_file(comparison->context, file, other);
	}
	TMT_FOR_SIDE_FILES(file, b->model)
	if (!tmt_side_file_find(a->model, file->name))
		comparison->visit_file(comparison->context, NULL, file);
	return 0;
}

int tmt_diff_run(const struct tmt_comparison *comparison, struct tmt_error *err)
{
	static const struct tmt_pipeline pipeline = { sizeof(struct piece), next_piece, work_on,
						      finish };
	TMT_CLEANUP(run_free) struct run run = { .comparison = comparison };
	const struct tmt_model *a = comparison->a->model, *b = comparison->b->model;
	TMT_TRY(sort_side(&run.sides[A], a, err));
	TMT_TRY(sort_side(&run.sides[B], b, err));
	TMT_FOR_TENSORS(tensor, a)
		comparison->progress->total += tmt_tensor_size(tensor);

	run.attributes = (struct tmt_attribute_comparison){ is_gguf(a) || is_gguf(b),
							    comparison->visit_attribute,
							    comparison->context };
	if (comparison->visit_attribute)
		TMT_TRY(tmt_attributes_diff(&run.attributes, NULL, a->attributes, b->attributes,
					    err));
	TMT_TRY(compare_side_files(comparison, err));
	TMT_TRY(tmt_pipeline_run(&pipeline, &run, err));
	return run.ran_out_of_memory ? tmt_fail_memory(err) : 0;
}
