/* Tells the kernel what has changed behind its back: a tensor that was edited through .as/npy. */
#pragma once

#include "requests.h"

void invalidation_start(struct filesystem *filesystem);
