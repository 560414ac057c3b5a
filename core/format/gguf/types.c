#include "format/gguf/types.h"

#include "model/attributes.h"

#include <float.h>
#include <math.h>

static const struct {
	const char *name, *array_name;
	size_t width;
} types[TMT_GGUF_TYPES] = {
	{ "u8", "[u8]", 1 },	   { "i8", "[i8]", 1 },	    { "u16", "[u16]", 2 },
	{ "i16", "[i16]", 2 },	   { "u32", "[u32]", 4 },   { "i32", "[i32]", 4 },
	{ "f32", "[f32]", 4 },	   { "bool", "[bool]", 1 }, { "string", "[string]", 0 },
	{ "array", "[array]", 0 }, { "u64", "[u64]", 8 },   { "i64", "[i64]", 8 },
	{ "f64", "[f64]", 8 },
};

size_t tmt_gguf_width(enum tmt_gguf_type type)
{
	return types[type].width;
}

bool tmt_gguf_is_signed(enum tmt_gguf_type type)
{
	return types[type].name[0] == 'i';
}

static bool is_float(enum tmt_gguf_type type)
{
	return type == TMT_GGUF_F32 || type == TMT_GGUF_F64;
}

void tmt_gguf_add_type(struct tmt_buffer *out, enum tmt_gguf_type type, bool is_array)
{
	tmt_cbor_add_text(out, tmt_span_of(is_array ? types[type].array_name : types[type].name));
}

static bool scalar_fits(struct tmt_span value, enum tmt_gguf_type type, bool may_round)
{
	struct tmt_cbor_head head = tmt_cbor_head(value.bytes);
	bool is_integer = head.kind == TMT_CBOR_UINT || head.kind == TMT_CBOR_NEGATIVE;
	if (type == TMT_GGUF_STRING || type == TMT_GGUF_BOOL || type == TMT_GGUF_ARRAY)
		return type != TMT_GGUF_ARRAY &&
		       head.kind == (type == TMT_GGUF_BOOL ? TMT_CBOR_BOOL : TMT_CBOR_TEXT);
	if (is_float(type)) {
		if (!is_integer && head.kind != TMT_CBOR_FLOAT)
			return false;
		if (is_integer && !may_round && head.argument >> DBL_MANT_DIG)
			return false;
		double number = tmt_cbor_number(value);
		return type == TMT_GGUF_F64 || !isfinite(number) ||
		       (fabs(number) <= FLT_MAX && (may_round || (float)number == number));
	}
	uint64_t largest = UINT64_MAX >> (64 - 8 * types[type].width + tmt_gguf_is_signed(type));
	return is_integer && head.argument <= largest &&
	       (head.kind == TMT_CBOR_UINT || tmt_gguf_is_signed(type));
}

/* Whether a scalar, or each member of an array, fits the type. */
static bool all_fit(struct tmt_span value, enum tmt_gguf_type type, bool may_round)
{
	if (tmt_cbor_kind(value) != TMT_CBOR_ARRAY)
		return scalar_fits(value, type, may_round);
	TMT_FOR_CBOR_ITEMS(member, value)
		if (!scalar_fits(member, type, may_round))
			return false;
	return true;
}

/* These give the type of a scalar or of an array's members, or TMT_GGUF_TYPES for none. */
static enum tmt_gguf_type recorded_type(struct tmt_span value, struct tmt_span type)
{
	bool is_array = tmt_cbor_kind(value) == TMT_CBOR_ARRAY;
	if (is_array && tmt_cbor_kind(type) == TMT_CBOR_ARRAY)
		return TMT_GGUF_ARRAY;
	enum tmt_gguf_type found = 0;
	while (found < TMT_GGUF_TYPES &&
	       !tmt_cbor_text_is(type, is_array ? types[found].array_name : types[found].name))
		found++;
	return found;
}

static enum tmt_gguf_type suggested_type(struct tmt_span value)
{
	/* llama.cpp wants u32 for most numbers, and i32 in arrays. */
	static const enum tmt_gguf_type choices[] = { TMT_GGUF_U32, TMT_GGUF_I32,    TMT_GGUF_U64,
						      TMT_GGUF_I64, TMT_GGUF_STRING, TMT_GGUF_BOOL,
						      TMT_GGUF_F32, TMT_GGUF_F64 };
	bool is_array = tmt_cbor_kind(value) == TMT_CBOR_ARRAY;
	for (size_t i = is_array; i < TMT_COUNT(choices); i++)
		if (all_fit(value, choices[i], false))
			return choices[i];
	if (!is_array)
		return TMT_GGUF_TYPES;
	TMT_FOR_CBOR_ITEMS(member, value)
		if (tmt_cbor_kind(member) != TMT_CBOR_ARRAY || !tmt_gguf_holds(member))
			return TMT_GGUF_TYPES;
	return TMT_GGUF_ARRAY;
}

bool tmt_gguf_holds(struct tmt_span value)
{
	return suggested_type(value) != TMT_GGUF_TYPES;
}

bool tmt_gguf_is_nested(struct tmt_span value)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(value);
	struct tmt_span first;
	return tmt_cbor_kind(value) == TMT_CBOR_ARRAY && tmt_cbor_next(&cursor, &first) &&
	       tmt_cbor_kind(first) == TMT_CBOR_ARRAY;
}

void tmt_gguf_add_suggested_type(struct tmt_buffer *out, struct tmt_span value)
{
	enum tmt_gguf_type type = suggested_type(value);
	if (type == TMT_GGUF_ARRAY) {
		tmt_cbor_add_head(out, TMT_CBOR_ARRAY, tmt_cbor_count(value));
		TMT_FOR_CBOR_ITEMS(member, value)
			tmt_gguf_add_suggested_type(out, member);
	} else if (type != TMT_GGUF_TYPES) {
		tmt_gguf_add_type(out, type, tmt_cbor_kind(value) == TMT_CBOR_ARRAY);
	}
}

void tmt_gguf_add_integer(struct tmt_buffer *out, uint64_t number, size_t width)
{
	tmt_buffer_add(out, &(uint64_t){ htole64(number) }, width);
}

void tmt_gguf_add_string(struct tmt_buffer *out, struct tmt_span text)
{
	tmt_gguf_add_integer(out, text.len, 8);
	tmt_buffer_add_span(out, text);
}

static void add_scalar(struct tmt_buffer *out, struct tmt_span value, enum tmt_gguf_type type)
{
	struct tmt_cbor_head head = tmt_cbor_head(value.bytes);
	union {
		float single;
		double wide;
		uint32_t narrow_bits;
		uint64_t bits;
	} number = { .bits = 0 };
	if (type == TMT_GGUF_STRING) {
		tmt_gguf_add_string(out, tmt_span_after(value, head.len));
	} else if (type == TMT_GGUF_F32) {
		number.single = (float)tmt_cbor_number(value);
		tmt_gguf_add_integer(out, number.narrow_bits, 4);
	} else if (type == TMT_GGUF_F64) {
		number.wide = tmt_cbor_number(value);
		tmt_gguf_add_integer(out, number.bits, 8);
	} else if (type == TMT_GGUF_BOOL) {
		tmt_buffer_add_byte(out, (uint8_t)value.bytes[0] == TMT_CBOR_TRUE);
	} else {
		tmt_gguf_add_integer(
			out, head.kind == TMT_CBOR_NEGATIVE ? ~head.argument : head.argument,
			types[type].width);
	}
}

static enum tmt_gguf_type chosen_type(struct tmt_span value, struct tmt_span type)
{
	enum tmt_gguf_type recorded = recorded_type(value, type);
	return recorded != TMT_GGUF_TYPES && all_fit(value, recorded, false) ?
		       recorded :
		       suggested_type(value);
}

/* Arrays that were added to an array of arrays take the type of the last one. */
static struct tmt_span next_type(struct tmt_cbor_cursor *cursor, struct tmt_span previous)
{
	struct tmt_span next;
	return tmt_cbor_next(cursor, &next) ? next : previous;
}

static void add_array(struct tmt_buffer *out, struct tmt_span array, struct tmt_span type)
{
	enum tmt_gguf_type chosen = chosen_type(array, type);
	struct tmt_cbor_cursor members = tmt_cbor_enter(array), member_types = tmt_cbor_enter(type);
	tmt_gguf_add_integer(out, chosen, 4);
	tmt_gguf_add_integer(out, tmt_cbor_count(array), 8);
	for (struct tmt_span member; tmt_cbor_next(&members, &member);)
		if (chosen == TMT_GGUF_ARRAY)
			add_array(out, member, type = next_type(&member_types, type));
		else
			add_scalar(out, member, chosen);
}

void tmt_gguf_add_value(struct tmt_buffer *out, struct tmt_span value, struct tmt_span type)
{
	enum tmt_gguf_type chosen = chosen_type(value, type);
	assert(chosen != TMT_GGUF_TYPES);
	if (tmt_cbor_kind(value) == TMT_CBOR_ARRAY) {
		tmt_gguf_add_integer(out, TMT_GGUF_ARRAY, 4);
		add_array(out, value, type);
	} else {
		tmt_gguf_add_integer(out, chosen, 4);
		add_scalar(out, value, chosen);
	}
}

static void add_rounded(struct tmt_buffer *out, struct tmt_span value, enum tmt_gguf_type type)
{
	if (!is_float(type))
		tmt_buffer_add_span(out, value);
	else
		tmt_cbor_add_float(out, type == TMT_GGUF_F32 ? (float)tmt_cbor_number(value) :
							       tmt_cbor_number(value));
}

int tmt_gguf_conform(struct tmt_buffer *out, struct tmt_span value, struct tmt_span type,
		     struct tmt_error *err)
{
	enum tmt_gguf_type recorded = recorded_type(value, type);
	struct tmt_span name = TMT_SPAN("[array]");
	tmt_cbor_text(type, &name);
	if (recorded == TMT_GGUF_TYPES ||
	    (recorded != TMT_GGUF_ARRAY && !all_fit(value, recorded, true)))
		return tmt_fail(err, EINVAL,
				"the value must fit the GGUF type %s; remove it to change its type",
				TMT_SHOW(name));
	if (tmt_cbor_kind(value) != TMT_CBOR_ARRAY) {
		add_rounded(out, value, recorded);
		return tmt_buffer_check(out, err);
	}
	struct tmt_cbor_cursor members = tmt_cbor_enter(value), member_types = tmt_cbor_enter(type);
	tmt_cbor_add_head(out, TMT_CBOR_ARRAY, tmt_cbor_count(value));
	for (struct tmt_span member; tmt_cbor_next(&members, &member);)
		if (recorded == TMT_GGUF_ARRAY)
			TMT_TRY(tmt_gguf_conform(out, member, type = next_type(&member_types, type),
						 err));
		else
			add_rounded(out, member, recorded);
	return tmt_buffer_check(out, err);
}

int tmt_gguf_pin_types(struct tmt_model *model, struct tmt_error *err)
{
	struct tmt_span recorded = tmt_model_attribute_types(model);
	if (!recorded.bytes && strcmp(model->format, TMT_GGUF_NAME) != 0)
		return 0;
	TMT_CBOR_MAP(all);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(model->attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);)
		if (suggested_type(value) != TMT_GGUF_TYPES)
			tmt_gguf_add_suggested_type(tmt_cbor_map_key(&all, key), value);
	tmt_cbor_map_copy_others(&all, recorded, (const char *const[]){ NULL });
	return tmt_model_keep_map(model, &all, &model->attribute_types, err);
}

static const char *const plain_tensor_types[] = {
	[0] = "f32",  [1] = "f16",  [24] = "i8",  [25] = "i16",
	[26] = "i32", [27] = "i64", [28] = "f64", [30] = "bf16",
};

int64_t tmt_gguf_number_of(const struct tmt_dtype *dtype)
{
	for (size_t number = 0; number < TMT_COUNT(plain_tensor_types); number++)
		if (plain_tensor_types[number] && tmt_dtype_is(dtype, plain_tensor_types[number]))
			return (int64_t)number;
	return -1;
}

const struct tmt_dtype *tmt_gguf_dtype_numbered(uint64_t number)
{
	return number < TMT_COUNT(plain_tensor_types) ? tmt_dtype_of(plain_tensor_types[number]) :
							NULL;
}
