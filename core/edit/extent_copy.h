/* Copies bytes within a store's file, so that they share its blocks where the filesystem can. */
#pragma once

#include "store/store.h"

/* A smaller copy gains too little from that. */
#define TMT_MIN_SHARED_COPY (256 * TMT_KIB)

/* Gives a new extent that starts with a copy of the `len` bytes at `offset`. `needed` and `hoped`
 * are as for tmt_store_grow(). Holes stay holes. */
int tmt_extent_copy(struct tmt_store *store, uint64_t offset, uint64_t len, uint64_t needed,
		    uint64_t hoped, struct tmt_extent *out, struct tmt_error *err);
