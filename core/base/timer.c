#include "base/timer.h"

#include "base/workers.h"

/* Returns the delay that has passed, or 0 when it is time to stop. */
static unsigned wait_until_due(struct tmt_timer *timer)
{
	TMT_LOCKED(&timer->lock);
	while (!timer->stopping && (timer->due_ms == 0 || tmt_now_ms() < timer->due_ms)) {
		struct timespec due = { (time_t)(timer->due_ms / 1000),
					(long)(timer->due_ms % 1000) * 1000000 };
		if (timer->due_ms)
			pthread_cond_clockwait(&timer->wake, &timer->lock, CLOCK_MONOTONIC, &due);
		else
			pthread_cond_wait(&timer->wake, &timer->lock);
	}
	timer->due_ms = 0;
	return timer->stopping ? 0 : timer->delay_ms;
}

static void *run(void *context)
{
	struct tmt_timer *timer = context;
	for (unsigned delay_ms; (delay_ms = wait_until_due(timer));)
		if (!timer->task(timer->context))
			tmt_timer_arm(timer, delay_ms);
	return NULL;
}

int tmt_timer_start(struct tmt_timer *timer, bool (*task)(void *context), void *context,
		    struct tmt_error *err)
{
	timer->task = task;
	timer->context = context;
	pthread_mutex_init(&timer->lock, NULL);
	pthread_cond_init(&timer->wake, NULL);
	errno = -tmt_thread_start(&timer->thread, run, timer);
	timer->is_running = errno == 0;
	return timer->is_running ? 0 : tmt_fail_errno(err, "cannot start a thread");
}

void tmt_timer_arm(struct tmt_timer *timer, unsigned delay_ms)
{
	assert(delay_ms > 0);
	TMT_LOCKED(&timer->lock);
	if (timer->due_ms)
		return;
	timer->due_ms = tmt_now_ms() + delay_ms;
	timer->delay_ms = delay_ms;
	pthread_cond_signal(&timer->wake);
}

void tmt_timer_stop(struct tmt_timer *timer)
{
	if (!timer->is_running)
		return;
	pthread_mutex_lock(&timer->lock);
	timer->stopping = true;
	pthread_cond_signal(&timer->wake);
	pthread_mutex_unlock(&timer->lock);
	pthread_join(timer->thread, NULL);
	timer->is_running = false;
}
