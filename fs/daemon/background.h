/* Going into the background without hiding a failure to start. */
#pragma once

#include "base/error.h"

/* Forks, and returns in the child alone. The parent exits: with success once the child has called
 * background_ready(), or else as the child does. Call it before any thread is started. */
int background_start(struct tmt_error *err);

/* Lets go of the terminal, the working directory and the inherited descriptors. Call it after the
 * source is open, since the source may be one of those descriptors. */
void background_leave_caller(void);

/* Calls background_leave_caller(), and lets the parent exit. Does nothing in a process that did not
 * come from background_start(). */
void background_ready(void);
