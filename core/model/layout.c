#include "model/layout.h"

#include "base/cbor_write.h"

enum { MAX_PARTS = 3, MAX_PARAMETERS = 5 };

struct layout {
	const char *name;
	const char *id;			  /* zTensor 2's spelling */
	const char *parts[MAX_PARTS + 1]; /* none listed: any */
	size_t optional_parts;		  /* how many at the end of `parts` */
	struct tmt_layout_parameter parameters[MAX_PARAMETERS + 1];
	int (*check)(const struct tmt_tensor *tensor, uint64_t elements, struct tmt_error *err);
};

static int check_size(const struct tmt_part *part, uint64_t count, struct tmt_error *err)
{
	uint64_t size;
	if (part->foreign_type.bytes)
		return 0;
	if (!tmt_dtype_size(part->dtype, count, &size))
		return tmt_malformed(err, "its size overflows 64 bits");
	if (size == part->size)
		return 0;
	return tmt_malformed(err, "'%s' has %" PRIu64 " bytes, but %" PRIu64 " of %s take %" PRIu64,
			     TMT_SHOW(part->name), part->size, count, part->dtype->name, size);
}

static bool has_type(const struct tmt_part *part, const char *name)
{
	return !part->foreign_type.bytes && tmt_dtype_is(part->dtype, name);
}

/* Checks a part that holds groups of `group` indices, and counts the groups. */
static int count_indices(const struct tmt_part *part, uint64_t group, uint64_t *count,
			 struct tmt_error *err)
{
	if (!has_type(part, "u32") && !has_type(part, "u64"))
		return tmt_malformed(err, "'%s' must be u32 or u64", TMT_SHOW(part->name));
	*count = part->size / (part->dtype->bits / 8) / group;
	return check_size(part, *count * group, err);
}

static int get_number(struct tmt_span map, const char *key, uint64_t *out, struct tmt_error *err)
{
	if (!tmt_cbor_uint(tmt_cbor_get(map, key), out))
		return tmt_malformed(err, "it needs a whole number as its attribute '%s'", key);
	return 0;
}

static int check_dense(const struct tmt_tensor *tensor, uint64_t elements, struct tmt_error *err)
{
	return check_size(&tensor->parts[0], elements, err);
}

static int check_csr(const struct tmt_tensor *tensor, uint64_t elements, struct tmt_error *err)
{
	const struct tmt_part *indices = tmt_tensor_part(tensor, "indices");
	const struct tmt_part *indptr = tmt_tensor_part(tensor, "indptr");
	uint64_t entries;
	if (tensor->rank != 2 || tensor->shape[0] == UINT64_MAX)
		return tmt_malformed(err, "its shape must be that of a matrix");
	TMT_TRY(count_indices(indices, 1, &entries, err));
	if (!has_type(indptr, indices->dtype->name))
		return tmt_malformed(err, "'indptr' must have the type of 'indices'");
	TMT_TRY(check_size(indptr, tensor->shape[0] + 1, err));
	return check_size(tmt_tensor_part(tensor, "values"), entries, err);
}

static int check_coo(const struct tmt_tensor *tensor, uint64_t elements, struct tmt_error *err)
{
	uint64_t entries;
	if (tensor->rank == 0)
		return tmt_malformed(err, "its shape must have a dimension");
	TMT_TRY(count_indices(tmt_tensor_part(tensor, "coords"), tensor->rank, &entries, err));
	return check_size(tmt_tensor_part(tensor, "values"), entries, err);
}

static int check_groups(const struct tmt_tensor *tensor, uint64_t axis, uint64_t group,
			struct tmt_error *err)
{
	if (axis >= tensor->rank || (group > 0 && tensor->shape[axis] % group))
		return tmt_malformed(err, "groups of %" PRIu64 " do not divide its axis %" PRIu64,
				     group, axis);
	return 0;
}

/* A part that packs `codes` codes into words of `word_bits`, `per_word` in each. */
static int check_packed(const struct tmt_part *part, uint64_t codes, uint64_t per_word,
			uint64_t word_bits, struct tmt_error *err)
{
	if (codes % per_word || part->dtype->bits != word_bits)
		return tmt_malformed(err, "'%s' must fill whole words of %" PRIu64 " bits",
				     TMT_SHOW(part->name), word_bits);
	return check_size(part, codes / per_word, err);
}

static int check_quant_group(const struct tmt_tensor *tensor, uint64_t elements,
			     struct tmt_error *err)
{
	struct tmt_span zero_point = tmt_cbor_get(tensor->attributes, "zero_point");
	struct tmt_span zero_form = tmt_cbor_get(zero_point, "form");
	const struct tmt_part *zeros = tmt_tensor_part(tensor, "zeros");
	uint64_t bits, axis, group, per_word;
	TMT_TRY(get_number(tensor->attributes, "bits", &bits, err));
	TMT_TRY(get_number(tensor->attributes, "axis", &axis, err));
	TMT_TRY(get_number(tensor->attributes, "group_size", &group, err));
	if (!tmt_cbor_uint(tmt_cbor_get(tmt_cbor_get(tensor->attributes, "packing"), "per_word"),
			   &per_word) ||
	    !zero_form.bytes || !tmt_cbor_get(tensor->attributes, "scale_form").bytes)
		return tmt_malformed(err, "it needs the attributes 'packing' (with 'per_word'), "
					  "'zero_point' (with 'form') and 'scale_form'");
	if (bits > 8 || per_word == 0 || per_word > 64)
		return tmt_malformed(err, "its 'bits' and 'per_word' do not make a word");
	if (tmt_cbor_text_is(zero_form, "tensor") != (zeros != NULL))
		return tmt_malformed(err, "it must have 'zeros' exactly if 'zero_point' says so");
	TMT_TRY(check_groups(tensor, axis, group, err));
	TMT_TRY(check_packed(tmt_tensor_part(tensor, "data"), elements, per_word, bits * per_word,
			     err));
	/* The specification contradicts itself on the number of scales "per channel". */
	if (group == 0)
		return 0;
	TMT_TRY(check_size(tmt_tensor_part(tensor, "scales"), elements / group, err));
	if (zeros && tmt_cbor_text_is(tmt_cbor_get(zero_point, "packing"), "same_as_data"))
		return check_packed(zeros, elements / group, per_word, bits * per_word, err);
	return zeros ? check_size(zeros, elements / group, err) : 0;
}

static int check_mx(const struct tmt_tensor *tensor, uint64_t elements, struct tmt_error *err)
{
	const struct tmt_part *data = tmt_tensor_part(tensor, "data");
	const struct tmt_part *scales = tmt_tensor_part(tensor, "scales");
	uint64_t block, axis = tensor->rank - 1;
	TMT_TRY(get_number(tensor->attributes, "block_size", &block, err));
	if (tmt_cbor_get(tensor->attributes, "axis").bytes)
		TMT_TRY(get_number(tensor->attributes, "axis", &axis, err));
	if (block < 2 ||
	    !tmt_cbor_text_is(tmt_cbor_get(tensor->attributes, "scale_form"), "e8m0_exponent"))
		return tmt_malformed(err, "it needs a 'block_size' of 2 or more, and "
					  "'e8m0_exponent' as its 'scale_form'");
	if (!has_type(scales, "f8_e8m0") ||
	    !(has_type(data, "f4_e2m1") || has_type(data, "i8") || has_type(data, "f8_e4m3fn") ||
	      has_type(data, "f8_e5m2")))
		return tmt_malformed(err, "'scales' must be f8_e8m0, and 'data' f4_e2m1, "
					  "f8_e4m3fn, f8_e5m2 or i8");
	TMT_TRY(check_groups(tensor, axis, block, err));
	TMT_TRY(check_size(data, elements, err));
	return check_size(scales, elements / block, err);
}

static int check_blocks(const struct tmt_tensor *tensor, uint64_t elements, struct tmt_error *err)
{
	uint64_t per_block, block_bytes, size;
	TMT_TRY(get_number(tensor->attributes, "elems_per_block", &per_block, err));
	TMT_TRY(get_number(tensor->attributes, "block_bytes", &block_bytes, err));
	if (!has_type(&tensor->parts[0], "u8"))
		return tmt_malformed(err, "its blocks must be u8");
	if (per_block == 0 || block_bytes == 0 || elements % per_block ||
	    __builtin_mul_overflow(elements / per_block, block_bytes, &size))
		return tmt_malformed(err, "its shape is not whole blocks of %" PRIu64, per_block);
	return check_size(&tensor->parts[0], size, err);
}

static const struct layout layouts[] = {
	{ .name = "dense", .id = "dense", .parts = { "data" }, .check = check_dense },
	{
		.name = "sparse_csr",
		.id = "zt.sparse_csr/1",
		.parts = { "indices", "indptr", "values" },
		.check = check_csr,
	},
	{
		.name = "sparse_coo",
		.id = "zt.sparse_coo/1",
		.parts = { "coords", "values" },
		.check = check_coo,
	},
	{
		.name = "quant_group",
		.id = "zt.quant_group/1",
		.parts = { "data", "scales", "zeros" },
		.optional_parts = 1,
		.parameters = { { "bits", TMT_CBOR_UINT },
				{ "axis", TMT_CBOR_UINT },
				{ "group_size", TMT_CBOR_UINT },
				{ "packing", TMT_CBOR_MAP },
				{ "zero_point", TMT_CBOR_MAP } },
		.check = check_quant_group,
	},
	{
		.name = "mx",
		.id = "zt.mx/1",
		.parts = { "data", "scales" },
		.parameters = { { "block_size", TMT_CBOR_UINT }, { "axis", TMT_CBOR_UINT } },
		.check = check_mx,
	},
	{
		/* zTensor 1's, which defines no sizes. */
		.name = "quantized_group",
		.id = "quantized_group",
		.parameters = { { "bits", TMT_CBOR_UINT }, { "group_size", TMT_CBOR_UINT } },
	},
};

static const struct layout gguf_blocks = {
	.parts = { "data" },
	.parameters = { { "elems_per_block", TMT_CBOR_UINT }, { "block_bytes", TMT_CBOR_UINT } },
	.check = check_blocks,
};

static const struct layout unknown;

static bool is_gguf(struct tmt_span layout)
{
	return tmt_span_starts(layout, "gguf.") && !tmt_span_has(layout, '/');
}

static const struct layout *find(struct tmt_span name)
{
	TMT_FOR_ARRAY(layout, layouts)
		if (tmt_span_is(name, layout->name))
			return layout;
	return is_gguf(name) ? &gguf_blocks : &unknown;
}

struct tmt_span tmt_layout_from_id(struct tmt_span id)
{
	TMT_FOR_ARRAY(layout, layouts)
		if (tmt_span_is(id, layout->id))
			return tmt_span_of(layout->name);
	if (!tmt_span_ends(id, "/1"))
		return id;
	struct tmt_span unversioned = { id.bytes, id.len - strlen("/1") };
	return is_gguf(unversioned) ? unversioned : id;
}

void tmt_layout_add_id(struct tmt_buffer *out, struct tmt_span layout)
{
	const char *id = find(layout)->id;
	tmt_buffer_add_span(out, id ? tmt_span_of(id) : layout);
	if (is_gguf(layout))
		tmt_buffer_add_string(out, "/1");
}

static bool allows_part(const struct layout *layout, struct tmt_span part)
{
	for (const char *const *name = layout->parts; *name; name++)
		if (tmt_span_is(part, *name))
			return true;
	return !layout->parts[0];
}

bool tmt_layout_allows_part(struct tmt_span layout, struct tmt_span part)
{
	return allows_part(find(layout), part);
}

const struct tmt_layout_parameter *tmt_layout_parameters(struct tmt_span layout)
{
	return find(layout)->parameters;
}

void tmt_layout_add_other_attributes(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	/* The attributes that describe each layout, by the first matching prefix of its name. */
	static const struct {
		const char *layout;
		const char *keys[7];
	} described[] = {
		{ "gguf.", { "elems_per_block", "block_bytes", "byte_order" } },
		{ "quant",
		  { "bits", "axis", "group_size", "packing", "zero_point", "scale_form" } },
		{ "mx", { "block_size", "axis", "scale_form" } },
		{ "torch.per_", { "scale", "zero_point", "axis" } },
		{ "torch.sparse_", { "values_shape" } },
		{ "", { NULL } },
	};
	size_t row = 0;
	while (!tmt_span_starts(tensor->layout, described[row].layout))
		row++;
	TMT_CBOR_MAP(others);
	tmt_cbor_map_copy_others(&others, tensor->attributes, described[row].keys);
	tmt_cbor_map_finish(&others, out);
}

int tmt_layout_check(const struct tmt_tensor *tensor, struct tmt_error *err)
{
	const struct layout *layout = find(tensor->layout);
	uint64_t elements;
	if (!tmt_tensor_count(tensor, &elements))
		return tmt_malformed(err, "its number of elements overflows 64 bits");
	for (size_t i = 0; layout->parts[i] && layout->parts[i + layout->optional_parts]; i++)
		if (!tmt_tensor_part(tensor, layout->parts[i]))
			return tmt_malformed(err, "layout %s needs a part '%s'",
					     TMT_SHOW(tensor->layout), layout->parts[i]);
	if (tensor->part_count == 0)
		return tmt_malformed(err, "it has no parts");
	TMT_FOR_PARTS(part, tensor)
		if (!allows_part(layout, part->name))
			return tmt_malformed(err, "layout %s has no part '%s'",
					     TMT_SHOW(tensor->layout), TMT_SHOW(part->name));
	return layout->check ? layout->check(tensor, elements, err) : 0;
}
