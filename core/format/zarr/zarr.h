/* Zarr 2 and 3, and Orbax, whose checkpoints are Zarr arrays.
 *
 * An array is a JSON document and a grid of chunks, each under a key of a store. store.c opens
 * keys, document.c and its helpers elements.c and codecs.c turn the JSON into a struct zarr_array,
 * and chunk.c opens a chunk of that. zarr.c and orbax.c find the arrays. */
#pragma once

#include "format/reader.h"
#include "format/zarr/ocdbt.h"
#include "model/array.h"
#include "stream/codec/filtered.h"
#include "stream/layout/chunks.h"

#define ZARR_MAX_DOCUMENT (256 * TMT_MIB)
enum { ZARR_MAX_RANK = 32, ZARR_CHECKED_SHARDS = 64 };

struct zarr_store {
	struct tmt_fileset *files;
	const struct tmt_ocdbt *database; /* has the keys; if NULL, they are the files' paths */
	bool has_all_chunks; /* its writer stores even those that hold only the fill value */
};

/* A shard is one key with a box of chunks, and an index of where each lies. */
struct zarr_shards {
	uint64_t chunks[ZARR_MAX_RANK]; /* in a shard, along each axis */
	uint64_t steps[ZARR_MAX_RANK];	/* in the index, in entries */
	uint64_t index_size;		/* without its CRC */
	bool index_is_at_start, index_has_crc, index_is_big_endian;
	/* The numbers, plus 1, of some shards whose index has passed its CRC. */
	_Atomic uint64_t checked[ZARR_CHECKED_SHARDS];
};

/* Lies in the arena of the store's files, with all that it points to. */
struct zarr_array {
	struct zarr_store store;
	const char *prefix; /* of its keys: empty, or ends in a slash */
	bool keys_start_with_c;
	char separator;

	const struct tmt_dtype
		*dtype; /* one that is narrower than a byte is stored one to a byte */
	bool is_big_endian;
	bool has_fill;
	uint8_t fill[16];

	size_t rank;
	uint64_t shape[ZARR_MAX_RANK], chunk_shape[ZARR_MAX_RANK];
	uint8_t order[ZARR_MAX_RANK]; /* a chunk's stored axis i is the array's axis order[i] */
	uint64_t chunk_size;
	struct tmt_filters filters;
	struct zarr_shards *shards; /* may be NULL */
};

static inline size_t zarr_element_size(const struct zarr_array *array)
{
	return tmt_divide_up(array->dtype->bits, 8);
}

/* The value of a key. -ENOENT if there is none. */
int tmt_zarr_open_key(struct tmt_runtime *runtime, const struct zarr_store *store, const char *key,
		      struct tmt_stream **out, struct tmt_error *err);

/* Adds the JSON object under the key PREFIX NAME to `out`, as CBOR. Returns 1, or 0 if there is no
 * such key. A failure names the key. */
int tmt_zarr_load_json(struct tmt_runtime *runtime, const struct zarr_store *store,
		       const char *prefix, const char *name, struct tmt_buffer *out,
		       struct tmt_error *err);

/* Adds up the sizes of the values whose keys start with `prefix`, until they reach `enough`. */
int tmt_zarr_add_up(const struct zarr_store *store, const char *prefix, uint64_t enough,
		    uint64_t *total, struct tmt_error *err);

/* A server may have no folders, so a checkpoint can also be named by one of its format's markers.
 * These are a format's `search` and `read` for that. */
bool tmt_zarr_is_marker(const struct tmt_format *format, const struct tmt_source *source);
int tmt_zarr_read_beside(const struct tmt_format *format, const struct tmt_format_input *input,
			 struct tmt_error *err);

/* Adds the array that a document of either version describes as the tensor `name`, or skips it. */
int tmt_zarr_add_array(struct tmt_model *model, const struct zarr_store *store, const char *prefix,
		       struct tmt_span name, struct tmt_span document, struct tmt_span attributes,
		       struct tmt_error *err);

/* The steps of that fail with -EBADMSG or -ENOTSUP. The first two set the type, by its name in
 * either version, and then the fill value, where that is one that we can write. */
int tmt_zarr_set_type(struct zarr_array *array, struct tmt_span type, struct tmt_error *err);
void tmt_zarr_set_fill(struct zarr_array *array, struct tmt_span value);
bool tmt_zarr_holds_objects(struct tmt_span document);

/* Reads a list of `rank` sizes, each at least `least`. False if it is anything else. */
bool tmt_zarr_get_sizes(struct tmt_span list, size_t rank, uint64_t least, uint64_t *out);

/* These set the order, byte order, filters and shards. With shards, `chunk_shape` changes from a
 * shard's to that of the chunks in it. */
int tmt_zarr2_set_codecs(struct zarr_array *array, struct tmt_span document, struct tmt_error *err);
int tmt_zarr3_set_codecs(struct zarr_array *array, struct tmt_span codecs, struct tmt_error *err);

/* As the `open` of a tmt_chunks whose context is a struct zarr_array. */
int tmt_zarr_open_chunk(struct tmt_runtime *runtime, const struct tmt_chunks *chunks,
			struct tmt_chunk_place place, struct tmt_stream **out,
			struct tmt_error *err);
