/* A tensor's description, the same for every format. It owns nothing that it points to. */
#pragma once

#include "base/buffer.h"
#include "model/dtype.h"
#include "stream/codec/encoding.h"
#include "stream/layout/gather.h"

struct tmt_part;

/* Another file that a zTensor container keeps parts in. */
struct tmt_shard {
	struct tmt_span name;
	uint64_t size;
	struct tmt_span digest;
};

/* The member of a zip archive that a part lies in, if the archive records its CRC. */
struct tmt_member {
	uint64_t offset, stored_size; /* in the part's source */
	uint64_t size;		      /* decoded */
	uint32_t crc;		      /* of the decoded bytes */
	bool is_deflated;	      /* then the part's stored bytes are the member's */
};

/* Where a part's elements lie, if they are not simply all that its stored bytes decode to. */
struct tmt_view {
	/* If set, the format decodes the part itself, and the rest is not used. */
	int (*open)(struct tmt_runtime *runtime, const struct tmt_part *part,
		    struct tmt_stream **out, struct tmt_error *err);
	uint64_t whole_size;	    /* what those decode to */
	uint64_t start, span;	    /* the range of it that is used */
	struct tmt_strides strides; /* within that range; of rank 0 if there are no gaps */
};

struct tmt_part {
	struct tmt_span name;
	const struct tmt_dtype *dtype;
	/* If present, the name of a type that we do not know; `dtype` is what it is stored as. */
	struct tmt_span foreign_type;
	uint64_t size; /* decoded */

	struct tmt_source *source;
	struct tmt_shard *shard;	 /* NULL if `source` is the container itself */
	const struct tmt_origin *origin; /* under an overlay, set if the bytes are the base's */
	uint64_t offset, stored_size;
	const struct tmt_encoding *encoding; /* NULL for one that we do not know */
	struct tmt_span foreign_encoding;    /* and then its name */
	uint64_t encoding_parameter;
	const struct tmt_view *view; /* may be NULL; lives as long as the model */
	struct tmt_word_change words;

	bool digest_is_of_stored; /* rather than of the decoded bytes */
	struct tmt_span digest;
	const struct tmt_member *member; /* may be NULL; lives as long as the model */

	struct tmt_span fault; /* if present, why reading fails */
	/* Written by this mount and referred to by nothing else, so it may grow where it is. */
	bool can_grow;
	/* Written by this mount, which made the digest from these bytes, so reads need no check. */
	bool is_fresh;
	/* The manifest's own map for this part, if it has keys that we do not know. */
	struct tmt_span native;
};

struct tmt_tensor {
	struct tmt_span key;	/* the name in the container */
	struct tmt_span name;	/* as served: `key`, or its end under subdir= */
	struct tmt_span path;	/* in a mount; absent until paths.h has set it */
	uint64_t position;	/* in a live model, what its tensors are ordered by */
	uint64_t occurrence;	/* under an overlay, how many of the base's had this key before */
	struct tmt_span layout; /* as user.tensor.layout shows it */
	struct tmt_span native_layout; /* as the container spells it, if it was read from one */
	const uint64_t *shape;
	size_t rank;
	struct tmt_part *parts;
	size_t part_count;
	struct tmt_span attributes; /* see attributes.h */
	struct tmt_span native;	    /* as in tmt_part */

	/* Set if it belongs to a quantized layer whose scales are tensors of their own. */
	const struct tmt_scheme *scheme;
	uint8_t scheme_role; /* enum tmt_scheme_role */
	uint8_t gguf_faults; /* which of ggml's limits its GGUF file broke; see gguf_limits.h */
	bool follows_dtype;  /* -o dtype chose its type */

	struct tmt_tensor_copy *owner; /* NULL if its memory is a model's */
};

/* A tensor that is counted by references, with all that it points to behind it. */
struct tmt_tensor_copy {
	atomic_uint references;
	struct tmt_tensor_copy *older, *newer; /* in the live model that has it */
	struct tmt_tensor tensor;
};

#define TMT_DENSE TMT_SPAN("dense")
#define TMT_DATA TMT_SPAN("data")

/* A copy with one reference, which holds all that it points to but for sources, shards, members and
 * views. NULL without memory. */
struct tmt_tensor *tmt_tensor_copy(const struct tmt_tensor *tensor);

/* The same of a tensor that has only this part, as a flat array. */
struct tmt_tensor *tmt_tensor_of_part(const struct tmt_part *part);

/* Thread-safe. They take NULL too, and do nothing for a tensor whose memory is a model's. */
const struct tmt_tensor *tmt_tensor_ref(const struct tmt_tensor *tensor);
void tmt_tensor_unref(const struct tmt_tensor *tensor);

/* A part of no bytes. */
struct tmt_part tmt_part_empty(struct tmt_source *source);

/* Whether its only part is "data", so that it is served as a regular file. */
bool tmt_tensor_is_file(const struct tmt_tensor *tensor);

/* NULL if there is no such part. */
const struct tmt_part *tmt_tensor_part(const struct tmt_tensor *tensor, const char *name);

/* False if the product overflows at any step. */
bool tmt_tensor_count(const struct tmt_tensor *tensor, uint64_t *elements);

/* The first fault among its parts, or an absent span. */
struct tmt_span tmt_tensor_fault(const struct tmt_tensor *tensor);

/* Sums over the parts. */
uint64_t tmt_tensor_size(const struct tmt_tensor *tensor);
uint64_t tmt_tensor_stored_size(const struct tmt_tensor *tensor);

/* Adds the shape as JSON. */
void tmt_tensor_add_shape(struct tmt_buffer *out, const struct tmt_tensor *tensor);

struct tmt_span tmt_part_type_name(const struct tmt_part *part);
struct tmt_span tmt_part_encoding_name(const struct tmt_part *part);

/* The part's length as a flat array; in bytes if its elements cannot be counted. */
uint64_t tmt_part_count(const struct tmt_part *part);

/* The part's bytes as they lie in the container, unchecked. */
int tmt_part_open_stored(struct tmt_runtime *runtime, const struct tmt_part *part,
			 struct tmt_stream **out, struct tmt_error *err);

/* The part's bytes as they are served. Whoever reads them all gets -EBADMSG if they contradict a
 * checksum. Whoever keeps only some of them must call tmt_verify_part() first. */
int tmt_part_open(struct tmt_runtime *runtime, const struct tmt_part *part, struct tmt_stream **out,
		  struct tmt_error *err);
