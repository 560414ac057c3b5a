/* Guesses from the bytes alone how to split them, since a file's type may come after its data. */
#pragma once

#include "base/span.h"
#include "stream/codec/plane_order.h"

/* The order, no wider than `widest`, whose planes a sample says will be the smallest. */
struct tmt_plane_order tmt_choose_planes(struct tmt_span bytes, unsigned widest);
