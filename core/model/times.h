/* When a model and its tensors last changed. A time is in nanoseconds since the epoch. */
#pragma once

#include "model/model.h"
#include "model/transaction.h"

#include <time.h>

/* Clamps to what fits, which is the years 1678 to 2262. */
int64_t tmt_time_from(struct timespec time);
struct timespec tmt_time_to_timespec(int64_t time);
int64_t tmt_time_now(void);

static inline int64_t tmt_time_later(int64_t a, int64_t b)
{
	return a > b ? a : b;
}

/* Stands for a tensor's bytes, types, shape and layout, but not its name or attributes. Stable
 * across releases: tensormount-store(5) defines it. */
uint64_t tmt_tensor_hash(const struct tmt_tensor *tensor);

/* The same with its key. A recorded time counts only for the tensor of this fingerprint. */
uint64_t tmt_tensor_fingerprint(const struct tmt_tensor *tensor);

bool tmt_tensor_same_attributes(const struct tmt_tensor *a, const struct tmt_tensor *b);

struct tmt_model_times {
	int64_t changed; /* anything that a whole-model view shows */
	int64_t renamed; /* the set of names */
	/* The last change that no tensor's own time shows, such as a removal or a new attribute. */
	int64_t rearranged;
};

static inline struct tmt_model_times tmt_model_times_at(int64_t time)
{
	return (struct tmt_model_times){ time, time, time };
}

/* Moves the times to what they are after the transaction. */
void tmt_model_times_advance(struct tmt_model_times *times,
			     const struct tmt_transaction *transaction);

/* The time of a view that shows some or all tensors of a model that has these times. */
struct timespec tmt_view_time(struct tmt_model_times times, const struct tmt_model *shown);
