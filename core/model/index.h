/* A model's table of contents: .meta/index.json, .meta/index.tsv, and what ls prints. The tensors
 * must have their paths. */
#pragma once

#include "model/model.h"

/* Adds a pointer to each tensor, in the natural order of their names (layer 2 before layer 10). */
void tmt_index_sort(struct tmt_buffer *out, const struct tmt_model *model);

void tmt_index_add_json(struct tmt_buffer *out, const struct tmt_model *model);
void tmt_index_add_tsv(struct tmt_buffer *out, const struct tmt_model *model);

/* .meta/index.cbor, which loses no name or type, for open/mounted.h to read back. */
enum { TMT_INDEX_VERSION = 1 };
void tmt_index_add_cbor(struct tmt_buffer *out, const struct tmt_model *model);

/* What stands in a column of types: the dtype, or the layout of a tensor of several parts. */
struct tmt_span tmt_index_type_of(const struct tmt_tensor *tensor);

/* The encoding of all its parts, or "mixed". */
struct tmt_span tmt_index_encoding_of(const struct tmt_tensor *tensor);
