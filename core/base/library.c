#include "base/library.h"

#include <dlfcn.h>

int tmt_library_load(const char *library, const char *name, void **slot, struct tmt_error *err)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	TMT_LOCKED(&lock);
	if (*slot)
		return 0;
	void *handle = dlopen(library, RTLD_LAZY);
	if (!handle || !(*slot = dlsym(handle, name)))
		return tmt_fail(err, ENOTSUP, "it needs a library: %s", dlerror());
	return 0;
}
