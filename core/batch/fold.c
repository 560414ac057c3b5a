#include "batch/fold.h"

#include "model/index.h"

/* Only so many of a path's numbers are folded, since each costs a sort. */
enum { MAX_NUMBERS = 8 };
/* So that the numbers and their steps cannot overflow. */
enum { MAX_DIGITS = 18 };

/* A row, with its path cut around the number that is being folded. */
struct candidate {
	struct tmt_folded *row;
	struct tmt_span before, digits, after;
	uint64_t number;
};

static bool is_digit(struct tmt_span text, size_t at)
{
	return at < text.len && text.bytes[at] >= '0' && text.bytes[at] <= '9';
}

/* Finds run of digits number `index`. Only later ones have been folded yet. */
static bool find_number(struct tmt_folded *row, size_t index, struct candidate *out)
{
	struct tmt_span path = row->path;
	size_t start = 0, end = 0;
	for (size_t i = 0; i <= index; i++) {
		for (start = end; start < path.len && !is_digit(path, start);)
			start++;
		for (end = start; is_digit(path, end);)
			end++;
	}
	*out = (struct candidate){ row,
				   { path.bytes, start },
				   { path.bytes + start, end - start },
				   .after = tmt_span_after(path, end) };
	return end > start && end - start <= MAX_DIGITS &&
	       tmt_span_to_u64(out->digits, &out->number);
}

/* Equal for the same tensor of different layers, which a quantizer may have given different types.
 */
static int compare_roles(const struct candidate *left, const struct candidate *right)
{
	const struct tmt_tensor *a = left->row->first, *b = right->row->first;
	int order = tmt_span_compare(left->before, right->before);
	order = order ?: tmt_span_compare(left->after, right->after);
	order = order ?: tmt_order(a->rank, b->rank);
	for (size_t i = 0; order == 0 && i < a->rank; i++)
		order = tmt_order(a->shape[i], b->shape[i]);
	return order;
}

static int compare_groups(const struct candidate *left, const struct candidate *right)
{
	const struct tmt_tensor *a = left->row->first, *b = right->row->first;
	int order = compare_roles(left, right) ?: tmt_span_compare(a->layout, b->layout);
	order = order ?: tmt_span_compare(tmt_index_type_of(a), tmt_index_type_of(b));
	order = order ?: tmt_span_compare(tmt_index_encoding_of(a), tmt_index_encoding_of(b));
	return order ?: tmt_order(!tmt_tensor_fault(a).bytes, !tmt_tensor_fault(b).bytes);
}

static int compare_candidates(const void *left, const void *right)
{
	const struct candidate *a = left, *b = right;
	return compare_groups(a, b)		       ?:
		       tmt_order(a->number, b->number) ?:
							 tmt_order(a->digits.len, b->digits.len);
}

/* How many of them count up from the first by `step`, padded with zeros as that is. */
static size_t run_length(const struct candidate *first, size_t count, uint64_t step)
{
	size_t len = 1;
	for (; len < count && first[len].number == first[len - 1].number + step; len++) {
		char plain[TMT_U64_DIGITS];
		size_t width = tmt_max(tmt_write_u64(plain, first[len].number), first->digits.len);
		if (first[len].digits.len != width)
			break;
	}
	return len;
}

static void add_numbers(struct tmt_buffer *out, const struct candidate *group, size_t count)
{
	uint64_t step = group[1].number - group[0].number;
	if (count < 4 || step == 0 || run_length(group, count, step) < count)
		step = 1;
	for (size_t i = 0, len; i < count; i += len) {
		len = run_length(group + i, count - i, step);
		len = len > 2 ? len : 1;
		tmt_buffer_add_byte(out, i ? ',' : '{');
		tmt_buffer_add_span(out, group[i].digits);
		if (len > 1) {
			tmt_buffer_add_string(out, "..");
			tmt_buffer_add_span(out, group[i + len - 1].digits);
		}
	}
	if (step > 1)
		tmt_buffer_printf(out, "..%" PRIu64, step);
	tmt_buffer_add_byte(out, '}');
}

/* The earliest row takes the place of all. The others lose their paths. */
static int merge(const struct candidate *group, size_t count, struct tmt_arena *arena,
		 struct tmt_error *err)
{
	TMT_BUFFER(path);
	tmt_buffer_add_span(&path, group->before);
	add_numbers(&path, group, count);
	tmt_buffer_add_span(&path, group->after);
	struct tmt_folded *kept = group->row;
	uint64_t size = 0;
	TMT_FOR_EACH(member, group, count) {
		kept = member->row->position < kept->position ? member->row : kept;
		size += member->row->size;
		member->row->path = TMT_NO_SPAN;
	}
	kept->size = size;
	kept->path = tmt_arena_copy(arena, tmt_buffer_span(&path));
	return kept->path.bytes ? tmt_buffer_check(&path, err) : tmt_fail_memory(err);
}

static void share_anchors(const struct candidate *sorted, size_t count)
{
	for (size_t start = 0, end = 1; start < count; start = end++) {
		size_t anchor = sorted[start].row->anchor;
		for (; end < count && compare_roles(sorted + start, sorted + end) == 0; end++)
			anchor = tmt_min(anchor, sorted[end].row->anchor);
		TMT_FOR_EACH(member, sorted + start, end - start)
			member->row->anchor = anchor;
	}
}

static int compare_rows(const void *left, const void *right)
{
	const struct tmt_folded *a = left, *b = right;
	return tmt_order(a->anchor, b->anchor) ?: tmt_order(a->position, b->position);
}

static int fold_number(struct tmt_buffer *rows, size_t index, struct tmt_arena *arena,
		       struct tmt_error *err)
{
	TMT_BUFFER(candidates);
	struct candidate found;
	TMT_FOR_ITEMS(struct tmt_folded, row, rows)
		if (row->path.bytes && find_number(row, index, &found))
			tmt_buffer_add(&candidates, &found, sizeof(found));
	TMT_TRY(tmt_buffer_check(&candidates, err));
	tmt_buffer_sort(&candidates, sizeof(found), compare_candidates);
	const struct candidate *all = TMT_ITEMS(&candidates, struct candidate);
	size_t count = TMT_ITEM_COUNT(&candidates, struct candidate);
	share_anchors(all, count);
	for (size_t start = 0, end = 1; start < count; start = end++) {
		while (end < count && compare_groups(all + start, all + end) == 0)
			end++;
		if (end - start > 1)
			TMT_TRY(merge(all + start, end - start, arena, err));
	}
	return 0;
}

int tmt_fold(const struct tmt_buffer *tensors, struct tmt_buffer *out, struct tmt_arena *arena,
	     struct tmt_error *err)
{
	TMT_BUFFER(rows);
	size_t position = 0;
	TMT_FOR_ITEMS(const struct tmt_tensor *, tensor, tensors) {
		struct tmt_folded row = { (*tensor)->path, *tensor, tmt_tensor_size(*tensor),
					  position, position };
		position++;
		tmt_buffer_add(&rows, &row, sizeof(row));
	}
	TMT_TRY(tmt_buffer_check(&rows, err));
	for (size_t index = MAX_NUMBERS; index-- > 0;)
		TMT_TRY(fold_number(&rows, index, arena, err));
	TMT_FOR_ITEMS(struct tmt_folded, row, &rows)
		if (row->path.bytes)
			tmt_buffer_add(out, row, sizeof(*row));
	tmt_buffer_sort(out, sizeof(struct tmt_folded), compare_rows);
	return tmt_buffer_check(out, err);
}
