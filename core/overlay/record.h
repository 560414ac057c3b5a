/* What reading and writing an overlay's record share; tensormount-overlay(5) defines it.
 *
 * The record has the base's fingerprint, the attributes that differ from the base's, and an entry
 * for each tensor that is removed (null) or that its object alone cannot describe (a map). */
#pragma once

#include "overlay/overlay.h"

/* An overlay has the first of these until it gets a patch. */
enum { TMT_OVERLAY_VERSION = 2, TMT_OVERLAY_VERSION_WITH_PATCHES = 3 };

/* The record's map of entries. */
#define TMT_OVERLAY_ENTRIES_KEY "tensors"

/* The layout of an object that has only those parts of a tensor that are not the base's. */
#define TMT_OVERLAY_PARTS_LAYOUT "tensormount.parts/1"

/* NULL if the base has no such tensor. */
const struct tmt_tensor *tmt_overlay_find(const struct tmt_overlay *overlay, struct tmt_span key,
					  uint64_t occurrence);

/* Whether zTensor 2 can have this as a name. */
bool tmt_overlay_can_name(struct tmt_span name);

/* Spells the key of a tensor's entry in `out`, in place of what that held, and returns it. */
struct tmt_span tmt_overlay_entry_key(struct tmt_buffer *out, struct tmt_span key,
				      uint64_t occurrence);
