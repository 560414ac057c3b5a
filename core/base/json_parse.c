/* Parses JSON into CBOR. YAJL does the parsing: it streams, and unlike the tree-building libraries
 * it passes on NUL in keys, repeated keys and the digits of large integers. */
#include "base/json.h"

#include "base/cbor_write.h"

#include <math.h>
#include <yajl/yajl_parse.h>

struct parser {
	struct tmt_buffer *out;
	unsigned depth;
	const char *refusal;
	const double *null_value; /* if set, a null stands for this number */
};

static int refuse(struct parser *parser, const char *why)
{
	parser->refusal = why;
	return false;
}

static int add_byte(struct parser *parser, unsigned byte)
{
	tmt_buffer_add_byte(parser->out, byte);
	return !parser->out->failed;
}

static int on_null(void *context)
{
	struct parser *parser = context;
	if (!parser->null_value)
		return add_byte(parser, TMT_CBOR_NULL);
	tmt_cbor_add_float(parser->out, *parser->null_value);
	return true;
}

static int on_bool(void *parser, int value)
{
	return add_byte(parser, value ? TMT_CBOR_TRUE : TMT_CBOR_FALSE);
}

static int on_number(void *context, const char *digits, size_t len)
{
	struct parser *parser = context;
	bool negative = digits[0] == '-';
	uint64_t size;
	if (tmt_span_to_u64(tmt_span_after((struct tmt_span){ digits, len }, negative), &size)) {
		negative &= size > 0;
		tmt_cbor_add_head(parser->out, negative ? TMT_CBOR_NEGATIVE : TMT_CBOR_UINT,
				  size - negative);
		return true;
	}
	TMT_BUFFER(text);
	tmt_buffer_add(&text, digits, len);
	tmt_cbor_add_float(parser->out, strtod(tmt_buffer_string(&text), NULL));
	parser->out->failed |= text.failed;
	return true;
}

static int on_string(void *context, const unsigned char *bytes, size_t len)
{
	struct parser *parser = context;
	struct tmt_span text = { (const char *)bytes, len };
	if (!tmt_utf8_valid(text))
		return refuse(parser, "a string that is not UTF-8");
	tmt_cbor_add_text(parser->out, text);
	return true;
}

static int enter(struct parser *parser, enum tmt_cbor_kind kind)
{
	if (++parser->depth > TMT_MAX_NESTING)
		return refuse(parser, "nested deeper than the limit of 256");
	return add_byte(parser, kind << 5 | TMT_CBOR_INDEFINITE);
}

static int on_map(void *parser)
{
	return enter(parser, TMT_CBOR_MAP);
}

static int on_array(void *parser)
{
	return enter(parser, TMT_CBOR_ARRAY);
}

static int on_end(void *context)
{
	struct parser *parser = context;
	parser->depth--;
	return add_byte(parser, TMT_CBOR_BREAK);
}

static const yajl_callbacks callbacks = {
	.yajl_null = on_null,
	.yajl_boolean = on_bool,
	.yajl_number = on_number,
	.yajl_string = on_string,
	.yajl_start_map = on_map,
	.yajl_map_key = on_string,
	.yajl_end_map = on_end,
	.yajl_start_array = on_array,
	.yajl_end_array = on_end,
};

TMT_DEFINE_CLEANUP(yajl_free, struct yajl_handle_t)

static int explain(yajl_handle handle, size_t position, const char *refusal, struct tmt_error *err)
{
	unsigned char *message = yajl_get_error(handle, false, NULL, 0);
	const char *why = refusal ? refusal : message ? (const char *)message : "";
	tmt_error_set(err, "invalid JSON near byte %zu: %s", position,
		      TMT_SHOW(tmt_span_trim(tmt_span_of(why))));
	yajl_free_error(handle, message);
	return -EBADMSG;
}

static int parse(struct parser *parser, tmt_json_reader *next, void *context, struct tmt_error *err)
{
	yajl_handle made = yajl_alloc(&callbacks, NULL, parser);
	if (!made)
		return tmt_fail_memory(err);
	TMT_CLEANUP(yajl_free_at) yajl_handle handle = made;
	struct tmt_span piece;
	size_t position = 0;
	yajl_status status;
	do {
		TMT_TRY(next(context, &piece, err));
		status = piece.len ? yajl_parse(handle, (const uint8_t *)piece.bytes, piece.len) :
				     yajl_complete_parse(handle);
		position += piece.len ? yajl_get_bytes_consumed(handle) : 0;
	} while (status == yajl_status_ok && piece.len > 0);
	TMT_TRY(tmt_buffer_check(parser->out, err));
	return status == yajl_status_ok ? 0 : explain(handle, position, parser->refusal, err);
}

int tmt_json_parse_pieces(tmt_json_reader *next, void *context, struct tmt_buffer *out,
			  struct tmt_error *err)
{
	return parse(&(struct parser){ .out = out }, next, context, err);
}

struct python_text {
	struct parser parser;
	struct tmt_span rest;
};

static const struct python_word {
	const char *text;
	double value;
} python_words[] = { { "NaN", NAN }, { "Infinity", INFINITY }, { "-Infinity", -INFINITY } };

static const struct python_word *python_word_at(struct tmt_span text)
{
	TMT_FOR_ARRAY(word, python_words)
		if (tmt_span_starts(text, word->text))
			return word;
	return NULL;
}

/* YAJL rejects NaN and Infinity, so each is fed as a null, in a piece of its own. */
static int take_to_python_word(void *context, struct tmt_span *out, struct tmt_error *err)
{
	struct python_text *text = context;
	struct tmt_span rest = text->rest;
	const struct python_word *word = python_word_at(rest);
	size_t len = word ? strlen(word->text) : 0;
	for (bool in_string = false; !word && len < rest.len; len++) {
		if (!in_string && python_word_at(tmt_span_after(rest, len)))
			break;
		in_string ^= rest.bytes[len] == '"';
		len += in_string && rest.bytes[len] == '\\' && len + 1 < rest.len;
	}
	text->parser.null_value = word ? &word->value : NULL;
	text->rest = tmt_span_after(rest, len);
	*out = word ? TMT_SPAN("null") : (struct tmt_span){ rest.bytes, len };
	return 0;
}

int tmt_json_parse_python(struct tmt_span json, struct tmt_buffer *out, struct tmt_error *err)
{
	struct python_text text = { .parser.out = out, .rest = json };
	return parse(&text.parser, take_to_python_word, &text, err);
}

static int take_all(void *text, struct tmt_span *out, struct tmt_error *err)
{
	*out = *(struct tmt_span *)text;
	*(struct tmt_span *)text = TMT_NO_SPAN;
	return 0;
}

int tmt_json_parse(struct tmt_span json, struct tmt_buffer *out, struct tmt_error *err)
{
	return tmt_json_parse_pieces(take_all, &json, out, err);
}
