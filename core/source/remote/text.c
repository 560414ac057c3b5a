#include "source/remote/text.h"

#include <expat.h>
#include <limits.h>

bool tmt_take_until(struct tmt_span *text, const char *delimiters, struct tmt_span *out)
{
	*out = (struct tmt_span){ text->bytes, 0 };
	while (out->len < text->len &&
	       !tmt_span_has(tmt_span_of(delimiters), text->bytes[out->len]))
		out->len++;
	bool is_found = out->len < text->len;
	*text = tmt_span_after(*text, out->len + is_found);
	return is_found;
}

const char *tmt_find_word(struct tmt_span text, const char *const *words)
{
	while (*words && !tmt_span_is(text, *words))
		words++;
	return *words;
}

bool tmt_is_yes(const char *value)
{
	return value && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 ||
			 strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0);
}

bool tmt_has_control_character(struct tmt_span value)
{
	return tmt_utf8_printable_prefix(value) < value.len;
}

time_t tmt_parse_iso_time(struct tmt_span text)
{
	char copy[TMT_SHOW_MAX];
	struct tm parts = { 0 }, zone = { 0 };
	const char *rest =
		text.bytes ? strptime(tmt_span_show(text, copy), "%Y-%m-%d", &parts) : NULL;
	if (!rest || !*rest || !strchr("Tt ", *rest) || !(rest = strptime(rest + 1, "%T", &parts)))
		return 0;
	strptime(rest + strspn(rest, ".0123456789"), "%z", &zone);
	return timegm(&parts) - zone.tm_gmtoff;
}

struct walk {
	tmt_xml_visitor *visit;
	void *context;
	struct tmt_error *err;
	int rc;
	struct tmt_buffer path, text;
};

static void enter(void *context, const char *name, const char **attributes)
{
	struct walk *walk = context;
	tmt_buffer_printf(&walk->path, "/%s", name);
	walk->text.len = 0;
}

static void add_text(void *context, const char *text, int len)
{
	tmt_buffer_add(&((struct walk *)context)->text, text, (size_t)len);
}

static void leave(void *context, const char *name)
{
	struct walk *walk = context;
	if (walk->rc == 0 && (walk->path.failed || walk->text.failed))
		walk->rc = tmt_fail_memory(walk->err);
	if (walk->rc < 0)
		return;
	walk->rc = walk->visit(walk->context, tmt_buffer_string(&walk->path),
			       tmt_buffer_span(&walk->text), walk->err);
	walk->path.len -= strlen(name) + 1;
	walk->text.len = 0;
}

int tmt_xml_walk(struct tmt_span document, tmt_xml_visitor *visit, void *context,
		 struct tmt_error *err)
{
	assert(document.len <= INT_MAX);
	XML_Parser parser = XML_ParserCreate(NULL);
	if (!parser)
		return tmt_fail_memory(err);
	struct walk walk = { .visit = visit, .context = context, .err = err };
	XML_SetUserData(parser, &walk);
	XML_SetElementHandler(parser, enter, leave);
	XML_SetCharacterDataHandler(parser, add_text);
	if (XML_Parse(parser, document.bytes, (int)document.len, true) != XML_STATUS_OK &&
	    walk.rc == 0)
		walk.rc = tmt_fail(err, EIO, "the server's answer is not XML");
	XML_ParserFree(parser);
	tmt_buffer_free(&walk.path);
	tmt_buffer_free(&walk.text);
	return walk.rc;
}
