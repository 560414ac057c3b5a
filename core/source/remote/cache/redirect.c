#include "source/remote/cache/redirect.h"

#include "source/remote/http/http.h"

/* A fetch that has stalled holds up the others for this long at most. */
enum { MAX_WAIT_MS = 3000, POLL_MS = 2 };

void tmt_redirect_init(struct tmt_redirect *redirect, struct tmt_fetcher *fetcher)
{
	*redirect = (struct tmt_redirect){ .fetcher = fetcher };
	pthread_mutex_init(&redirect->lock, NULL);
}

void tmt_redirect_free(struct tmt_redirect *redirect)
{
	if (redirect->url)
		tmt_fetcher_release(redirect->fetcher, strlen(redirect->url) + 1);
	free(TMT_TAKE(redirect->url));
}

static bool get_or_claim(struct tmt_redirect *redirect, struct tmt_buffer *out, bool *has_claim)
{
	TMT_LOCKED(&redirect->lock);
	if (redirect->url)
		tmt_buffer_add_string(out, redirect->url);
	else if (!redirect->is_claimed)
		redirect->is_claimed = *has_claim = true;
	return redirect->url || *has_claim;
}

int tmt_redirect_get(struct tmt_redirect *redirect, const atomic_bool *cancelled,
		     struct tmt_buffer *out, bool *has_claim, struct tmt_error *err)
{
	uint64_t deadline = tmt_now_ms() + MAX_WAIT_MS;
	while (!get_or_claim(redirect, out, has_claim) && tmt_now_ms() < deadline)
		TMT_TRY(tmt_pause(POLL_MS, cancelled, err));
	return tmt_buffer_check(out, err);
}

/* A cached URL is not replaced: `url` may be an older one that has expired since. */
static void keep(struct tmt_redirect *redirect, struct tmt_span url)
{
	TMT_LOCKED(&redirect->lock);
	if (redirect->url || url.len == 0)
		return;
	TMT_AUTOFREE char *copy = strndup(url.bytes, url.len);
	if (copy && tmt_fetcher_reserve(redirect->fetcher, strlen(copy) + 1))
		redirect->url = TMT_TAKE(copy);
}

void tmt_redirect_set(struct tmt_redirect *redirect, bool *has_claim, struct tmt_span url)
{
	keep(redirect, url);
	tmt_redirect_release(redirect, has_claim);
}

void tmt_redirect_release(struct tmt_redirect *redirect, bool *has_claim)
{
	TMT_LOCKED(&redirect->lock);
	redirect->is_claimed &= !*has_claim;
	*has_claim = false;
}

void tmt_redirect_forget(struct tmt_redirect *redirect, const char *url)
{
	TMT_LOCKED(&redirect->lock);
	if (redirect->url && strcmp(redirect->url, url) == 0)
		tmt_redirect_free(redirect);
}
