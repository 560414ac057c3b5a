/* Opens the file of -o overlay, and lays its changes over the container's model. */
#pragma once

#include "open/container.h"

/* If the overlay is writable, its store becomes the container's. */
int tmt_overlay_apply(struct tmt_container *container, struct tmt_error *err);
