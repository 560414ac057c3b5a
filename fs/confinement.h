/* Giving up what a daemon does not need. tensormount(1) says what that is. */
#pragma once

#include "open/container.h"

/* Works out what serving the container will take. Call it before mounting, so that no path leads
 * into the mount, which nobody serves yet. */
void confinement_prepare(const struct tmt_container *container);

/* Confines every thread of the process, and so ends its power to mount and unmount. Does nothing
 * unless it was prepared. */
void confinement_enter(void);
