/* The progress of a long job, which another thread displays. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* In bytes. `total` is 0 until it is known. */
struct tmt_progress {
	_Atomic uint64_t done, total;
};
