/* The ways to name a place on the Hugging Face hub: hf:// URLs, and links from its web pages. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

struct tmt_hub_location {
	const char *kind;	/* "models", "datasets", "spaces", "kernels" or "buckets" */
	const char *repository; /* needs no percent-encoding */
	const char *revision;	/* NULL if none is given */
	const char *path;
	const char *name; /* an hf:// URL without the path, or a slash at its end */
	bool is_download; /* whether it was a link with /resolve/ */
};

/* HF_ENDPOINT, or its default. */
const char *tmt_hub_endpoint(void);

/* Whether an http or https URL shows a repository, or a file or folder in one, on the hub. */
bool tmt_hub_is_link(const char *url);

/* Takes an hf:// URL or such a link. The strings belong to `arena`. */
int tmt_hub_locate(const char *url, struct tmt_arena *arena, struct tmt_hub_location *out,
		   struct tmt_error *err);

/* People also replace only the host of a link with hf://. If the path of an hf:// URL can be read
 * as "blob/REVISION/PATH" or the like, changes the location to that and returns 1; else 0. */
int tmt_hub_reread_as_link(struct tmt_hub_location *location, struct tmt_arena *arena,
			   struct tmt_error *err);

static inline bool tmt_hub_is_bucket(const struct tmt_hub_location *location)
{
	return strcmp(location->kind, "buckets") == 0;
}
