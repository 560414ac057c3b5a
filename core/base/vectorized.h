/* TMT_VECTORIZED marks a function whose loops the compiler should vectorize, once for each of the
 * instruction sets that may be found at run time. What it calls in those loops must be TMT_INLINE.
 *
 * No multiplication is fused with an addition, so results are the same on every processor. */
#pragma once

#include "base/util.h"

/* ThreadSanitizer is not running yet when the loader chooses among the versions. */
#if defined(__clang__) || defined(__SANITIZE_THREAD__)
#define TMT_VECTORIZED
#elif defined(__x86_64__) && defined(__GLIBC__)
#define TMT_VECTORIZED                                                                             \
	__attribute__((target_clones("avx2", "default"), optimize("O3", "fp-contract=off")))
#else
#define TMT_VECTORIZED __attribute__((optimize("O3", "fp-contract=off")))
#endif
