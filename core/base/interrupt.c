#include "base/interrupt.h"

enum { GRACE_MS = 1000 };

static _Thread_local struct {
	bool (*is_cancelled)(void *context);
	void *context;
	uint64_t since;
} watched;

void tmt_interrupt_watch(bool (*is_cancelled)(void *context), void *context)
{
	watched.is_cancelled = is_cancelled;
	watched.context = context;
	watched.since = is_cancelled ? tmt_now_ms() : 0;
}

int tmt_interrupt_check(struct tmt_error *err)
{
	if (watched.is_cancelled && tmt_now_ms() - watched.since >= GRACE_MS &&
	    watched.is_cancelled(watched.context))
		return tmt_fail(err, EINTR, "interrupted");
	return 0;
}

int tmt_interruptible_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, struct tmt_error *err)
{
	struct timespec until = tmt_realtime_after_ms(TMT_INTERRUPT_POLL_MS);
	pthread_cond_timedwait(condition, mutex, &until);
	return tmt_interrupt_check(err);
}

int tmt_interruptible_lock(pthread_mutex_t *mutex, struct tmt_error *err)
{
	if (pthread_mutex_trylock(mutex) == 0)
		return 0;
	for (;;) {
		struct timespec until = tmt_realtime_after_ms(TMT_INTERRUPT_POLL_MS);
		if (pthread_mutex_timedlock(mutex, &until) == 0)
			return 0;
		TMT_TRY(tmt_interrupt_check(err));
	}
}
