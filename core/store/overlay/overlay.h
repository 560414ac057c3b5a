/* An overlay's zTensor file as a difference from its base. Tensors with bytes of their own are the
 * file's objects. All else is in one attribute, the record, which tensormount-overlay(5) defines.
 */
#pragma once

#include "store/manifest.h"
#include "store/overlay/base_fingerprint.h"

/* A part of the base. */
struct tmt_origin {
	const struct tmt_tensor *tensor;
	const struct tmt_part *part;
};

struct tmt_overlay {
	struct tmt_buffer base;	   /* tmt_tensor, as the base has them */
	struct tmt_buffer by_name; /* pointers to those, by key and occurrence */
	struct tmt_span base_attributes;
	struct tmt_fingerprint fingerprint; /* set its options before merging */
};

void tmt_overlay_free(struct tmt_overlay *delta);

/* Turns `model`, the base's, into the merged model, which borrows from `file` and `delta`.
 * Refuses a file that is not an overlay, or is that of another base. An empty one suits any. */
int tmt_overlay_merge(struct tmt_overlay *delta, struct tmt_runtime *runtime,
		      struct tmt_model *model, const struct tmt_model *file, struct tmt_error *err);

/* Whether the merged model has a tensor of this name. */
bool tmt_overlay_has(const struct tmt_overlay *delta, const struct tmt_manifest *manifest,
		     struct tmt_span key);

/* These make tentative edits to the merged model in the file's manifest. */
int tmt_overlay_remove(const struct tmt_overlay *delta, struct tmt_manifest *manifest,
		       const struct tmt_tensor *tensor, struct tmt_error *err);
int tmt_overlay_add(const struct tmt_overlay *delta, struct tmt_manifest *manifest,
		    const struct tmt_tensor *tensor, struct tmt_error *err);
int tmt_overlay_set_attributes(const struct tmt_overlay *delta, struct tmt_manifest *manifest,
			       struct tmt_span attributes, struct tmt_error *err);

/* Records the fingerprint, which makes the overlay one of the current version. */
int tmt_overlay_record_base(const struct tmt_overlay *delta, struct tmt_manifest *manifest,
			    struct tmt_error *err);

/* The rest is shared by the reader and the writer of the record. */

enum { TMT_OVERLAY_VERSION = 2 };

/* The layout of an object that has only those parts of a tensor that are not the base's. */
#define TMT_OVERLAY_PARTS_LAYOUT "tensormount.parts/1"

/* NULL if the base has no such tensor. */
const struct tmt_tensor *tmt_overlay_find(const struct tmt_overlay *delta, struct tmt_span key,
					  uint64_t occurrence);

/* Whether zTensor 2 can have this as a name. */
bool tmt_overlay_can_name(struct tmt_span name);

/* Adds the key of a tensor's note. */
void tmt_overlay_add_note_key(struct tmt_buffer *out, struct tmt_span key, uint64_t occurrence);
