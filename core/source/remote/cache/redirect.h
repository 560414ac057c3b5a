/* The URL at which a file's redirects end, cached for all its fetches. Thread-safe.
 *
 * Following the redirects may cost quota, so while the URL is unknown one fetch claims the job of
 * finding it, and the others wait. */
#pragma once

#include "source/remote/cache/fetcher.h"

struct tmt_redirect {
	struct tmt_fetcher *fetcher; /* whose memory `url` counts against */
	pthread_mutex_t lock;	     /* for the rest */
	char *url;		     /* NULL while it is unknown */
	bool is_claimed;
};

void tmt_redirect_init(struct tmt_redirect *redirect, struct tmt_fetcher *fetcher);
void tmt_redirect_free(struct tmt_redirect *redirect);

/* Adds the URL to `out`. If it adds nothing, the caller must follow the redirects itself and then
 * release the claim. `*has_claim` starts as false. Fails as tmt_pause() does. */
int tmt_redirect_get(struct tmt_redirect *redirect, const atomic_bool *cancelled,
		     struct tmt_buffer *out, bool *has_claim, struct tmt_error *err);

/* Caches a URL that has worked, and releases the claim. */
void tmt_redirect_set(struct tmt_redirect *redirect, bool *has_claim, struct tmt_span url);

/* Does nothing if the claim is not held. */
void tmt_redirect_release(struct tmt_redirect *redirect, bool *has_claim);

/* Drops a URL that has failed, unless another has replaced it already. */
void tmt_redirect_forget(struct tmt_redirect *redirect, const char *url);
