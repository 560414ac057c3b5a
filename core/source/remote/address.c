/* Keeps the address that a remote file's redirects lead to. */
#include "source/remote/address.h"

#include "source/remote/http.h"

/* A fetch that has stalled holds up the others for this long at most. */
enum { MAX_WAIT_MS = 3000, POLL_MS = 2 };

void tmt_address_init(struct tmt_address *address, struct tmt_fetcher *fetcher)
{
	*address = (struct tmt_address){ .fetcher = fetcher };
	pthread_mutex_init(&address->lock, NULL);
}

void tmt_address_free(struct tmt_address *address)
{
	if (address->url)
		tmt_fetcher_give_back(address->fetcher, strlen(address->url) + 1);
	free(TMT_TAKE(address->url));
}

static bool get_or_claim(struct tmt_address *address, struct tmt_buffer *out,
			 struct tmt_address_claim *claim)
{
	TMT_LOCKED(&address->lock);
	if (address->url)
		tmt_buffer_add_string(out, address->url);
	else if (!address->is_claimed)
		address->is_claimed = claim->is_held = true;
	return address->url || claim->is_held;
}

int tmt_address_get(struct tmt_address *address, const atomic_bool *cancelled,
		    struct tmt_buffer *out, struct tmt_address_claim *claim, struct tmt_error *err)
{
	uint64_t deadline = tmt_now_ms() + MAX_WAIT_MS;
	while (!get_or_claim(address, out, claim) && tmt_now_ms() < deadline)
		TMT_TRY(tmt_pause(POLL_MS, cancelled, err));
	return tmt_buffer_check(out, err);
}

/* An address that is known stays: `url` may be an older one that has expired since. */
static void keep(struct tmt_address *address, struct tmt_span url)
{
	TMT_LOCKED(&address->lock);
	if (address->url || url.len == 0)
		return;
	TMT_AUTOFREE char *copy = strndup(url.bytes, url.len);
	if (copy && tmt_fetcher_reserve(address->fetcher, strlen(copy) + 1))
		address->url = TMT_TAKE(copy);
}

void tmt_address_set(struct tmt_address *address, struct tmt_address_claim *claim,
		     struct tmt_span url)
{
	keep(address, url);
	tmt_address_release(address, claim);
}

void tmt_address_release(struct tmt_address *address, struct tmt_address_claim *claim)
{
	TMT_LOCKED(&address->lock);
	address->is_claimed &= !claim->is_held;
	claim->is_held = false;
}

void tmt_address_forget(struct tmt_address *address, const char *url)
{
	TMT_LOCKED(&address->lock);
	if (address->url && strcmp(address->url, url) == 0)
		tmt_address_free(address);
}
