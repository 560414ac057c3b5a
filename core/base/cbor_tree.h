/* Nested CBOR maps that are edited one pair at a time, at a cost that does not grow with their
 * size.
 *
 * A map stays in its encoded form until a path leads through it. It is then open: its pairs are
 * held one by one, and are encoded with their keys sorted and without repeats. Values that no edit
 * touches are written back byte for byte. Not thread-safe. */
#pragma once

#include "base/cbor_write.h"

/* The text keys that lead from the root to an item. */
struct tmt_cbor_path {
	const struct tmt_span *keys;
	size_t depth;
};

enum { TMT_CBOR_MAX_PATH = 8 };

#define TMT_CBOR_PATH(...)                                                                         \
	((struct tmt_cbor_path){ (const struct tmt_span[]){ __VA_ARGS__ },                         \
				 sizeof((struct tmt_span[]){ __VA_ARGS__ }) /                      \
					 sizeof(struct tmt_span) })
#define TMT_CBOR_ROOT ((struct tmt_cbor_path){ NULL, 0 })

struct tmt_cbor_tree;

/* Borrows `map`, which must outlive the tree. NULL without memory. */
struct tmt_cbor_tree *tmt_cbor_tree_new(struct tmt_span map);
void tmt_cbor_tree_free(struct tmt_cbor_tree *tree); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_cbor_tree_free, struct tmt_cbor_tree)
#define TMT_AUTO_CBOR_TREE TMT_CLEANUP(tmt_cbor_tree_free_at)

/* Opens the maps along a path, as far as there are any, so that looking into them is fast. */
int tmt_cbor_tree_open(struct tmt_cbor_tree *tree, struct tmt_cbor_path path,
		       struct tmt_error *err);

/* The item, valid until it is set, or an absent span. An open map is shown as an empty one. */
struct tmt_span tmt_cbor_tree_get(const struct tmt_cbor_tree *tree, struct tmt_cbor_path path);

/* As tmt_cbor_count(). */
size_t tmt_cbor_tree_count(const struct tmt_cbor_tree *tree, struct tmt_cbor_path path);

/* Adds the item, if there is one. */
void tmt_cbor_tree_add(const struct tmt_cbor_tree *tree, struct tmt_cbor_path path,
		       struct tmt_buffer *out);

/* Adds the root's pairs to `map`, with null for the value of each text key. */
void tmt_cbor_tree_add_outline(const struct tmt_cbor_tree *tree, struct tmt_cbor_map *map);

/* An upper bound on the encoded size of the root. */
uint64_t tmt_cbor_tree_size_bound(const struct tmt_cbor_tree *tree);

/* Makes the item a copy of `value`, and whatever the path leads through a map. An absent `value`
 * removes the item, if there is one. The path must not be empty.
 *
 * Edits are tentative until tmt_cbor_tree_keep() or tmt_cbor_tree_undo(), which cannot fail. */
int tmt_cbor_tree_set(struct tmt_cbor_tree *tree, struct tmt_cbor_path path, struct tmt_span value,
		      struct tmt_error *err);
void tmt_cbor_tree_keep(struct tmt_cbor_tree *tree);
void tmt_cbor_tree_undo(struct tmt_cbor_tree *tree);

/* False if the tentative edits cancel out. Replacing an open map always counts. */
bool tmt_cbor_tree_differs(const struct tmt_cbor_tree *tree);

/* Adds an array of the tentative edits. Each is an array of a path, which is an array of texts, and
 * unless it removes the item, its value. */
void tmt_cbor_tree_add_edits(const struct tmt_cbor_tree *tree, struct tmt_buffer *out);

/* Makes the edits in such an array, which has passed tmt_cbor_check(). -EBADMSG if it is none. */
int tmt_cbor_tree_apply_edits(struct tmt_cbor_tree *tree, struct tmt_span edits,
			      struct tmt_error *err);
