#include "source/url.h"

#include <ctype.h>

#define DIGITS "0123456789"
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS

bool tmt_is_url(const char *source)
{
	size_t len = strspn(source, ALPHANUMERIC "+");
	return len > 1 && strncmp(source + len, "://", 3) == 0;
}

static const char *after_credentials(const char *authority)
{
	size_t len = strcspn(authority, "/?#");
	const char *at = memrchr(authority, '@', len), *colon = memchr(authority, ':', len);
	/* A password may have been typed with "/", "?" or "#" in it. Then no port follows the
	 * colon. */
	if (!at && colon && *authority != '[' &&
	    (colon + 1 == authority + len ||
	     colon + 1 + strspn(colon + 1, DIGITS) < authority + len) &&
	    (at = strchr(colon, '@')))
		at = memrchr(at, '@', strcspn(at, "/?#"));
	return at ? at + 1 : authority;
}

const char *tmt_url_host(const char *url)
{
	return after_credentials(strstr(url, "://") + strlen("://"));
}

/* What follows "scheme://", even if that is mistyped or has something before it; or NULL. */
static const char *after_any_scheme(const char *source)
{
	const char *mark = strstr(source, "://");
	if (strncasecmp(source, "http:/", 6) == 0 || strncasecmp(source, "https:/", 7) == 0)
		mark = strchr(source, ':');
	return mark ? mark + 1 + strspn(mark + 1, "/") : NULL;
}

const char *tmt_url_add_public(struct tmt_buffer *out, const char *source)
{
	const char *rest = after_any_scheme(source);
	if (!rest) {
		tmt_buffer_add_string(out, source);
		return tmt_buffer_string(out);
	}
	tmt_buffer_add(out, source, (size_t)(rest - source));
	/* On the hub, "@" starts a revision. */
	bool is_hub = strncasecmp(source, "hf:", 3) == 0;
	if (!is_hub || rest[strcspn(rest, ":/")] == ':')
		rest = after_credentials(rest);
	size_t len = strcspn(rest, "?#");
	/* On the hub and in S3 a name may hold "?" or "#", so drop only what looks like a query. */
	if (is_hub || strncasecmp(source, "s3:", 3) == 0)
		len = strchr(strchrnul(rest, '?'), '=') ? strcspn(rest, "?") : strlen(rest);
	tmt_buffer_add(out, rest, len);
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

const char *tmt_url_decode(struct tmt_arena *arena, struct tmt_span text)
{
	char *out = tmt_arena_alloc(arena, text.len + 1, 1);
	for (size_t i = 0, len = 0; out && i < text.len; i++) {
		const char *at = text.bytes + i;
		bool is_escape = *at == '%' && i + 2 < text.len && isxdigit((uint8_t)at[1]) &&
				 isxdigit((uint8_t)at[2]);
		unsigned byte = is_escape ? strtoul((char[]){ at[1], at[2], 0 }, NULL, 16) : 0;
		out[len++] = byte ? (char)byte : *at;
		i += byte ? 2 : 0;
	}
	return out;
}
