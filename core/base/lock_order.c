#include "base/lock_order.h"

static _Thread_local unsigned held_ranks; /* a bit for each */

enum tmt_lock_rank tmt_lock_order_enter(enum tmt_lock_rank rank)
{
	assert(held_ranks >> rank == 0 && "locks are taken out of order");
	held_ranks |= 1U << rank;
	return rank;
}

void tmt_lock_order_leave(const enum tmt_lock_rank *rank)
{
	held_ranks &= ~(1U << *rank);
}

bool tmt_lock_is_held(enum tmt_lock_rank rank)
{
	return held_ranks >> rank & 1;
}
