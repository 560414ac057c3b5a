#include "edit/attribute_type.h"

#include "format/gguf/types.h"
#include "model/attributes.h"

static bool is_number(struct tmt_span value)
{
	enum tmt_cbor_kind kind = tmt_cbor_kind(value);
	return kind == TMT_CBOR_UINT || kind == TMT_CBOR_NEGATIVE || kind == TMT_CBOR_FLOAT;
}

bool tmt_attribute_add_number_type(struct tmt_buffer *out, struct tmt_span value,
				   struct tmt_span recorded)
{
	if (!is_number(value) || !tmt_gguf_holds(value))
		return false;
	TMT_BUFFER(typed);
	tmt_gguf_add_value(&typed, value, recorded);
	if (!typed.failed)
		tmt_gguf_add_type(out, tmt_load_le32(typed.bytes), false);
	out->failed |= typed.failed;
	return true;
}

void tmt_attribute_add_type_name(struct tmt_buffer *out, struct tmt_span value,
				 struct tmt_span recorded)
{
	TMT_BUFFER(type);
	struct tmt_span name = TMT_SPAN("json");
	if (tmt_cbor_kind(value) == TMT_CBOR_TEXT || !value.bytes)
		name = TMT_SPAN("string");
	else if (tmt_cbor_kind(value) == TMT_CBOR_BOOL)
		name = TMT_SPAN("bool");
	else if (tmt_attribute_add_number_type(&type, value, recorded) && !type.failed)
		tmt_cbor_text(tmt_buffer_span(&type), &name);
	tmt_buffer_add_span(out, name);
	out->failed |= type.failed;
}

/* The item that empty text stands for, and whose kind other text is parsed as. */
static struct tmt_span zero_of(struct tmt_span name)
{
	static const char *const integers[] = {
		"u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64"
	};
	TMT_FOR_ARRAY(integer, integers)
		if (tmt_span_is(name, *integer))
			return TMT_SPAN("\x00");
	if (tmt_span_is(name, "f32") || tmt_span_is(name, "f64"))
		return TMT_SPAN("\xf9\x00\x00");
	if (tmt_span_is(name, "bool"))
		return TMT_SPAN("\xf4");
	if (tmt_span_is(name, "string"))
		return TMT_SPAN("\x60");
	return tmt_span_is(name, "json") ? TMT_SPAN("\xf6") : TMT_NO_SPAN;
}

static int parse_number(struct tmt_buffer *out, struct tmt_span name, struct tmt_span number,
			struct tmt_span recorded, struct tmt_error *err)
{
	TMT_BUFFER(type);
	TMT_BUFFER(shown);
	tmt_cbor_add_text(&type, name);
	TMT_TRY(tmt_buffer_check(&type, err));
	TMT_TRY(tmt_gguf_conform(out, number, tmt_buffer_span(&type), err));
	tmt_attribute_add_type_name(&shown, tmt_buffer_span(out), recorded);
	TMT_TRY(tmt_buffer_check(&shown, err));
	if (tmt_span_equal(tmt_buffer_span(&shown), name))
		return 0;
	return tmt_fail(err, ENOTSUP, "this number would be stored as %s",
			tmt_buffer_string(&shown));
}

int tmt_attribute_parse_as(struct tmt_buffer *out, struct tmt_span name, struct tmt_span text,
			   struct tmt_span recorded, struct tmt_error *err)
{
	TMT_BUFFER(value);
	struct tmt_span zero = zero_of(name);
	if (!zero.bytes)
		return tmt_fail(err, EINVAL, "'%s' is not one of u32, f32, bool, string and json",
				TMT_SHOW(name));
	int rc = 0;
	if (tmt_span_trim(text).len == 0 && !tmt_span_is(name, "string"))
		tmt_buffer_add_span(&value, zero);
	else
		rc = tmt_attribute_parse(&value, text, zero, err);
	if (rc == 0)
		rc = tmt_buffer_check(&value, err);
	if (rc == 0 && is_number(zero))
		rc = parse_number(out, name, tmt_buffer_span(&value), recorded, err);
	else if (rc == 0)
		TMT_SWAP(*out, value);
	if (rc == -EINVAL)
		return tmt_fail(err, EINVAL, "'%s' is not a value of the type %s", TMT_SHOW(text),
				TMT_SHOW(name));
	return rc == -ENOTSUP ? -EINVAL : rc;
}
