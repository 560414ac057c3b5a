/* Python's pickle, as an inert graph. A global is only its name, and calling one makes an object
 * that keeps its arguments. Nothing is imported or run. */
#pragma once

#include "format/cursor.h"

enum tmt_pickled_kind {
	TMT_PICKLED_NONE,
	TMT_PICKLED_BOOL,
	TMT_PICKLED_INTEGER,
	TMT_PICKLED_HUGE_INTEGER, /* over 64 bits; its value is not kept */
	TMT_PICKLED_FLOAT,
	TMT_PICKLED_TEXT,
	TMT_PICKLED_BYTES,
	TMT_PICKLED_GLOBAL,   /* `text` is "module.name" */
	TMT_PICKLED_SEQUENCE, /* a tuple, list or set, in `items` */
	TMT_PICKLED_DICT,     /* in `pairs` */
	TMT_PICKLED_OBJECT,   /* `callable` was called with `arguments`; may have items and pairs */
	TMT_PICKLED_PERSISTENT, /* `arguments` is its id */
};

struct tmt_pickled_list {
	struct tmt_pickled **at;
	size_t count, capacity;
};

struct tmt_pickled {
	enum tmt_pickled_kind kind;
	bool is_entered; /* for the caller, to find cycles */
	union {
		int64_t integer; /* also of a bool */
		double number;
		struct tmt_span text;
		struct tmt_pickled *callable;
	};
	struct tmt_pickled *arguments, *state;
	struct tmt_pickled_list items, pairs; /* the latter: key, value, key, ... */
};

struct tmt_pickle {
	struct tmt_arena arena; /* holds every value */
	size_t value_count;
	bool has_distributed;		    /* it names the class DTensor or ShardedTensor */
	uint64_t allowance;		    /* of memory; see below */
	struct tmt_pickled_list persistent; /* every id met, even in values that were discarded */
};

/* A pickle can share its values and can be deflated, so a small file can describe any amount. This
 * is how much memory a file of this size may cause, which is more than one without those tricks
 * can, up to 4 GiB. Spending fails with -EFBIG once it is used up. */
uint64_t tmt_pickle_allowance(uint64_t file_size);
int tmt_pickle_spend(uint64_t *allowance, uint64_t bytes, struct tmt_error *err);

static inline void tmt_pickle_free(struct tmt_pickle *pickle)
{
	tmt_arena_free(&pickle->arena);
}
#define TMT_PICKLE(name, file_size)                                                                \
	TMT_CLEANUP(tmt_pickle_free)                                                               \
	struct tmt_pickle name = { .allowance = tmt_pickle_allowance(file_size) }

/* Whether calling this global makes an array of numbers that is neither PyTorch's nor NumPy's. */
bool tmt_pickle_is_foreign_array(struct tmt_span function);

/* Reads one pickle, and leaves the cursor behind it. Start `pickle` with only its allowance set;
 * it may be reused. */
int tmt_pickle_read(struct tmt_pickle *pickle, struct tmt_cursor *cursor, struct tmt_pickled **out);

/* These take NULL for a value that is missing, and then give NULL, false or an absent span. */
struct tmt_pickled *tmt_pickled_item(const struct tmt_pickled *sequence, size_t index);
struct tmt_pickled *tmt_pickled_argument(const struct tmt_pickled *object, size_t index);
struct tmt_pickled *tmt_pickled_get(const struct tmt_pickled *dict, const char *key);

/* An attribute of an object, whether its state is a dict or a pair with __slots__. */
struct tmt_pickled *tmt_pickled_field(const struct tmt_pickled *object, const char *key);
/* False unless it is an integer, and not negative. */
bool tmt_pickled_size(const struct tmt_pickled *value, uint64_t *out);

/* Of text, bytes or a global. */
struct tmt_span tmt_pickled_text(const struct tmt_pickled *value);

/* The same, or an object's callable's, if it is short enough to name a class, a type or a storage.
 * So what is done with a name takes little time, however often the value is met. */
struct tmt_span tmt_pickled_name(const struct tmt_pickled *value);

/* Adds the CBOR item for a bool, an integer or a float, and is false for anything else. */
bool tmt_pickled_add_number(struct tmt_buffer *out, const struct tmt_pickled *value);

static inline bool tmt_pickled_is(const struct tmt_pickled *value, enum tmt_pickled_kind kind)
{
	return value && value->kind == kind;
}
