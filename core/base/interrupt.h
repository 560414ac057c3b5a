/* Lets a long wait end early when the request that it serves has been cancelled. */
#pragma once

#include "base/error.h"

/* Until it is called again with NULL, tmt_interrupt_check() on this thread asks `is_cancelled`. */
void tmt_interrupt_watch(bool (*is_cancelled)(void *context), void *context);

/* How often a wait should call tmt_interrupt_check(). */
enum { TMT_INTERRUPT_POLL_MS = 50 };

/* -EINTR if the request was cancelled, but not in the first second of a watch. Any signal that a
 * reader catches interrupts its request, and few programs expect EINTR from a file. */
int tmt_interrupt_check(struct tmt_error *err);

/* pthread_cond_wait() that may wake early, and fails as tmt_interrupt_check() does. */
int tmt_interruptible_wait(pthread_cond_t *condition, pthread_mutex_t *mutex,
			   struct tmt_error *err);

/* pthread_mutex_lock() that fails in the same way. */
int tmt_interruptible_lock(pthread_mutex_t *mutex, struct tmt_error *err);

/* TMT_LOCKED() for a mutex whose holder may be waiting for a server. May return -EINTR. */
#define TMT_TRY_LOCKED(mutex, err)                                                                 \
	TMT_TRY(tmt_interruptible_lock((mutex), (err)));                                           \
	TMT_CLEANUP(tmt_unlock_at) __attribute__((unused)) pthread_mutex_t *held_ = (mutex)
