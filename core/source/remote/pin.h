/* The first request for a file, which settles the version that all later ones must agree with.
 *
 * It asks for the first block. The disk cache remembers the outcome, so that the next mount can
 * ask whether that still holds, and for an immutable file need not ask at all. A file whose changes
 * would not show in the server's answers is downloaded in one piece. */
#pragma once

#include "source/remote/http/version.h"
#include "source/remote/internal.h"

struct tmt_pin {
	struct tmt_version version;
	struct tmt_cached_file cached;
	bool is_shared; /* whether other mounts can tell this version, and use its blocks */
	uint64_t stamp; /* as in tmt_source */
	int whole_fd;	/* the file, if it had to be downloaded whole; else -1 */
	struct tmt_buffer start;     /* the first block, if that came */
	struct tmt_buffer final_url; /* after redirects; empty if no request was made */
};

/* Whatever the outcome, the pin must be freed. `name` is for warnings. */
int tmt_pin_file(struct tmt_remote *remote, const char *path, const char *name, struct tmt_pin *pin,
		 struct tmt_error *err);
void tmt_pin_free(struct tmt_pin *pin);
