/* The order in which nested locks are taken, asserted unless NDEBUG is defined. A lock that is not
 * ranked here is a leaf: its holder takes no ranked lock. */
#pragma once

#include "base/util.h"

/* From the outermost to the innermost. */
enum tmt_lock_rank {
	TMT_RANK_MIRROR,    /* loading an entry of a mirror, or binding a followed tree */
	TMT_RANK_GENERATOR, /* making an index, or a view's header */
	TMT_RANK_NPY_FILE,  /* one file under .as/npy */
	TMT_RANK_FETCH,	    /* downloading a tensor that is about to be changed */
	TMT_RANK_CONTENT,   /* one file's uncommitted bytes */
	TMT_RANK_EDIT,	    /* the model of a mount, and every change to its names */
	TMT_RANK_SYNC,	    /* making the store durable */
	TMT_RANK_STORE,	    /* the manifest and the free space */
	TMT_RANK_TREE,	    /* nodes; innermost, so that its holder never waits for the disk */
};

/* Call the first before taking a lock of that rank, and the second after releasing it. */
enum tmt_lock_rank tmt_lock_order_enter(enum tmt_lock_rank rank);
void tmt_lock_order_leave(const enum tmt_lock_rank *rank);

/* Declares that a lock of `rank` is held from here to the end of the enclosing block. */
#define TMT_LOCK_RANK(rank)                                                                        \
	TMT_CLEANUP(tmt_lock_order_leave)                                                          \
	__attribute__((unused)) enum tmt_lock_rank ranked_##rank = tmt_lock_order_enter(rank)

bool tmt_lock_is_held(enum tmt_lock_rank rank);
