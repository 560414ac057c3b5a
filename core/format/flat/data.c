/* model.bin: the order and offsets of its tensors, and its bytes. */
#include "format/flat/flat.h"

#include "format/writer.h"
#include "model/block_type.h"
#include "model/index.h"

static int check_tensor(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	TMT_TRY(tmt_writer_check_readable(tensor, err));
	if (tmt_block_type_of(tensor->layout) && tmt_block_type_is_big_endian(tensor->attributes))
		return tmt_fail(err, ENOTSUP, "tensor '%s' has blocks from a big-endian file",
				TMT_SHOW(tensor->name));
	return 0;
}

int tmt_flat_lay_out(const struct tmt_model *model, struct tmt_buffer *entries, uint64_t *size,
		     struct tmt_error *err)
{
	TMT_BUFFER(sorted);
	tmt_index_sort(&sorted, model);
	TMT_TRY(tmt_buffer_check(&sorted, err));
	*size = 0;
	TMT_FOR_ITEMS(const struct tmt_tensor *, tensor, &sorted) {
		TMT_TRY(check_tensor(*tensor, err));
		TMT_FOR_PARTS(part, *tensor) {
			struct tmt_flat_entry entry = { *tensor, part, *size };
			TMT_TRY(tmt_writer_advance(size, part->size, TMT_FLAT_ALIGNMENT, err));
			tmt_buffer_add(entries, &entry, sizeof(entry));
		}
	}
	return tmt_buffer_check(entries, err);
}

static int open_part(struct tmt_runtime *runtime, const struct tmt_piece *piece,
		     struct tmt_stream **out, struct tmt_error *err)
{
	return tmt_part_open(runtime, piece->item, out, err);
}

static int open_parts(struct tmt_runtime *runtime, const struct tmt_tensor *tensor,
		      struct tmt_stream **out, struct tmt_error *err)
{
	if (tensor->part_count == 1)
		return tmt_part_open(runtime, tensor->parts, out, err);
	TMT_CONCAT(parts);
	parts.open = open_part;
	TMT_FOR_PARTS(part, tensor) {
		struct tmt_piece piece = tmt_writer_piece(part, part);
		piece.start = tmt_round_up(parts.body_size, TMT_FLAT_ALIGNMENT);
		parts.body_size = piece.start + piece.size;
		tmt_buffer_add(&parts.pieces, &piece, sizeof(piece));
	}
	return tmt_concat_open(runtime, &parts, out, err);
}

/* A piece of the file is a whole tensor, since that is the unit which is verified. */
static int open_tensor(struct tmt_runtime *runtime, const struct tmt_piece *piece,
		       struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_tensor *tensor = piece->item;
	int rc = open_parts(runtime, tensor, out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "tensor '%s'", TMT_SHOW(tensor->name)) : 0;
}

static int open_verified(struct tmt_runtime *runtime, const struct tmt_piece *piece,
			 struct tmt_stream **out, struct tmt_error *err)
{
	TMT_TRY(tmt_writer_verify_piece(runtime, piece, err));
	return open_tensor(runtime, piece, out, err);
}

int tmt_flat_open_data(struct tmt_runtime *runtime, const struct tmt_model *model, bool verify,
		       struct tmt_stream **out, struct tmt_error *err)
{
	TMT_BUFFER(entries);
	TMT_CONCAT(file);
	file.open = verify ? open_verified : open_tensor;
	TMT_TRY(tmt_flat_lay_out(model, &entries, &file.body_size, err));
	TMT_FOR_ITEMS(struct tmt_flat_entry, first, &entries) {
		const struct tmt_tensor *tensor = first->tensor;
		if (first->part != tensor->parts)
			continue;
		const struct tmt_flat_entry *last = first + tensor->part_count - 1;
		struct tmt_piece piece = tmt_writer_piece(first->part, tensor);
		piece.start = first->offset;
		piece.size = last->offset + last->part->size - first->offset;
		tmt_buffer_add(&file.pieces, &piece, sizeof(piece));
	}
	return tmt_concat_open(runtime, &file, out, err);
}
