/* Layouts: which parts a tensor has, and how their sizes follow from its shape. */
#pragma once

#include "base/cbor.h"
#include "model/tensor.h"

/* An attribute that a layout gives a type other than text. */
struct tmt_layout_parameter {
	const char *key;
	enum tmt_cbor_kind kind;
};

/* From zTensor 2's spelling to ours ("zt.mx/1" to "mx"), and back. Others stay as they are. */
struct tmt_span tmt_layout_from_id(struct tmt_span id);
void tmt_layout_add_id(struct tmt_buffer *out, struct tmt_span layout);

/* Whether a tensor of this layout can have such a part. One that we do not know can have any. */
bool tmt_layout_allows_part(struct tmt_span layout, struct tmt_span part);

/* The list ends with a NULL key. */
const struct tmt_layout_parameter *tmt_layout_parameters(struct tmt_span layout);

/* Adds the map of a tensor's attributes without those that describe its layout. */
void tmt_layout_add_other_attributes(struct tmt_buffer *out, const struct tmt_tensor *tensor);

/* -EBADMSG unless parts, types, sizes and parameters fit together. Reads no data. */
int tmt_layout_check(const struct tmt_tensor *tensor, struct tmt_error *err);
