/* What a tmt_remote is made of, for the files of this directory. */
#pragma once

#include "source/remote/readahead.h"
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
	/* Of the directory that the URL names, until it is first asked for. */
	struct tmt_listing top;
	atomic_bool has_top;
};
