/* Parses the Python dict literal in the header of a .npy file. */
#include "format/numpy/npy.h"

static bool take(struct tmt_span *text, const char *token)
{
	*text = tmt_span_trim(*text);
	bool is_there = tmt_span_starts(*text, token);
	*text = tmt_span_after(*text, is_there ? strlen(token) : 0);
	return is_there;
}

static bool take_string(struct tmt_span *text, struct tmt_span *out)
{
	take(text, "u");
	if (!tmt_span_starts(*text, "'") && !tmt_span_starts(*text, "\""))
		return false;
	size_t end = 1;
	while (end < text->len && text->bytes[end] != text->bytes[0])
		end += text->bytes[end] == '\\' ? 2 : 1;
	if (end >= text->len)
		return false;
	*out = (struct tmt_span){ text->bytes + 1, end - 1 };
	*text = tmt_span_after(*text, end + 1);
	return true;
}

/* Passes over the rest of a list of fields. */
static bool take_records(struct tmt_span *text, bool *has_numbers)
{
	struct tmt_span string;
	for (size_t depth = 1; depth > 0;) {
		if (take_string(text, &string)) {
			/* Types start with a byte order, and the names of fields hardly ever do. */
			*has_numbers |= tmt_numpy_without_byte_order(string).len < string.len &&
					!tmt_numpy_is_text_or_time(string);
			continue;
		}
		if (text->len == 0)
			return false;
		depth += text->bytes[0] == '[';
		depth -= text->bytes[0] == ']';
		*text = tmt_span_after(*text, 1);
	}
	return true;
}

static bool take_shape(struct tmt_span *text, struct tmt_array *array)
{
	if (!take(text, "("))
		return false;
	for (array->rank = 0; !take(text, ")"); array->rank++) {
		struct tmt_span digits = { text->bytes, 0 };
		while (digits.len < text->len && (unsigned)(text->bytes[digits.len] - '0') < 10)
			digits.len++;
		/* A rank over the limit is counted, so that it can be named. */
		if (!tmt_span_to_u64(digits, &array->shape[array->rank % TMT_MAX_RANK]))
			return false;
		*text = tmt_span_after(*text, digits.len);
		take(text, "L");
		take(text, ",");
	}
	return true;
}

bool tmt_npy_parse_header(struct tmt_span text, struct tmt_npy_header *header)
{
	enum { DESCR = 1, ORDER = 2, SHAPE = 4 };
	unsigned seen = 0;
	bool valid = take(&text, "{");
	for (struct tmt_span key; valid && !take(&text, "}"); take(&text, ",")) {
		if (!take_string(&text, &key) || !take(&text, ":"))
			return false;
		if (tmt_span_is(key, "descr")) {
			seen |= DESCR;
			valid = take(&text, "[") ?
					take_records(&text, &header->has_numeric_fields) :
					take_string(&text, &header->type);
		} else if (tmt_span_is(key, "fortran_order")) {
			seen |= ORDER;
			header->is_fortran = take(&text, "True");
			valid = header->is_fortran || take(&text, "False");
		} else {
			seen |= SHAPE;
			valid = tmt_span_is(key, "shape") && take_shape(&text, &header->array);
		}
	}
	return valid && seen == (DESCR | ORDER | SHAPE);
}
