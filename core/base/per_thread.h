/* Thread-local objects that are made on first use and destroyed when their thread ends. */
#pragma once

#include "base/util.h"

#include <stdatomic.h>

/* Declare one as a static, with `make` and `destroy` set. */
struct tmt_per_thread {
	void *(*make)(void);
	void (*destroy)(void *object);
	atomic_bool has_key;
	pthread_key_t key;
};

/* The calling thread's object, or NULL if it cannot be made. */
void *tmt_per_thread_get(struct tmt_per_thread *slot);

/* Destroys the calling thread's object, so that the next use makes a new one. */
void tmt_per_thread_reset(struct tmt_per_thread *slot);
