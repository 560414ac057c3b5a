/* Lays out a model as one little-endian GGUF file of version 3. */
#include "format/format_hint.h"
#include "format/gguf/limits.h"
#include "format/gguf/types.h"
#include "format/metadata.h"
#include "format/writer.h"
#include "model/attributes.h"
#include "model/block_type.h"

enum { VERSION = 3, DEFAULT_ALIGNMENT = 32, MOST_ALIGNMENT = 1 << 24 };

static bool ggml_reads(struct tmt_span value)
{
	return !tmt_gguf_is_nested(value) && tmt_gguf_holds(value);
}

static int add_metadata(const struct tmt_model *model, struct tmt_buffer *out,
			struct tmt_error *err)
{
	TMT_ATTRIBUTE_INDEX(types);
	TMT_TRY(tmt_attribute_index_build(&types, tmt_model_attribute_types(model), err));
	uint64_t count = 0, splits = 0;
	tmt_cbor_uint(tmt_cbor_get(model->attributes, "split.count"), &splits);
	size_t count_at = out->len;
	tmt_gguf_add_integer(out, 0, 8);

	struct tmt_cbor_cursor cursor = tmt_cbor_enter(model->attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		/* The parts of a split are merged, so the keys that describe it would mislead. */
		if (splits > 1 &&
		    (tmt_span_is(key, "split.no") || tmt_span_is(key, "split.count") ||
		     tmt_span_is(key, "split.tensors.count")))
			continue;
		tmt_gguf_add_string(out, key);
		tmt_gguf_add_value(out, value, tmt_attribute_index_get(&types, key));
		count++;
	}
	TMT_TRY(tmt_buffer_check(out, err));
	tmt_store_le64(out->bytes + count_at, count);
	return 0;
}

/* A type that we do not know is called "ggml.N/1". */
static bool number_of_foreign(struct tmt_span name, uint64_t *number)
{
	if (!tmt_span_starts(name, "ggml.") || !tmt_span_ends(name, "/1"))
		return false;
	struct tmt_span digits = { name.bytes + strlen("ggml."), name.len - strlen("ggml./1") };
	return tmt_span_to_u64(digits, number) && *number <= UINT32_MAX &&
	       !tmt_gguf_dtype_numbered(*number) && !tmt_block_type_numbered(*number);
}

static int find_type(const struct tmt_tensor *tensor, uint64_t *number, struct tmt_error *err)
{
	const struct tmt_part *part = tensor->parts;
	const struct tmt_block_type *blocks = tmt_block_type_of(tensor->layout);
	if (!blocks) {
		*number = (uint64_t)tmt_gguf_number_of(part->dtype);
		bool has_number = part->foreign_type.bytes ?
					  number_of_foreign(part->foreign_type, number) :
					  *number <= UINT32_MAX;
		return has_number && tmt_span_equal(tensor->layout, TMT_DENSE) ?
			       0 :
			       tmt_writer_refuse_type("gguf", tensor, err);
	}
	uint64_t elements;
	tmt_tensor_count(tensor, &elements);
	*number = blocks->number;
	if (tmt_block_type_is_big_endian(tensor->attributes))
		return tmt_fail(err, ENOTSUP,
				"the blocks of tensor '%s' are from a big-endian file",
				TMT_SHOW(tensor->name));
	if (tensor->rank == 0 || tensor->shape[tensor->rank - 1] % blocks->elements ||
	    part->size % blocks->bytes || part->size / blocks->bytes != elements / blocks->elements)
		return tmt_fail(err, ENOTSUP,
				"gguf cannot hold tensor '%s', whose rows are not whole blocks",
				TMT_SHOW(tensor->name));
	return 0;
}

static int find_alignment(const struct tmt_model *model, uint64_t *alignment, struct tmt_error *err)
{
	struct tmt_span given = tmt_cbor_get(model->attributes, "general.alignment");
	*alignment = DEFAULT_ALIGNMENT;
	if (given.bytes &&
	    (!tmt_cbor_uint(given, alignment) || *alignment == 0 || *alignment > MOST_ALIGNMENT))
		return tmt_fail(
			err, ENOTSUP,
			"the attribute 'general.alignment' is not a number that gguf can align to");
	return 0;
}

/* ggml takes 16-bit floats only as the matrix of a product, a table of embeddings or, for f16, a
 * convolution's kernel. Every other operand must be f32. Their names are llama.cpp's. */
static bool needs_f32(const struct tmt_tensor *tensor)
{
	static const char *const operands[] = {
		".bias",
		"_norm.",
		".norm",
		"ffn_gate_inp",
		"position_embd",
		"token_types",
		"ssm_conv1d",
		"shortconv.conv",
		"time_mix_first",
		"time_mix_lerp",
		"channel_mix_lerp",
		"time_mix_w0",
		"time_mix_w1",
		"time_mix_w2",
		"time_mix_decay.",
		"time_mix_decay_w",
		"time_mix_r_k",
		"altup_correct",
		"altup_predict",
		"rel_pos",
	};
	struct tmt_span name = tensor->name;
	bool is_in_block = tmt_span_starts(name, "blk.") || tmt_span_contains(name, ".blk.");
	/* A row is a vector, however many dimensions of 1 stand before it. */
	size_t ones = 0;
	while (is_in_block && ones < tensor->rank && tensor->shape[ones] == 1)
		ones++;
	if (tensor->rank - ones < 2 || (is_in_block && !tmt_span_contains(name, ".weight")))
		return true;
	for (size_t i = 0; i < TMT_COUNT(operands); i++)
		if (tmt_span_contains(name, operands[i]))
			return true;
	return tmt_dtype_is(tensor->parts->dtype, "bf16") &&
	       (tmt_span_contains(name, "conv") || tmt_span_contains(name, "patch_embd"));
}

static int add_tensor(const struct tmt_tensor *tensor, uint64_t alignment, struct tmt_concat *file,
		      struct tmt_error *err)
{
	enum { GGML_F32 = 0 };
	struct tmt_buffer *out = &file->header;
	bool widens =
		tensor->follows_dtype && tensor->parts->dtype->bits == 16 && needs_f32(tensor);
	uint64_t type;
	TMT_TRY(find_type(tensor, &type, err));
	tmt_gguf_add_string(out, tensor->name);
	tmt_gguf_add_integer(out, tensor->rank, 4);
	for (size_t axis = tensor->rank; axis-- > 0;)
		tmt_gguf_add_integer(out, tensor->shape[axis], 8);
	tmt_gguf_add_integer(out, widens ? GGML_F32 : type, 4);
	tmt_gguf_add_integer(out, file->body_size, 8);
	return widens ? tmt_writer_add_widened(file, tensor, alignment, err) :
			tmt_writer_add_tensor(file, tensor, alignment, err);
}

int tmt_gguf_lay_out(const struct tmt_model *model, struct tmt_concat *file, struct tmt_error *err)
{
	TMT_BUFFER(metadata);
	TMT_TRY(tmt_metadata_pack(&metadata, model,
				  tmt_gguf_may_nest_arrays(model) ? tmt_gguf_holds : ggml_reads,
				  TMT_NO_SPAN, err));
	struct tmt_model packed = *model;
	packed.attributes = tmt_buffer_span(&metadata);
	packed.attribute_types = tmt_model_attribute_types(model);
	TMT_TRY(tmt_gguf_check_limits(&packed, err));

	struct tmt_buffer *out = &file->header;
	uint64_t alignment;
	TMT_TRY(find_alignment(&packed, &alignment, err));
	tmt_buffer_add_string(out, "GGUF");
	tmt_gguf_add_integer(out, VERSION, 4);
	tmt_gguf_add_integer(out, tmt_model_count(model), 8);
	TMT_TRY(add_metadata(&packed, out, err));
	TMT_FOR_TENSORS(tensor, model)
		TMT_TRY(add_tensor(tensor, alignment, file, err));
	tmt_buffer_resize(out, tmt_round_up(out->len, alignment));
	return 0;
}
