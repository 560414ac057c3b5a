/* Takes the place of this directory in a build with -Dremote=disabled. No remote can be made, so
 * nothing else is ever given one. */
#include "source/remote.h"

static int refuse(struct tmt_error *err)
{
	return tmt_fail(err, ENOTSUP, "this tensormount was built without support for URLs");
}

int tmt_remote_new(const char *url, const struct tmt_remote_setup *setup, struct tmt_remote **out,
		   struct tmt_source **file, struct tmt_error *err)
{
	return refuse(err);
}

const char *tmt_remote_name(const struct tmt_remote *remote)
{
	return "";
}

struct timespec tmt_remote_mtime(const struct tmt_remote *remote)
{
	return (struct timespec){ 0 };
}

const char *tmt_remote_cache_directory(const struct tmt_remote *remote)
{
	return NULL;
}

int tmt_remote_list(struct tmt_remote *remote, const char *name, tmt_remote_visitor *visit,
		    void *context, struct tmt_error *err)
{
	return refuse(err);
}

int tmt_remote_open(struct tmt_remote *remote, const char *name, struct tmt_source **out,
		    struct tmt_error *err)
{
	return refuse(err);
}

void tmt_remote_stop(struct tmt_remote *remote)
{
}

void tmt_remote_free(struct tmt_remote *remote)
{
}
