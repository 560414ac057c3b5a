/* Stands in for this folder in a build with -Dremote=disabled, where every URL is refused. */
#include "source/remote.h"

int tmt_remote_connect(const char *url, const struct tmt_remote_setup *setup,
		       struct tmt_remote **out, struct tmt_source **source, struct tmt_error *err)
{
	return tmt_fail(err, ENOTSUP, "this tensormount was built without support for URLs");
}

const char *tmt_remote_cache_directory(const struct tmt_remote *remote)
{
	return NULL;
}

void tmt_remote_stop(struct tmt_remote *remote)
{
}

void tmt_remote_free(struct tmt_remote *remote)
{
}
