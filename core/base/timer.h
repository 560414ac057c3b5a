/* A thread that runs one task some time after it is asked to. */
#pragma once

#include "base/error.h"

struct tmt_timer {
	bool (*task)(void *context); /* false to be run again after the same delay */
	void *context;
	bool is_running;
	pthread_t thread;

	pthread_mutex_t lock; /* for the rest; not held while the task runs */
	pthread_cond_t wake;
	uint64_t due_ms; /* 0 if it is not armed */
	unsigned delay_ms;
	bool stopping;
};

/* `timer` must be zeroed. */
int tmt_timer_start(struct tmt_timer *timer, bool (*task)(void *context), void *context,
		    struct tmt_error *err);

/* Does nothing if it is armed already, so the delay counts from the first request. */
void tmt_timer_arm(struct tmt_timer *timer, unsigned delay_ms);

/* Waits for a task that is running; one that is only due is not run. May be repeated. */
void tmt_timer_stop(struct tmt_timer *timer);
