/* The list of a tree's tensors, in natural order. */
#pragma once

#include "tree/tree.h"

/* Gets each tensor and its path. In a writable tree, the tensor lasts only for the call. */
typedef void tmt_index_visitor(void *context, const struct tmt_tensor *tensor,
			       struct tmt_span path);

/* Thread-safe. False without memory. */
bool tmt_index_visit(struct tmt_tree *tree, tmt_index_visitor *visit, void *context);

/* For a directory source: opens each container below it, and passes it with its path. False if one
 * did not open or a visit was false; the others are visited all the same. */
typedef bool tmt_index_container_visitor(void *context, struct tmt_tree *tree,
					 const struct tmt_container *container,
					 struct tmt_span path);
bool tmt_index_visit_containers(struct tmt_tree *tree, tmt_index_container_visitor *visit,
				void *context);

/* .meta/index.json and .meta/index.tsv. Thread-safe. */
void tmt_index_add_json(struct tmt_buffer *out, struct tmt_tree *tree);
void tmt_index_add_tsv(struct tmt_buffer *out, struct tmt_tree *tree);

/* The one word for a tensor's type: a file's dtype, a directory's layout. */
struct tmt_span tmt_index_type_of(const struct tmt_tensor *tensor);

/* The encoding that its parts share, or "mixed". */
struct tmt_span tmt_index_encoding_of(const struct tmt_tensor *tensor);
