#include "base/interrupt.h"

static _Thread_local struct {
	bool (*has_given_up)(void *context);
	void *context;
} watched;

void tmt_interrupt_watch(bool (*has_given_up)(void *context), void *context)
{
	watched.has_given_up = has_given_up;
	watched.context = context;
}

bool tmt_is_interrupted(void)
{
	return watched.has_given_up && watched.has_given_up(watched.context);
}
