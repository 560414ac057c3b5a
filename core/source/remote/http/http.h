/* GET requests through libcurl, one exchange at a time. Thread-safe; connections are reused.
 *
 * Redirects are left to the caller, since libcurl would take our headers along to other hosts. No
 * message holds a URL. */
#pragma once

#include "source/remote/http/reply.h"

#include <stdatomic.h>

struct tmt_http;

/* Each of the strings may be NULL. */
struct tmt_credentials {
	const char *user, *password;
	bool may_use_netrc;
	const char *headers; /* lines, each ending in a newline */
};

enum { TMT_HTTP_ENOUGH = 1 };

struct tmt_request {
	const char *url;
	bool is_resolved;	      /* whether earlier redirects have ended at `url` */
	uint64_t offset, len;	      /* of the range; no range is asked for if `len` is 0 */
	const char *if_none_match;    /* an ETag, or NULL */
	const atomic_bool *cancelled; /* may be NULL */

	/* For a status of 2xx, 304 or 416: `begin`, which may be NULL, once; then `take` for each
	 * piece of the body. Either may fail the request, or end it with TMT_HTTP_ENOUGH. */
	int (*begin)(void *context, const struct tmt_reply *reply, struct tmt_error *err);
	int (*take)(void *context, struct tmt_span bytes, struct tmt_error *err);
	void *context;
};

/* Sleeps, but fails with -EINTR once the thread is interrupted or `*cancelled` is set. That pointer
 * may be NULL. */
int tmt_pause(uint64_t ms, const atomic_bool *cancelled, struct tmt_error *err);

/* Loads libcurl. `ca_bundle` is a file of certificates to trust, or NULL for the usual ones. */
int tmt_http_new(const char *ca_bundle, struct tmt_http **out, struct tmt_error *err);
void tmt_http_free(struct tmt_http *http); /* takes NULL too */

/* Waits until a Retry-After of an earlier reply has passed. Call it before signing a request. */
int tmt_http_await_retry_after(struct tmt_http *http, const struct tmt_request *request,
			       struct tmt_error *err);

/* A redirect is a success, with the reply's `location` set. Returns -EAGAIN for a failure that may
 * pass, -ENOENT or -EACCES for such a status, -EINTR if it is interrupted or cancelled, and -EIO
 * for most else. */
int tmt_http_get(struct tmt_http *http, const struct tmt_credentials *credentials,
		 const struct tmt_request *request, struct tmt_reply *reply, struct tmt_error *err);

/* How often a request has been repeated. It starts as zeros. */
struct tmt_retries {
	unsigned after_failure, after_correction;
};

/* Call it after -EAGAIN. Waits as long as is due and returns 0, or gives up with -EIO or -EINTR. A
 * Retry-After in the reply holds back every request. A long wait is logged. */
int tmt_http_back_off(struct tmt_http *http, struct tmt_retries *retries,
		      const struct tmt_request *request, const struct tmt_reply *reply,
		      struct tmt_error *err);

/* A URL as libcurl, and so the transfer, reads it. All parts are still percent-encoded. */
struct tmt_url_parts {
	char *origin; /* "scheme://host[:port]", without a default port */
	char *path;   /* starts with a slash */
	char *query;  /* without the "?"; NULL if there is none */
	char *user;   /* NULL if there is none */
};

/* -EINVAL unless it is an http or https URL. `out` must be freed either way. */
int tmt_url_parse(const char *url, struct tmt_url_parts *out, struct tmt_error *err);

void tmt_url_parts_free(struct tmt_url_parts *parts);
#define TMT_URL_PARTS(name) TMT_CLEANUP(tmt_url_parts_free) struct tmt_url_parts name = { 0 }

/* "host[:port]", as in the Host header. */
static inline const char *tmt_url_authority(const struct tmt_url_parts *parts)
{
	return strchr(parts->origin, ':') + strlen("://");
}
