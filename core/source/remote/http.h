/* GET requests through libcurl, one attempt at a time. Thread-safe; connections are reused.
 *
 * Redirects are followed here rather than by libcurl, which would take our headers along to other
 * hosts. No message holds a URL but for its origin. */
#pragma once

#include "base/buffer.h"

#include <stdatomic.h>

struct tmt_http;

/* Sent to `origin` and nowhere else. Each of the others may be NULL. */
struct tmt_credentials {
	const char *origin; /* as tmt_http_add_origin() writes it */
	const char *user, *password;
	bool may_use_netrc;
	const char *signing_region; /* if set, user and password are AWS keys, to sign with */
	const char *header;	    /* a whole line, without its end */
};

struct tmt_reply {
	long status;		   /* 0 if no answer came */
	struct tmt_buffer url;	   /* that was asked last */
	bool is_from_elsewhere;	   /* whether that is not at the credentials' origin */
	struct tmt_buffer headers; /* lines */
	struct tmt_buffer excuse;  /* the start of a refusal's body */
};

void tmt_reply_free(struct tmt_reply *reply);
#define TMT_REPLY(name) TMT_CLEANUP(tmt_reply_free) struct tmt_reply name = { 0 }

/* A header's value, or an absent span. */
struct tmt_span tmt_reply_header(const struct tmt_reply *reply, const char *name);

/* The time in a header, or 0. */
time_t tmt_reply_time(const struct tmt_reply *reply, const char *name);

enum { TMT_HTTP_ENOUGH = 1 };

struct tmt_request {
	const char *url;
	uint64_t offset, len;	      /* of the range; no range is asked for if `len` is 0 */
	const char *unless_etag;      /* NULL, or for If-None-Match */
	const atomic_bool *cancelled; /* may be NULL */

	/* For a status of 2xx, 304 or 416: `begin`, which may be NULL, once; then `take` for each
	 * piece of the body. Either may fail the request, or end it with TMT_HTTP_ENOUGH. */
	int (*begin)(void *context, const struct tmt_reply *reply, struct tmt_error *err);
	int (*take)(void *context, struct tmt_span bytes, struct tmt_error *err);
	void *context;
};

/* Loads libcurl. `authorities` is a file of certificates to trust, or NULL for the usual ones. */
int tmt_http_new(const char *authorities, struct tmt_http **out, struct tmt_error *err);
void tmt_http_free(struct tmt_http *http); /* takes NULL too */

/* Adds "scheme://host:port" as libcurl reads it in an http or https URL. */
int tmt_http_add_origin(struct tmt_buffer *out, const char *url, struct tmt_error *err);

/* Returns -EAGAIN for a failure that may pass, -ENOENT or -EACCES for such a status, -EINTR if it
 * is interrupted or cancelled, and -EIO for most else. */
int tmt_http_get(struct tmt_http *http, const struct tmt_credentials *credentials,
		 const struct tmt_request *request, struct tmt_reply *reply, struct tmt_error *err);

/* Call it after -EAGAIN, with the count of failures in a row, which it advances. Waits as long as
 * is due and returns 0, or gives up with -EIO or -EINTR. A Retry-After in the reply holds back
 * every request. */
int tmt_http_back_off(struct tmt_http *http, unsigned *failures, const struct tmt_request *request,
		      const struct tmt_reply *reply, struct tmt_error *err);
