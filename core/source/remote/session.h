/* What a tmt_remote is made of, for the files of this directory. */
#pragma once

#include "source/remote/readahead.h"
#include "source/remote/service.h"

struct tmt_remote {
	const char *name;
	struct tmt_service *service;
	struct tmt_disk_cache *cache;
	struct tmt_fetcher *fetcher;
	struct tmt_readahead readahead;
	_Atomic uint64_t *bytes_fetched;
	struct tmt_listing top; /* of the directory that the URL names */
};
