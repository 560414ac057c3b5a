#include "source/remote/http/libcurl.h"

#include <dlfcn.h>

struct tmt_curl tmt_curl;

#define SYMBOL(name) { "curl_" #name, &tmt_curl.name },

static const struct {
	const char *name;
	void *slot;
} symbols[] = { TMT_CURL_FUNCTIONS(SYMBOL) };

int tmt_curl_load(struct tmt_error *err)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	static bool is_loaded;
	TMT_LOCKED(&lock);
	if (is_loaded)
		return 0;
	void *library = dlopen("libcurl.so.4", RTLD_LAZY);
	if (!library)
		return tmt_fail(err, ENOTSUP, "this URL needs a library: %s", dlerror());
	TMT_FOR_ARRAY(symbol, symbols) {
		void *address = dlsym(library, symbol->name);
		if (!address)
			return tmt_fail(err, ENOTSUP, "libcurl is too old: it lacks %s",
					symbol->name);
		memcpy(symbol->slot, &address, sizeof(address));
	}
	is_loaded = tmt_curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
	return is_loaded ? 0 : tmt_fail(err, ENOTSUP, "libcurl does not start");
}
