/* How a tensor's name splits into the components of its path, and how names are searched. */
#pragma once

#include "base/buffer.h"

struct tmt_name_cursor {
	struct tmt_span name;
	bool split_dots;
	size_t at; /* the end of the component last returned */
};

/* The next component. Empty ones, between repeated separators or at either end, are passed over. */
bool tmt_name_next(struct tmt_name_cursor *cursor, struct tmt_span *component);

/* Whether there is no further component. */
bool tmt_name_at_end(struct tmt_name_cursor cursor);

/* Adds a component with %XX for whatever a file name cannot or should not hold. */
void tmt_name_add_escaped(struct tmt_buffer *out, struct tmt_span component);

/* Of sorted items that each start with a span, the first that is not less than `name`, or NULL. */
const void *tmt_name_search(const struct tmt_buffer *sorted, size_t item_size,
			    struct tmt_span name);
