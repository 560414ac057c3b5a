/* The status and headers of an HTTP reply, and the body if it is an error. */
#pragma once

#include "base/buffer.h"

struct tmt_reply {
	long status;		      /* 0 if no answer came */
	struct tmt_buffer url;	      /* that was asked */
	struct tmt_buffer headers;    /* lines */
	struct tmt_buffer location;   /* where a redirect leads, as a whole URL; else empty */
	struct tmt_buffer error_body; /* the start of a refusal's body */

	/* These are set by the service. */
	bool is_cross_origin; /* whether `url` is not at the service's origin */
	bool is_corrected;    /* whether the cause of the refusal is gone, as with new keys */
};

void tmt_reply_free(struct tmt_reply *reply);
#define TMT_REPLY(name) TMT_CLEANUP(tmt_reply_free) struct tmt_reply name = { 0 }

/* The value of the first header of that name, or an absent span. */
struct tmt_span tmt_reply_header(const struct tmt_reply *reply, const char *name);

/* The time in a header, in any of HTTP's three forms, or 0. */
time_t tmt_reply_time(const struct tmt_reply *reply, const char *name);

/* The target of the link with rel="next" as it is written, or an absent span. */
struct tmt_span tmt_reply_next_link(const struct tmt_reply *reply);

/* The seconds to wait that Retry-After asks for, or 0. */
uint64_t tmt_reply_retry_after(const struct tmt_reply *reply);

/* The seconds until every quota that RateLimit reports as used up has been reset, or 0. */
uint64_t tmt_reply_quota_reset(const struct tmt_reply *reply);
