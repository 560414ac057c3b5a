/* The transform of -o overlay: opens that file, and lays its changes over the container's model. */
#pragma once

#include "open/container.h"
#include "overlay/overlay.h"

/* The transform's state, to which the container's `overlay` points. */
struct tmt_open_overlay {
	struct tmt_container *base;
	struct tmt_container *file; /* owns the store, if there is one, which the base borrows */
	struct tmt_overlay changes;
};

extern const struct tmt_transform tmt_transform_overlay;
