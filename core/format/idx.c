/* IDX, the format of MNIST: two zeros, a type, a rank, then the dimensions and the data, all
 * big-endian. */
#include "format/reader.h"
#include "model/array.h"

/* The size that the file should have, or 0 if it does not start like IDX. */
static uint64_t read_header(struct tmt_span head, struct tmt_array *array)
{
	static const char *const dtypes[256] = {
		[0x08] = "u8",	[0x09] = "i8",	[0x0b] = "i16",
		[0x0c] = "i32", [0x0d] = "f32", [0x0e] = "f64",
	};
	const uint8_t *bytes = (const uint8_t *)head.bytes;
	if (head.len < 4 || bytes[0] || bytes[1] ||
	    !(array->dtype = tmt_dtype_of(dtypes[bytes[2]])) || head.len < 4 + 4 * (size_t)bytes[3])
		return 0;
	array->rank = bytes[3];
	array->start = 4 + 4 * array->rank;
	uint64_t size = array->dtype->bits / 8;
	for (size_t i = 0; i < array->rank; i++) {
		uint32_t dimension = __builtin_bswap32(tmt_load_le32(bytes + 4 + 4 * i));
		if (i < TMT_MAX_RANK)
			array->shape[i] = dimension;
		if (__builtin_mul_overflow(size, dimension, &size))
			return 0;
	}
	return size < INT64_MAX ? array->start + size : 0;
}

static bool idx_probe(struct tmt_span head, uint64_t size)
{
	/* The magic is weak, so the size must be right too, or be that of a short download. */
	struct tmt_array array;
	uint64_t expected = read_header(head, &array);
	return (expected > 0 && expected == size) ||
	       (expected > size && array.rank > 0 && array.rank <= 4);
}

static int idx_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	struct tmt_array array = { .is_big_endian = true };
	struct tmt_span head;
	TMT_TRY(tmt_format_load(input, 0, tmt_min(input->size, TMT_PROBE_BYTES), &head, err));
	uint64_t expected = read_header(head, &array);
	if (expected != input->size)
		return tmt_format_cut_short(input->size, expected, err);
	TMT_TRY(tmt_format_check_rank(array.rank, err));
	struct tmt_part part = tmt_part_of_range(input->source, 0, input->size);
	tmt_array_pack(&array, false);
	TMT_TRY(tmt_array_to_part(input->model, &array, &part, err));
	return tmt_model_add_file(input->model, TMT_DATA, array.shape, array.rank, part, err);
}

const struct tmt_format tmt_format_idx = {
	.name = "idx",
	.file_names = { "*.idx", "*[-.]idx[0-9]-*" },
	.needs_usual_name = true,
	.probe = idx_probe,
	.read = idx_read,
};
