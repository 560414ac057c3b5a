/* The earlier states of a container, or of its overlay; see tensormount-history(7). */
#pragma once

#include "format/zt/history.h"
#include "open/container.h"

/* The zTensor file that holds the container's states, or NULL if it can have none. */
const struct tmt_zt_file *tmt_states_file(const struct tmt_container *container);

/* Fills the zeroed `out` with the states as they are now. Thread-safe. */
int tmt_states_list(const struct tmt_container *container, struct tmt_history *out,
		    struct tmt_error *err);

/* Rises whenever that list changes. */
uint64_t tmt_states_generation(const struct tmt_container *container);

/* The rest change a writable container, and must not run at the same time as each other. */

/* Fails unless a new state can have this name; with -EEXIST if it is taken. */
int tmt_states_check_name(const struct tmt_container *container, struct tmt_span name,
			  struct tmt_error *err);

/* As tmt_container_commit(), and keeps the state that results under `name` with the same write of
 * a footer. `transaction` is NULL to name the present state. Syncs the blobs. */
int tmt_states_keep(struct tmt_container *container, const struct tmt_transaction *transaction,
		    struct tmt_span name, struct tmt_error *err);

int tmt_states_remove(struct tmt_container *container, struct tmt_span name, struct tmt_error *err);
