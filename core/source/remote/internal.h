/* What remote.c, object.c and pin.c share. It is private to this folder. */
#pragma once

#include "source/remote/cache/readahead.h"
#include "source/remote/http/version.h"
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

/* Opens a file by its path at the service. The source must go before the remote does. */
int tmt_object_open(struct tmt_remote *remote, const char *path, struct tmt_source **out,
		    struct tmt_error *err);

/* The version of a file that all answers must agree with. */
struct tmt_pin {
	struct tmt_version version;
	struct tmt_cached_file cached;
	bool is_shared; /* whether other mounts can tell this version, and use its blocks */
	uint64_t stamp; /* as in tmt_source */
	int whole_fd;	/* the file, if it had to be downloaded whole; else -1 */
	struct tmt_source *local_copy; /* set if the file is on this machine already */
	struct tmt_buffer start;       /* the first block, if that came */
	struct tmt_buffer final_url;   /* after redirects; empty if no request was made */
};

/* Whatever the outcome, the pin must be freed. `name` is for warnings. */
int tmt_pin_file(struct tmt_remote *remote, const char *path, const char *name, struct tmt_pin *pin,
		 struct tmt_error *err);
void tmt_pin_free(struct tmt_pin *pin);
