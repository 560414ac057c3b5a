#include "format/writer.h"

#include "model/dense.h"
#include "model/expression/chunked.h"
#include "model/layout.h"
#include "model/verify.h"

int tmt_writer_check_readable(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	struct tmt_span fault = tmt_tensor_fault(tensor);
	if (fault.bytes)
		return tmt_fail(err, ENOTSUP, "tensor '%s' cannot be read: %.*s",
				TMT_SHOW(tensor->name), (int)fault.len, fault.bytes);
	if (tmt_layout_check(tensor, err) < 0)
		return tmt_fail_in(err, -ENOTSUP, "tensor '%s'", TMT_SHOW(tensor->name));
	return 0;
}

int tmt_writer_verify_piece(struct tmt_runtime *runtime, const struct tmt_piece *piece,
			    struct tmt_error *err)
{
	const struct tmt_tensor *tensor = piece->item;
	int rc = piece->was_opened ? 0 : tmt_verify_tensor(runtime, tensor, err);
	return rc < 0 ? tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->name)) : 0;
}

struct tmt_piece tmt_writer_piece(const struct tmt_part *part, const void *item)
{
	bool lends = !part->expression || tmt_part_chunks(part);
	return (struct tmt_piece){ .size = part->size,
				   .item = item,
				   .lends = lends,
				   .is_computed = !lends && tmt_part_is_computed(part) };
}

int tmt_writer_advance(uint64_t *end, uint64_t size, uint64_t alignment, struct tmt_error *err)
{
	if (!tmt_within(*end, size, INT64_MAX / 2))
		return tmt_fail(err, ENOTSUP, "it would be larger than any file can be");
	*end = tmt_round_up(*end + size, alignment);
	return 0;
}

static int add_piece(struct tmt_concat *file, struct tmt_piece piece, uint64_t alignment,
		     struct tmt_error *err)
{
	piece.start = file->body_size;
	TMT_TRY(tmt_writer_advance(&file->body_size, piece.size, alignment, err));
	tmt_buffer_add(&file->pieces, &piece, sizeof(piece));
	return 0;
}

int tmt_writer_add_tensor(struct tmt_concat *file, const struct tmt_tensor *tensor,
			  uint64_t alignment, struct tmt_error *err)
{
	return add_piece(file, tmt_writer_piece(tensor->parts, tensor), alignment, err);
}

int tmt_writer_add_widened(struct tmt_concat *file, const struct tmt_tensor *tensor,
			   uint64_t alignment, struct tmt_error *err)
{
	assert(tensor->follows_dtype && tensor->parts->dtype->bits == 16);
	struct tmt_piece piece = { .size = 2 * tensor->parts->size,
				   .item = tensor,
				   .is_computed = true };
	return add_piece(file, piece, alignment, err);
}

int tmt_writer_refuse_type(const char *format, const struct tmt_tensor *tensor,
			   struct tmt_error *err)
{
	bool is_dense = tmt_span_equal(tensor->layout, TMT_DENSE);
	bool dtype_helps = (!is_dense || tensor->parts->dtype->name[0] == 'f') && !tensor->scheme &&
			   tmt_dense_check(tensor, err) == 0;
	return tmt_fail(err, ENOTSUP, "%s cannot hold tensor '%s', whose %s is %s%s", format,
			TMT_SHOW(tensor->name), is_dense ? "type" : "layout",
			TMT_SHOW(is_dense ? tmt_part_type_name(tensor->parts) : tensor->layout),
			dtype_helps ? "; -o dtype=f32 makes it plain floats" : "");
}
