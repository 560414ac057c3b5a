/* Parses ISO 8601 times, which curl_getdate() does not know. */
#include "source/remote/iso_time.h"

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
