#include "format/export.h"

#include "format/writer.h"
#include "model/transform/as_dtype.h"

static int open_as_it_is(struct tmt_runtime *runtime, const struct tmt_piece *piece,
			 struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = piece->item;
	bool is_widened = piece->size > tensor->parts->size;
	int rc = is_widened ? tmt_tensor_open_as_f32(runtime, tensor, out, err) :
			      tmt_part_open(runtime, tensor->parts, out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->name)) : 0;
}

static int open_verified(struct tmt_runtime *runtime, const struct tmt_piece *piece,
			 struct tmt_stream **out, struct tmt_error *err)
{
	TMT_TRY(tmt_writer_verify_piece(runtime, piece, err));
	return open_as_it_is(runtime, piece, out, err);
}

static int compare_names(const void *left, const void *right)
{
	return tmt_span_compare(*(const struct tmt_span *)left, *(const struct tmt_span *)right);
}

/* What every format asks: readable tensors of one part, with distinct UTF-8 names. */
static int check_tensors(const struct tmt_format *format, const struct tmt_model *model,
			 struct tmt_error *err)
{
	TMT_BUFFER(names);
	TMT_FOR_TENSORS(tensor, model) {
		TMT_TRY(tmt_writer_check_readable(tensor, err));
		if (!tmt_tensor_is_file(tensor))
			return tmt_writer_refuse_type(format->name, tensor, err);
		if (!tmt_utf8_valid(tensor->name))
			return tmt_fail(err, ENOTSUP,
					"%s cannot hold the name '%s', which is not UTF-8",
					format->name, TMT_SHOW(tensor->name));
		tmt_buffer_add(&names, &tensor->name, sizeof(tensor->name));
	}
	TMT_TRY(tmt_buffer_check(&names, err));
	tmt_buffer_sort(&names, sizeof(struct tmt_span), compare_names);
	const struct tmt_span *sorted = TMT_ITEMS(&names, struct tmt_span);
	for (size_t i = 1; i < TMT_ITEM_COUNT(&names, struct tmt_span); i++)
		if (tmt_span_equal(sorted[i - 1], sorted[i]))
			return tmt_fail(err, ENOTSUP, "%s cannot hold two tensors called '%s'",
					format->name, TMT_SHOW(sorted[i]));
	return 0;
}

int tmt_export_open(const struct tmt_format *format, struct tmt_runtime *runtime,
		    const struct tmt_model *model, bool verify, struct tmt_stream **out,
		    struct tmt_error *err)
{
	TMT_CONCAT(file);
	file.open = verify ? open_verified : open_as_it_is;
	TMT_TRY(check_tensors(format, model, err));
	TMT_TRY(format->lay_out(model, &file, err));
	return tmt_concat_open(runtime, &file, out, err);
}

int tmt_export_tensor_open(struct tmt_runtime *runtime, struct tmt_span header,
			   const struct tmt_tensor *tensor, bool verify, struct tmt_stream **out,
			   struct tmt_error *err)
{
	TMT_CONCAT(file);
	file.open = verify ? open_verified : open_as_it_is;
	tmt_buffer_add_span(&file.header, header);
	TMT_TRY(tmt_writer_add_tensor(&file, tensor, 1, err));
	return tmt_concat_open(runtime, &file, out, err);
}
