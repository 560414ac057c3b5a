#include "stream/layout/scatter.h"

#include "base/disk.h"

#include <sys/mman.h>

/* Each read looks at all entries of the rows that it touches, so those must not be too long. */
enum { LONGEST_DIRECT_ROW = 256 * 1024 };
#define MAX_IN_MEMORY (256 * TMT_KIB)

/* A double holds every value exactly, except for 64-bit integers. */
union value {
	double real;
	uint64_t integer;
};

struct element {
	uint64_t position;
	union value value;
};

struct scatter {
	struct tmt_values values;
	struct tmt_sparse sparse;
	struct element *sorted; /* NULL if the rows are read where they lie */
	size_t sorted_count;
};

/* A pass over the entries. It lists all in `list`, or adds those of one range up in `dense`. */
struct walk {
	const struct tmt_sparse *sparse;
	bool in_integers;
	struct tmt_numbers halves; /* the values, if they are 64-bit integers, as pairs of u32 */
	struct tmt_number_window values, indices, starts;
	union value *dense;
	uint64_t first, count;
	struct element *list;
};

static bool has_long_integers(const struct tmt_sparse *sparse)
{
	return sparse->values.type->bits == 64 && !tmt_number_is_plain_float(sparse->values.type);
}

static void add_value(union value *sum, union value value, bool in_integers)
{
	if (in_integers)
		sum->integer += value.integer;
	else
		sum->real += value.real;
}

static void start_walk(struct walk *walk, const struct tmt_sparse *sparse)
{
	walk->sparse = sparse;
	walk->in_integers = has_long_integers(sparse);
	walk->halves = (struct tmt_numbers){ .stream = sparse->values.stream,
					     .type = tmt_number_type_named("u32") };
	tmt_number_window_init(&walk->values, walk->in_integers ? &walk->halves : &sparse->values);
	tmt_number_window_init(&walk->indices, &sparse->indices);
	tmt_number_window_init(&walk->starts, &sparse->starts);
}

static int read_index(struct tmt_number_window *window, uint64_t at, uint64_t limit, uint64_t *out,
		      struct tmt_error *err)
{
	double index;
	TMT_TRY(tmt_number_at(window, at, &index, err));
	if (!(index >= 0 && index < (double)limit))
		return tmt_malformed(err, "its index %.0f is out of range", index);
	*out = (uint64_t)index;
	return 0;
}

static int read_value(struct walk *walk, uint64_t at, union value *out, struct tmt_error *err)
{
	double low, high;
	if (!walk->in_integers)
		return tmt_number_at(&walk->values, at, &out->real, err);
	TMT_TRY(tmt_number_at(&walk->values, 2 * at, &low, err));
	TMT_TRY(tmt_number_at(&walk->values, 2 * at + 1, &high, err));
	out->integer = (uint64_t)high << 32 | (uint64_t)low;
	return 0;
}

/* Takes `len` values from number `at` on, which belong at `position` and after. */
static int add_values(struct walk *walk, uint64_t at, uint64_t position, uint64_t len,
		      struct tmt_error *err)
{
	for (uint64_t end = at + len; at < end; at++, position++) {
		union value value;
		if (!walk->list && position - walk->first >= walk->count)
			continue;
		TMT_TRY(read_value(walk, at, &value, err));
		if (walk->list)
			walk->list[at] = (struct element){ position, value };
		else
			add_value(&walk->dense[position - walk->first], value, walk->in_integers);
	}
	return 0;
}

/* A line is a row of blocks, or a column of them. */
static int walk_line(struct walk *walk, uint64_t matrix, uint64_t line, struct tmt_error *err)
{
	const struct tmt_sparse *sparse = walk->sparse;
	uint64_t lines = sparse->shape[sparse->by_columns], at = matrix * (lines + 1) + line, begin,
		 end;
	TMT_TRY(read_index(&walk->starts, at, sparse->entries + 1, &begin, err));
	TMT_TRY(read_index(&walk->starts, at + 1, sparse->entries + 1, &end, err));
	if (end < begin || (line == 0 && begin > 0) || (line == lines - 1 && end < sparse->entries))
		return tmt_malformed(err, "'indptr' does not rise from 0 to %" PRIu64,
				     sparse->entries);

	uint64_t height = sparse->block[0], width = sparse->block[1] * sparse->cell;
	for (uint64_t entry = matrix * sparse->entries + begin; begin < end; begin++, entry++) {
		uint64_t across;
		TMT_TRY(read_index(&walk->indices, entry, sparse->shape[!sparse->by_columns],
				   &across, err));
		uint64_t top =
			(matrix * sparse->shape[0] + (sparse->by_columns ? across : line)) * height;
		uint64_t column = sparse->by_columns ? line : across;
		for (uint64_t row = 0; row < height; row++)
			TMT_TRY(add_values(walk, (entry * height + row) * width,
					   ((top + row) * sparse->shape[1] + column) * width, width,
					   err));
	}
	return 0;
}

/* A dimension at a time, so that the indices are read from front to back. */
static int walk_coordinates(struct walk *walk, struct tmt_error *err)
{
	const struct tmt_sparse *sparse = walk->sparse;
	for (size_t axis = 0; axis < sparse->rank; axis++)
		for (uint64_t entry = 0, index; entry < sparse->entries; entry++) {
			uint64_t *position = &walk->list[entry * sparse->cell].position;
			TMT_TRY(read_index(&walk->indices, axis * sparse->entries + entry,
					   sparse->shape[axis], &index, err));
			*position = *position * sparse->shape[axis] + index;
		}
	for (uint64_t entry = 0; entry < sparse->entries; entry++) {
		uint64_t at = entry * sparse->cell;
		TMT_TRY(add_values(walk, at, walk->list[at].position * sparse->cell, sparse->cell,
				   err));
	}
	return 0;
}

static void sift_down(struct element *heap, size_t at, size_t count)
{
	struct element moving = heap[at];
	for (size_t child; (child = 2 * at + 1) < count; at = child) {
		child += child + 1 < count && heap[child + 1].position > heap[child].position;
		if (heap[child].position <= moving.position)
			break;
		heap[at] = heap[child];
	}
	heap[at] = moving;
}

/* A heap sort, since qsort() would allocate as much again. */
static void sort_elements(struct element *all, size_t count)
{
	size_t in_order = 1;
	while (in_order < count && all[in_order - 1].position <= all[in_order].position)
		in_order++;
	if (in_order >= count)
		return;
	for (size_t i = count / 2; i-- > 0;)
		sift_down(all, i, count);
	while (--count > 0) {
		TMT_SWAP(all[0], all[count]);
		sift_down(all, 0, count);
	}
}

static size_t mapped_size(const struct scatter *scatter)
{
	return (scatter->sorted_count + 1) * sizeof(struct element);
}

static int map_list(struct scatter *scatter, struct tmt_error *err)
{
	size_t size = mapped_size(scatter);
	TMT_AUTOCLOSE int fd = -1;
	if (size > MAX_IN_MEMORY) {
		TMT_TRY(fd = tmt_disk_open_temporary(err));
		TMT_TRY(tmt_disk_allocate(fd, 0, size, err));
		TMT_TRY(tmt_disk_truncate(fd, size, err));
	}
	void *room = mmap(NULL, size, PROT_READ | PROT_WRITE,
			  fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);
	if (room == MAP_FAILED)
		return tmt_fail_errno(err, "cannot sort its entries");
	scatter->sorted = room;
	return 0;
}

static int list_elements(struct scatter *scatter, struct tmt_error *err)
{
	const struct tmt_sparse *sparse = &scatter->sparse;
	scatter->sorted_count = sparse->batch * sparse->entries * sparse->block[0] *
				sparse->block[1] * sparse->cell;
	TMT_TRY(map_list(scatter, err));
	if (scatter->sorted_count == 0)
		return 0;
	struct walk walk = { .list = scatter->sorted };
	start_walk(&walk, sparse);
	if (!sparse->starts.stream)
		TMT_TRY(walk_coordinates(&walk, err));
	for (uint64_t matrix = 0; sparse->starts.stream && matrix < sparse->batch; matrix++)
		for (uint64_t line = 0; line < sparse->shape[sparse->by_columns]; line++)
			TMT_TRY(walk_line(&walk, matrix, line, err));
	sort_elements(scatter->sorted, scatter->sorted_count);
	return 0;
}

static void add_sorted(const struct scatter *scatter, uint64_t first, size_t count,
		       union value *out)
{
	bool in_integers = has_long_integers(&scatter->sparse);
	size_t low = 0, high = scatter->sorted_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (scatter->sorted[middle].position < first)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low < scatter->sorted_count && scatter->sorted[low].position - first < count; low++)
		add_value(&out[scatter->sorted[low].position - first], scatter->sorted[low].value,
			  in_integers);
}

static uint64_t line_size(const struct tmt_sparse *sparse)
{
	return sparse->block[0] * sparse->shape[1] * sparse->block[1] * sparse->cell;
}

static int add_rows(const struct tmt_sparse *sparse, uint64_t first, size_t count, union value *out,
		    struct tmt_error *err)
{
	struct walk walk = { .dense = out, .first = first, .count = count };
	start_walk(&walk, sparse);
	uint64_t size = line_size(sparse);
	for (uint64_t line = first / size; line * size < first + count; line++)
		TMT_TRY(walk_line(&walk, line / sparse->shape[0], line % sparse->shape[0], err));
	return 0;
}

/* With `will_narrow`, bits that a double lacks are merged into the last one that it keeps, so that
 * rounding to a narrower float gives what the integer itself would. */
static double real_of_integer(uint64_t integer, bool is_signed, bool will_narrow)
{
	const uint64_t lost = (1U << 11) - 1;
	bool is_negative = is_signed && integer >> 63;
	uint64_t size = is_negative ? -integer : integer;
	if (will_narrow && size >> 53 && size & lost)
		size = (size & ~lost) | (lost + 1);
	return is_negative ? -(double)size : (double)size;
}

static int scatter_compute(struct tmt_values *values, uint64_t first, size_t count, void *out,
			   struct tmt_error *err)
{
	const struct scatter *scatter = (struct scatter *)values;
	const struct tmt_number_type *stored = scatter->sparse.values.type, *served = values->type;
	union value *sums = memset(out, 0, count * sizeof(*sums));
	if (scatter->sorted)
		add_sorted(scatter, first, count, sums);
	else
		TMT_TRY(add_rows(&scatter->sparse, first, count, sums, err));
	if (!has_long_integers(&scatter->sparse) || served == stored)
		return 0;
	bool is_signed = stored == tmt_number_type_named("i64");
	for (size_t i = 0; i < count; i++)
		sums[i].real = real_of_integer(sums[i].integer, is_signed, served->bits < 64);
	return 0;
}

static void scatter_release(struct tmt_values *values)
{
	const struct scatter *scatter = (struct scatter *)values;
	if (scatter->sorted)
		munmap(scatter->sorted, mapped_size(scatter));
}

int tmt_scatter_open(const struct tmt_sparse *sparse, struct tmt_values_spec spec,
		     struct tmt_stream **out, struct tmt_error *err)
{
	struct scatter *scatter = tmt_values_new(sizeof(*scatter), scatter_compute,
						 sparse->values.stream, spec, true);
	if (!scatter)
		return tmt_fail_memory(err);
	scatter->values.release = scatter_release;
	scatter->sparse = *sparse;
	TMT_AUTOSTREAM struct tmt_stream *stream = &scatter->values.stream;
	tmt_stream_add_input(stream, sparse->indices.stream);
	tmt_stream_add_input(stream, sparse->starts.stream);
	bool is_direct = sparse->starts.stream && !sparse->by_columns &&
			 line_size(sparse) <= LONGEST_DIRECT_ROW;
	if (!is_direct && spec.count > 0)
		TMT_TRY(list_elements(scatter, err));
	*out = TMT_TAKE(stream);
	return 0;
}
