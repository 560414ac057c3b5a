#include "base/interrupt.h"

enum { GRACE_MS = 1000, NS_PER_MS = 1000 * 1000, NS_PER_S = 1000 * NS_PER_MS };

static _Thread_local struct {
	bool (*has_given_up)(void *context);
	void *context;
	uint64_t since;
} watched;

void tmt_interrupt_watch(bool (*has_given_up)(void *context), void *context)
{
	watched.has_given_up = has_given_up;
	watched.context = context;
	watched.since = has_given_up ? tmt_now_ms() : 0;
}

bool tmt_is_interrupted(void)
{
	return watched.has_given_up && watched.has_given_up(watched.context);
}

int tmt_interrupt_check(struct tmt_error *err)
{
	if (tmt_now_ms() - watched.since >= GRACE_MS && tmt_is_interrupted())
		return tmt_fail(err, EINTR, "interrupted");
	return 0;
}

static struct timespec next_poll(void)
{
	struct timespec at;
	clock_gettime(CLOCK_REALTIME, &at);
	at.tv_nsec += TMT_INTERRUPT_POLL_MS * NS_PER_MS;
	at.tv_sec += at.tv_nsec / NS_PER_S;
	at.tv_nsec %= NS_PER_S;
	return at;
}

int tmt_interruptible_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, struct tmt_error *err)
{
	struct timespec until = next_poll();
	pthread_cond_timedwait(condition, mutex, &until);
	return tmt_interrupt_check(err);
}

int tmt_interruptible_lock(pthread_mutex_t *mutex, struct tmt_error *err)
{
	if (pthread_mutex_trylock(mutex) == 0)
		return 0;
	for (;;) {
		struct timespec until = next_poll();
		if (pthread_mutex_timedlock(mutex, &until) == 0)
			return 0;
		TMT_TRY(tmt_interrupt_check(err));
	}
}
