#include "source/url.h"

#include <ctype.h>

#define DIGITS "0123456789"
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS

/* What follows "scheme://", or NULL. */
static const char *after_scheme(const char *source)
{
	size_t len = strspn(source, ALPHANUMERIC "+");
	return len > 1 && strncmp(source + len, "://", 3) == 0 ? source + len + 3 : NULL;
}

bool tmt_is_url(const char *source)
{
	return after_scheme(source);
}

const char *tmt_url_host(const char *url)
{
	const char *authority = strstr(url, "://") + 3;
	size_t len = strcspn(authority, "/?#");
	const char *at = memrchr(authority, '@', len), *colon = memchr(authority, ':', len);
	/* A password may have been typed with a slash in it. Then no port follows the colon. */
	if (!at && colon && *authority != '[' &&
	    (colon + 1 == authority + len ||
	     colon + 1 + strspn(colon + 1, DIGITS) < authority + len))
		at = strrchr(colon, '@');
	return at ? at + 1 : authority;
}

const char *tmt_url_add_public(struct tmt_buffer *out, const char *source)
{
	const char *rest = after_scheme(source);
	/* On the hub, "@" starts a revision. */
	bool is_hub = strncasecmp(source, "hf:", 3) == 0;
	if (!rest || (is_hub && rest[strcspn(rest, ":/")] != ':')) {
		tmt_buffer_add_string(out, source);
		return tmt_buffer_string(out);
	}
	tmt_buffer_add(out, source, (size_t)(rest - source));
	rest = tmt_url_host(source);
	/* S3 has no queries, and a key may hold any character. */
	tmt_buffer_add(out, rest, strcspn(rest, strncasecmp(source, "s3:", 3) == 0 ? "" : "?#"));
	return tmt_buffer_string(out);
}

void tmt_url_add_encoded(struct tmt_buffer *out, const char *text, const char *also_plain)
{
	for (; *text; text++)
		if (strchr(ALPHANUMERIC "-._~", *text) || strchr(also_plain, *text))
			tmt_buffer_add_byte(out, (uint8_t)*text);
		else
			tmt_buffer_printf(out, "%%%02X", (uint8_t)*text);
}

void tmt_url_add_decoded(struct tmt_buffer *out, struct tmt_span text)
{
	for (size_t i = 0; i < text.len; i++) {
		const char *at = text.bytes + i;
		bool is_escape = *at == '%' && i + 2 < text.len && isxdigit((uint8_t)at[1]) &&
				 isxdigit((uint8_t)at[2]);
		unsigned byte = is_escape ? strtoul((char[]){ at[1], at[2], 0 }, NULL, 16) : 0;
		tmt_buffer_add_byte(out, byte ? byte : (uint8_t)*at);
		i += byte ? 2 : 0;
	}
}
