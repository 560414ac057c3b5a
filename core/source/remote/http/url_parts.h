/* An http or https URL, taken apart by libcurl, so that we read it just as the transfer will. */
#pragma once

#include "base/error.h"

/* All are still percent-encoded. */
struct tmt_url_parts {
	char *origin; /* "scheme://host[:port]", without a default port */
	char *path;   /* starts with a slash */
	char *query;  /* without the "?"; NULL if there is none */
	char *user;   /* NULL if there is none */
};

/* -EINVAL if it is no such URL; the message does not repeat it. `out` must be freed either way. */
int tmt_url_parse(const char *url, struct tmt_url_parts *out, struct tmt_error *err);

void tmt_url_parts_free(struct tmt_url_parts *parts);
#define TMT_URL_PARTS(name) TMT_CLEANUP(tmt_url_parts_free) struct tmt_url_parts name = { 0 }

/* "host[:port]", as in the Host header. */
static inline const char *tmt_url_authority(const struct tmt_url_parts *parts)
{
	return strchr(parts->origin, ':') + strlen("://");
}
