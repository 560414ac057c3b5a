/* The spellings that user.tensor.dtype, .shape and .layout accept. */
#include "model/layout.h"
#include "model/type_spec.h"

#include <ctype.h>

enum { MAX_WORD = 1024 };

/* Some programs count a string's NUL as part of the value. */
static struct tmt_span clean(struct tmt_span text)
{
	while (text.len > 0 && text.bytes[text.len - 1] == '\0')
		text.len--;
	return tmt_span_trim(text);
}

static bool is_word(struct tmt_span text)
{
	return text.len > 0 && text.len <= MAX_WORD && !tmt_span_has(text, ' ') &&
	       tmt_utf8_printable_prefix(text) == text.len;
}

/* A type that we do not know must survive cp -a, and a misspelt name must not pass for one. So it
 * has to look like an id, "vendor.type/1", or like our own names, "f8_e3m4". */
static bool looks_like_type(struct tmt_span text)
{
	size_t at = 0;
	while (at < text.len && isalpha((unsigned char)text.bytes[at]))
		at++;
	size_t letters = at;
	while (at < text.len && isdigit((unsigned char)text.bytes[at]))
		at++;
	bool in_our_style =
		letters > 0 && at > letters && at + 1 < text.len && text.bytes[at] == '_';
	return is_word(text) && (in_our_style || tmt_span_has(text, '/'));
}

int tmt_type_spec_set_dtype(struct tmt_type_spec *type, struct tmt_span text, struct tmt_error *err)
{
	text = clean(text);
	const struct tmt_dtype *dtype = tmt_dtype_parse(text);
	if (!dtype && tmt_span_equal(text, type->foreign_type) && text.len > 0)
		return 0;
	if (!dtype && !looks_like_type(text))
		return tmt_fail(err, EINVAL,
				"'%s' is not a little-endian dtype, such as f32 or bf16",
				TMT_SHOW(text));
	type->dtype = dtype ? dtype : tmt_u8;
	type->foreign_type = dtype ? TMT_NO_SPAN : text;
	return 0;
}

static bool strip_brackets(struct tmt_span *text, const char *open, const char *close)
{
	if (!tmt_span_starts(*text, open) || !tmt_span_ends(*text, close) ||
	    text->len < strlen(open) + strlen(close))
		return false;
	*text = tmt_span_after(*text, strlen(open));
	text->len -= strlen(close);
	*text = tmt_span_trim(*text);
	return true;
}

/* Takes a dimension and the separator behind it. */
static bool take_dimension(struct tmt_span *text, uint64_t *dimension)
{
	struct tmt_span word = { text->bytes, 0 };
	while (word.len < text->len &&
	       (isdigit((unsigned char)text->bytes[word.len]) || text->bytes[word.len] == '-'))
		word.len++;
	*text = tmt_span_trim(tmt_span_after(*text, word.len));
	if (tmt_span_starts(*text, ",") || (text->len > 1 && tolower(text->bytes[0]) == 'x'))
		*text = tmt_span_trim(tmt_span_after(*text, 1));
	*dimension = TMT_INFERRED;
	return tmt_span_is(word, "-1") ||
	       (tmt_span_to_u64(word, dimension) && *dimension != TMT_INFERRED);
}

int tmt_type_spec_set_shape(struct tmt_type_spec *type, struct tmt_span text, struct tmt_error *err)
{
	struct tmt_span rest = clean(text);
	bool valid = strip_brackets(&rest, "torch.Size([", "])") ||
		     strip_brackets(&rest, "[", "]") || strip_brackets(&rest, "(", ")") ||
		     rest.len > 0;
	size_t inferred = 0;
	type->has_shape = true;
	for (type->rank = 0; valid && rest.len > 0; type->rank++) {
		valid = type->rank < TMT_MAX_RANK &&
			take_dimension(&rest, &type->shape[type->rank]);
		inferred += valid && type->shape[type->rank] == TMT_INFERRED;
	}
	if (!valid || inferred > 1)
		return tmt_fail(err, EINVAL, "'%s' is not a shape, such as [2,3] or 2x3 or -1,3",
				TMT_SHOW(text));
	return 0;
}

int tmt_type_spec_set_layout(struct tmt_type_spec *type, struct tmt_span text,
			     struct tmt_error *err)
{
	text = clean(text);
	if (type->layout.bytes && tmt_span_equal(text, type->layout))
		return 0;
	if (!is_word(text))
		return tmt_fail(err, EINVAL, "'%s' is not a layout, such as dense or sparse_csr",
				TMT_SHOW(text));
	type->layout = tmt_layout_from_id(text);
	type->native_layout = TMT_NO_SPAN;
	return 0;
}

static struct tmt_span take_word(struct tmt_span *text)
{
	struct tmt_span word = { text->bytes, 0 };
	while (word.len < text->len && text->bytes[word.len] != ' ')
		word.len++;
	*text = tmt_span_trim(tmt_span_after(*text, word.len));
	return word;
}

int tmt_type_spec_set_text(struct tmt_type_spec *type, struct tmt_span text, struct tmt_error *err)
{
	text = clean(text);
	TMT_TRY(tmt_type_spec_set_dtype(type, take_word(&text), err));
	TMT_TRY(tmt_type_spec_set_shape(type, take_word(&text), err));
	return tmt_type_spec_set_layout(type, text, err);
}
