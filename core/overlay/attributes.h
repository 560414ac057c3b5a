/* Stores a model's attributes in an overlay's record, as their difference from those of the base.
 */
#pragma once

#include "overlay/overlay.h"

/* The path within the manifest of the record's field, and of what lies below that. */
#define TMT_OVERLAY_PATH(field, ...)                                                               \
	TMT_CBOR_PATH(TMT_SPAN("attributes"), TMT_SPAN(TMT_OVERLAY_KEY), TMT_SPAN(field),          \
		      __VA_ARGS__)

/* Whether zTensor 2 allows an item that lies `depth` levels below the manifest's root. */
bool tmt_overlay_suits_zt2(struct tmt_span item, unsigned depth);

/* Adds a map of attributes as it is if zTensor 2 allows that, and else in a byte string. */
int tmt_overlay_add_map(struct tmt_buffer *out, struct tmt_span map, unsigned depth,
			struct tmt_error *err);

/* Both make tentative edits of the manifest. The first takes all attributes, and the second a patch
 * as in model/transaction.h. */
int tmt_overlay_set_attributes(struct tmt_overlay *overlay, struct tmt_span attributes,
			       struct tmt_error *err);
int tmt_overlay_patch_attributes(struct tmt_overlay *overlay, struct tmt_span patch,
				 struct tmt_error *err);
