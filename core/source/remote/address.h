/* Where a file's redirects have led, shared by all its fetches. Thread-safe.
 *
 * Following them again may cost quota, so while the address is unknown one fetch looks for it and
 * the others wait. */
#pragma once

#include "source/remote/fetcher.h"

struct tmt_address {
	struct tmt_fetcher *fetcher; /* whose memory `url` counts against */
	pthread_mutex_t lock;	     /* for the rest */
	char *url;		     /* NULL while it is unknown */
	bool is_claimed;
};

/* Held by the fetch that looks for the address. It starts as zeros. */
struct tmt_address_claim {
	bool is_held;
};

void tmt_address_init(struct tmt_address *address, struct tmt_fetcher *fetcher);
void tmt_address_free(struct tmt_address *address);

/* Adds the address to `out`, or adds nothing: then the caller is to follow the redirects, and must
 * release the claim afterwards. Fails as tmt_pause() does. */
int tmt_address_get(struct tmt_address *address, const atomic_bool *cancelled,
		    struct tmt_buffer *out, struct tmt_address_claim *claim, struct tmt_error *err);

/* Notes an address that has worked, and releases the claim. */
void tmt_address_set(struct tmt_address *address, struct tmt_address_claim *claim,
		     struct tmt_span url);

/* Does nothing if the claim is not held. */
void tmt_address_release(struct tmt_address *address, struct tmt_address_claim *claim);

/* Drops an address that has failed, unless another has replaced it already. */
void tmt_address_forget(struct tmt_address *address, const char *url);
