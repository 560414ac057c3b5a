#include "base/per_thread.h"

static bool make_key(struct tmt_per_thread *slot)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	TMT_LOCKED(&lock);
	if (!slot->has_key)
		slot->has_key = pthread_key_create(&slot->key, slot->destroy) == 0;
	return slot->has_key;
}

void *tmt_per_thread_get(struct tmt_per_thread *slot)
{
	if (!slot->has_key && !make_key(slot))
		return NULL;
	void *object = pthread_getspecific(slot->key);
	if (object)
		return object;
	object = slot->make();
	if (object && pthread_setspecific(slot->key, object) != 0) {
		slot->destroy(object);
		return NULL;
	}
	return object;
}

void tmt_per_thread_reset(struct tmt_per_thread *slot)
{
	void *object = slot->has_key ? pthread_getspecific(slot->key) : NULL;
	if (object) {
		pthread_setspecific(slot->key, NULL);
		slot->destroy(object);
	}
}
