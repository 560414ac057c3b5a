#include "stream/runtime.h"

#include "stream/check.h"

struct tmt_runtime *tmt_runtime_new(uint64_t cache_size)
{
	struct tmt_runtime *runtime = calloc(1, sizeof(*runtime));
	if (!runtime)
		return NULL;
	runtime->cache = tmt_cache_new(cache_size);
	runtime->workers = tmt_workers_new();
	runtime->verdicts = tmt_verdicts_new();
	tmt_decoder_pool_init(&runtime->decoders, cache_size);
	if (!runtime->cache || !runtime->workers || !runtime->verdicts) {
		tmt_runtime_free(runtime);
		return NULL;
	}
	return runtime;
}

void tmt_runtime_free(struct tmt_runtime *runtime)
{
	if (!runtime)
		return;
	tmt_workers_free(runtime->workers);
	tmt_verdicts_free(runtime->verdicts);
	tmt_cache_free(runtime->cache);
	free(runtime);
}
