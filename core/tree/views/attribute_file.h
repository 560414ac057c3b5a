/* The xattr user.tensor.type of the files in .meta/attrs. */
#pragma once

#include "tree/node.h"

bool tmt_is_attribute_file(const struct tmt_node *node);

/* As tmt_xattr_set(), for such a file. */
int tmt_attribute_file_set_xattr(struct tmt_node *node, const char *name, struct tmt_span value,
				 struct tmt_error *err);
