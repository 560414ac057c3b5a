/* How far a long piece of work has come, for another thread to show. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

/* In bytes. `total` is 0 until it is known. */
struct tmt_progress {
	_Atomic uint64_t done, total;
};
