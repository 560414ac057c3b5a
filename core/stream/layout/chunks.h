/* An N-dimensional array that is stored in chunks, as a stream in C order.
 *
 * The chunks are either a regular grid or a list of boxes. Each is opened when a read first touches
 * it, and few are kept open. Chunks that are whole rows lend their bytes, so raw ones are spliced.
 */
#pragma once

#include "stream/layout/gather.h"

enum { TMT_MAX_ELEMENT = 64 }; /* in bytes */

enum { TMT_MAX_OPEN_CHUNKS = 64 }; /* by one stream */

/* A chunk of a list: where it lies in the array, in elements along each axis. */
struct tmt_box {
	const uint64_t *start, *shape;
	const void *item; /* for open() */
};

/* Which chunk to open: of a grid, its coordinates counted in chunks; of a list, its box. */
struct tmt_chunk_place {
	const uint64_t *coordinates;
	const struct tmt_box *box;
};

struct tmt_chunks {
	size_t element_size;
	size_t rank; /* 0 for a scalar, which is one chunk */
	const uint64_t *shape;

	/* For a grid. Chunks at its edges are stored at this size too, and are cropped. */
	const uint64_t *chunk_shape;
	/* For a list, if `chunk_shape` is NULL; see tmt_boxes_arrange(). */
	struct tmt_box *boxes;
	size_t box_count;
	/* Optional. Whether two boxes at the same place are known to have different elements. */
	bool (*differ)(const struct tmt_box *a, const struct tmt_box *b);

	/* Gives a stream of all of a chunk's elements, little-endian and in C order, with the check
	 * of its checksum. A stream of any other size counts as damage. -ENOENT says that the chunk
	 * is missing. Called on any thread, for several chunks at once, and perhaps again for one.
	 */
	int (*open)(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		    struct tmt_chunk_place place, struct tmt_stream **out, struct tmt_error *err);
	const void *context; /* for open() */
	const void *fill;    /* the element of which missing chunks consist; NULL if none may be */
	bool is_compressed;  /* so that decoding ahead of a reader is worth a copy */
	bool has_checksums;
};

/* Sorts a list's boxes, and drops those that are empty or repeat an earlier one. Fails with
 * -EBADMSG, and names the place, unless the rest cover the array exactly once. Takes about linear
 * time. */
int tmt_boxes_arrange(struct tmt_chunks *chunks, struct tmt_error *err);

/* The stream borrows `chunks`, and holds a reference to `owner`, which must keep all of that alive.
 * The size of the array and of a chunk must not overflow. */
int tmt_chunks_open(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		    struct tmt_source *owner, struct tmt_stream **out, struct tmt_error *err);
/* If the chunks have checksums, and the runtime heeds them, reads the whole array. */
int tmt_chunks_check(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
		     struct tmt_source *owner, struct tmt_error *err);
