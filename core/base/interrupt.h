/* Lets a long wait learn that whoever asked for the work has stopped caring. */
#pragma once

#include "base/util.h"

/* Until it is called again with NULL, tmt_is_interrupted() on this thread asks `has_given_up`. */
void tmt_interrupt_watch(bool (*has_given_up)(void *context), void *context);

/* Poll it while waiting for something that may never come, and then fail with -EINTR. */
bool tmt_is_interrupted(void);
