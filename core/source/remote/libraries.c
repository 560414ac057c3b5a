#include "source/remote/libraries.h"

#include <dlfcn.h>

struct tmt_curl tmt_curl;
struct tmt_expat tmt_expat;

struct symbol {
	const char *name;
	void *address_at;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static int load(const char *file, const struct symbol *symbols, size_t count, struct tmt_error *err)
{
	void *library = dlopen(file, RTLD_LAZY);
	if (!library)
		return tmt_fail(err, ENOTSUP, "this URL needs a library: %s", dlerror());
	for (size_t i = 0; i < count; i++) {
		void *address = dlsym(library, symbols[i].name);
		if (!address)
			return tmt_fail(err, ENOTSUP, "%s is too old: it lacks %s", file,
					symbols[i].name);
		memcpy(symbols[i].address_at, &address, sizeof(address));
	}
	return 0;
}

#define CURL_SYMBOL(name) { "curl_" #name, &tmt_curl.name },
#define EXPAT_SYMBOL(name) { "XML_" #name, &tmt_expat.name },

int tmt_curl_load(struct tmt_error *err)
{
	static const struct symbol symbols[] = { TMT_CURL_FUNCTIONS(CURL_SYMBOL) };
	static bool is_loaded;
	TMT_LOCKED(&lock);
	if (is_loaded)
		return 0;
	TMT_TRY(load("libcurl.so.4", symbols, TMT_COUNT(symbols), err));
	is_loaded = tmt_curl.global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK;
	return is_loaded ? 0 : tmt_fail(err, ENOTSUP, "libcurl does not start");
}

int tmt_expat_load(struct tmt_error *err)
{
	static const struct symbol symbols[] = { TMT_EXPAT_FUNCTIONS(EXPAT_SYMBOL) };
	static bool is_loaded;
	TMT_LOCKED(&lock);
	if (!is_loaded)
		TMT_TRY(load("libexpat.so.1", symbols, TMT_COUNT(symbols), err));
	is_loaded = true;
	return 0;
}
