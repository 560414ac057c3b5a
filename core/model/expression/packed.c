#include "model/expression/packed.h"

/* Eight elements fill whole bytes, so reads are widened to such groups. */
enum { GROUP = 8, BATCH = 4096 };

struct packed {
	struct tmt_stream stream;
	size_t bits;
};

static int packed_read(struct tmt_stream *stream, void *out, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	struct tmt_stream *input = stream->inputs[0];
	size_t bits = ((struct packed *)stream)->bits;
	for (size_t done = 0, step; done < len; done += step) {
		uint8_t elements[BATCH * GROUP] = { 0 }, bytes[BATCH * GROUP];
		uint64_t first = (offset + done) / bits * GROUP;
		size_t skip = (offset + done) % bits;
		size_t groups = tmt_min(tmt_divide_up(skip + len - done, bits), BATCH);
		TMT_TRY(tmt_stream_read(input, elements,
					tmt_min(groups * GROUP, input->size - first), first, err));
		for (size_t group = 0; group < groups; group++) {
			uint64_t word = 0;
			for (size_t i = 0; i < GROUP; i++)
				word |= (uint64_t)(elements[group * GROUP + i] & ((1 << bits) - 1))
					<< i * bits;
			tmt_store_le64(bytes + group * bits, word);
		}
		step = tmt_min(groups * bits - skip, len - done);
		memcpy((char *)out + done, bytes + skip, step);
	}
	return 0;
}

static int open_packed(struct tmt_runtime *runtime, const struct tmt_part *part,
		       struct tmt_stream **out, struct tmt_error *err)
{
	static const struct tmt_stream_ops ops = { .read = packed_read };
	TMT_AUTOSTREAM struct tmt_stream *input = NULL;
	TMT_TRY(tmt_part_open(runtime, part->expression->inputs[0], &input, err));
	struct packed *packed = calloc(1, sizeof(*packed));
	if (!packed)
		return tmt_fail_memory(err);
	tmt_stream_init(&packed->stream, &ops, runtime, part->size);
	tmt_stream_add_input(&packed->stream, input);
	packed->bits = part->dtype->bits;
	*out = &packed->stream;
	return 0;
}

int tmt_part_pack(struct tmt_part *part, const struct tmt_dtype *dtype, struct tmt_arena *arena,
		  struct tmt_error *err)
{
	const struct tmt_part *input = tmt_arena_dup(arena, part, sizeof(*part));
	if (!input)
		return tmt_fail_memory(err);
	struct tmt_expression packed = { open_packed, .inputs = &input, .input_count = 1 };
	*part = (struct tmt_part){ .name = input->name,
				   .dtype = dtype,
				   .stored_size = input->stored_size,
				   .expression = tmt_expression_copy(arena, packed, 0) };
	tmt_dtype_size(dtype, input->size, &part->size);
	return part->expression ? 0 : tmt_fail_memory(err);
}
