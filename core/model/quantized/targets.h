/* Matches a module against the targets of compressed-tensors' config_groups. A target is a module's
 * name, "re:" and a Python expression that matches the start of one, or a class. */
#pragma once

#include "base/cbor.h"

/* `groups` is a buffer of tmt_span. Keeps those that target the module most exactly, in the order
 * above. Any target may be its class, and any expression that is not understood may match it. */
int tmt_targets_narrow(struct tmt_buffer *groups, struct tmt_span module, struct tmt_error *err);
