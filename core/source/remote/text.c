#include "source/remote/text.h"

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
