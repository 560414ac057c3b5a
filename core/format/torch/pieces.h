/* Tensors whose pieces lie in the files of several ranks. Readers add the pieces in any order, and
 * then have them joined into tensors. */
#pragma once

#include "base/table.h"
#include "format/format.h"
#include "model/expression/chunked.h"

/* The most pieces that one checkpoint may have. */
enum { TMT_MAX_PIECES = 50 * 1000 * 1000 };

/* An array that lies in one file of a set. All that it points to is in the set's arena. */
struct tmt_stored_array {
	const char *file;
	struct tmt_part part; /* without its source */
};

/* The `item` of a box whose elements are picked from such an array. */
struct tmt_stored_piece {
	const struct tmt_stored_array *array;
	uint64_t start;	       /* in elements */
	const uint64_t *steps; /* in elements, for each axis; NULL if there are no gaps */
};

struct tmt_joined {
	struct tmt_link link;
	struct tmt_span name;
	const struct tmt_dtype *dtype;
	size_t rank;
	uint64_t *shape;
	/* If set, the boxes have one axis and count its elements in C order. */
	bool is_flat;
	struct tmt_buffer boxes; /* struct tmt_box */
};

struct tmt_joiner {
	const struct tmt_folder_input *input;
	/* How chunks are opened. Without `open`, each box's item is a tmt_stored_piece. */
	struct tmt_chunks chunks;
	struct tmt_table by_name;
	struct tmt_buffer tensors; /* struct tmt_joined *, in the order in which they came */
	size_t piece_count;
	struct tmt_arena arena;
};

void tmt_joiner_free(struct tmt_joiner *joiner);
#define TMT_JOINER(name, from)                                                                     \
	TMT_CLEANUP(tmt_joiner_free) struct tmt_joiner name = { .input = (from) }

/* NULL if there is no such tensor yet. */
struct tmt_joined *tmt_joiner_find(const struct tmt_joiner *joiner, struct tmt_span name);
/* Finds or adds a tensor. -EBADMSG if it has had another type or shape. With NULL for `shape`, it
 * starts empty and is not compared. The shape counts pairs of f4, as PyTorch does. */
int tmt_joiner_tensor(struct tmt_joiner *joiner, struct tmt_span name,
		      const struct tmt_dtype *dtype, const uint64_t *shape, size_t rank,
		      struct tmt_joined **out, struct tmt_error *err);
/* Copies the box, and `item_size` bytes of its item, into the set's arena. Empty ones are left out.
 */
int tmt_joiner_add(struct tmt_joiner *joiner, struct tmt_joined *tensor, struct tmt_box box,
		   size_t item_size, struct tmt_error *err);
/* Describes a part of `file`. Its expression and member must be in the set's arena in the end. */
int tmt_joiner_keep(struct tmt_joiner *joiner, const char *file, struct tmt_part part,
		    const struct tmt_stored_array **out, struct tmt_error *err);
/* Adds a tensor that is all of such a part. */
int tmt_joiner_add_whole(struct tmt_joiner *joiner, const char *file, struct tmt_span name,
			 const uint64_t *shape, size_t rank, struct tmt_part part,
			 struct tmt_error *err);
/* Adds the tensors to the model. Fails, and names the tensor, for a gap or a conflict. */
int tmt_joiner_finish(struct tmt_joiner *joiner, struct tmt_error *err);

/* The size of an element as a joiner counts them. */
static inline size_t tmt_joined_element_size(const struct tmt_dtype *dtype)
{
	return tmt_divide_up(dtype->bits, 8);
}
