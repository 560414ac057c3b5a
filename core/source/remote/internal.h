/* The definition of struct tmt_remote, which is private to this folder. */
#pragma once

#include "source/remote/cache/readahead.h"
#include "source/remote/service.h"

struct tmt_remote {
	/* Named by the URL without its secrets. The remote holds a reference, so it is never
	 * destroyed, and it is handed out only if the URL names a directory. */
	struct tmt_source directory;
	struct tmt_service *service;
	struct tmt_disk_cache *cache;
	struct tmt_fetcher *fetcher;
	struct tmt_readahead readahead;
	_Atomic uint64_t *bytes_fetched;
	/* The listing of that directory, which was fetched when it was opened. */
	struct tmt_listing top;
	atomic_size_t top_visited; /* how many of its entries, so that each is warned of once */
};
