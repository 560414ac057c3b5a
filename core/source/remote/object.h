/* A remote file as a source. Every answer is compared with the pinned version before a byte of it
 * is taken, so a read gives the old bytes or fails, and no failure needs to be remembered. */
#pragma once

#include "source/remote/internal.h"

/* `path` is as the service takes it. The source must go before the remote does. */
int tmt_object_open(struct tmt_remote *remote, const char *path, struct tmt_source **out,
		    struct tmt_error *err);
