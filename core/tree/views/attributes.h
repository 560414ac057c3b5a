/* .meta/attrs, which shows each of the model's attributes as a file of text. */
#pragma once

#include "tree/edit.h"

/* Makes the directory in `meta`. Needs the tree lock. False without memory. */
bool tmt_attributes_build(struct tmt_node *meta);

/* Sets an attribute of the model from its text, or removes it if that is absent, and commits. */
int tmt_attributes_set(struct tmt_edit *edit, struct tmt_span key, struct tmt_span text,
		       struct tmt_error *err);
