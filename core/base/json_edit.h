/* Changes members of JSON text and leaves every other byte as it is. Parsing and writing it again
 * would respell what its other readers depend on: 1.0, Infinity, the order of keys. */
#pragma once

#include "base/buffer.h"

/* Gets each member of each object, at any depth, as it is spelled: the key without its quotes.
 * Returns `value` to keep it and go on inside it, other text to put in its place, or an absent
 * span to remove the member. */
typedef struct tmt_span tmt_json_editor(void *context, struct tmt_span key, struct tmt_span value);

/* Adds the edited text. Text that is not JSON is safe to pass. */
void tmt_json_edit(struct tmt_buffer *out, struct tmt_span json, tmt_json_editor *edit,
		   void *context);
