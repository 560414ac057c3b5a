#include "format/numpy/header.h"

#include "format/numpy/npy.h"

enum { VERSION_AT = 6, LENGTH_AT = 8, TEXT_AT = 10, ALIGNMENT = 64, LONGEST = 64 * 1024 };

/* NumPy leaves room for the first dimension to grow to so many digits. */
enum { GROWTH_DIGITS = 21 };

void tmt_npy_add_header(struct tmt_buffer *out, const struct tmt_dtype *dtype,
			const uint64_t *shape, size_t rank)
{
	size_t start = out->len, spare = 0;
	tmt_buffer_add(out, TMT_NPY_MAGIC "\1\0\0\0", TEXT_AT);
	tmt_buffer_printf(out, "{'descr': '%s', 'fortran_order': False, 'shape': (", dtype->numpy);
	for (size_t i = 0; i < rank; i++) {
		size_t before = out->len;
		tmt_buffer_printf(out, "%s%" PRIu64, i ? ", " : "", shape[i]);
		spare = i ? spare : GROWTH_DIGITS - (out->len - before);
	}
	tmt_buffer_add_string(out, rank == 1 ? ",), }" : "), }");
	spare += ALIGNMENT - (out->len - start + spare + 1) % ALIGNMENT;
	tmt_buffer_printf(out, "%*s\n", (int)spare, "");
	if (!out->failed)
		memcpy(out->bytes + start + LENGTH_AT,
		       &(uint16_t){ htole16((uint16_t)(out->len - start - TEXT_AT)) }, 2);
}

int tmt_npy_header_length(struct tmt_span start, size_t *out, struct tmt_error *err)
{
	*out = LENGTH_AT + 4;
	if (start.len < *out)
		return 0;
	uint32_t length = tmt_load_le32(start.bytes + LENGTH_AT);
	*out = start.bytes[VERSION_AT] == 1 ? TEXT_AT + (length & 0xffff) : *out + length;
	if (!tmt_span_starts(start, TMT_NPY_MAGIC) || *out > LONGEST || *out <= LENGTH_AT + 4)
		return tmt_fail(err, EINVAL, "what was written is not a .npy file");
	return 0;
}

struct header_source {
	struct tmt_source source;
	size_t len;
	char bytes[];
};

static int header_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	const struct header_source *header = (struct header_source *)source;
	memset(out, 0, len);
	if (offset < header->len)
		memcpy(out, header->bytes + offset, tmt_min(len, header->len - offset));
	return 0;
}

int tmt_npy_header_read(struct tmt_runtime *runtime, struct tmt_span header, struct tmt_model **out,
			struct tmt_error *err)
{
	static const struct tmt_source_ops ops = { .read = header_read };
	struct header_source *made = malloc(sizeof(*made) + header.len);
	if (!made)
		return tmt_fail_memory(err);
	TMT_AUTOSOURCE struct tmt_source *source = &made->source;
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	tmt_source_init(source, &ops, "the header", INT64_MAX / 4);
	made->len = header.len;
	memcpy(made->bytes, header.bytes, header.len);
	int rc = tmt_format_read(&tmt_format_npy, runtime, source, source->size, &model, err);
	if (rc < 0)
		return rc == -ENOMEM ? rc : -EINVAL;
	if (tmt_model_count(model) == 0)
		return tmt_fail(err, EINVAL, "%s",
				TMT_ITEMS(&model->skipped, struct tmt_skipped)->why);
	*out = TMT_TAKE(model);
	return 0;
}
