#include "stream/runtime.h"

#include "stream/check.h"

/* Room for a few readers with windows of the usual size, however small the cache is. */
#define MIN_DECODER_LIMIT (12 * TMT_MIB)

struct tmt_runtime *tmt_runtime_new(uint64_t cache_size)
{
	struct tmt_runtime *runtime = calloc(1, sizeof(*runtime));
	if (!runtime)
		return NULL;
	runtime->cache = tmt_cache_new(cache_size);
	runtime->workers = tmt_workers_new();
	pthread_mutex_init(&runtime->verdicts_lock, NULL);
	pthread_mutex_init(&runtime->decoders.lock, NULL);
	TAILQ_INIT(&runtime->decoders.streams);
	runtime->decoders.limit = tmt_max(cache_size / 4 * 3, MIN_DECODER_LIMIT);
	if (!tmt_table_init(&runtime->verdicts) || !runtime->cache || !runtime->workers) {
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
	tmt_verdicts_free(&runtime->verdicts);
	tmt_cache_free(runtime->cache);
	free(runtime);
}
