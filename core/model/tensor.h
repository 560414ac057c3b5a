/* A tensor's description, the same for every format. It owns nothing that it points to. */
#pragma once

#include "base/arena.h"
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

/* How a part's bytes come about, if they are not simply what its stored bytes decode to. Each kind
 * of expression is an `open` function with its own type of `data`; most are in model/expression.
 * The inputs are parts, which may have expressions of their own, so expressions stack. One without
 * inputs works from the stored bytes of the part that has it. */
struct tmt_expression {
	/* Gives a stream of `part->size` bytes, which must borrow nothing from the expression. */
	int (*open)(struct tmt_runtime *runtime, const struct tmt_part *part,
		    struct tmt_stream **out, struct tmt_error *err);
	const void *data;
	const struct tmt_part *const *inputs;
	size_t input_count;
	bool adds_check; /* `open` calls tmt_part_add_check() itself */
	/* Optional. Stands in for tmt_part_check(), if the part's checksums are its inputs'. */
	int (*check)(struct tmt_runtime *runtime, const struct tmt_part *part,
		     struct tmt_error *err);
};

/* A part of an overlay's base. */
struct tmt_origin {
	const struct tmt_tensor *tensor;
	const struct tmt_part *part;
};

struct tmt_part {
	struct tmt_span name;
	const struct tmt_dtype *dtype;
	/* If present, the name of a type that we do not know; `dtype` is what it is stored as. */
	struct tmt_span foreign_type;
	uint64_t size; /* decoded */

	/* Where it is stored. A part that is computed from others has no source. */
	struct tmt_source *source;
	struct tmt_shard *shard;	 /* NULL if `source` is the container itself */
	const struct tmt_origin *origin; /* under an overlay, set if the bytes are the base's */
	uint64_t offset, stored_size;
	const struct tmt_encoding *encoding; /* NULL if unknown to us, or if the part is computed */
	struct tmt_span foreign_encoding;    /* then the name to show */
	uint64_t encoding_parameter;
	struct tmt_span bases;			 /* of a delta; see delta.h */
	const struct tmt_expression *expression; /* may be NULL; lives as long as the model */
	struct tmt_word_change words; /* the stored byte order and sign, which opening undoes */

	bool digest_is_of_stored; /* rather than of the decoded bytes */
	struct tmt_span digest;
	const struct tmt_member *member; /* may be NULL; lives as long as the model */

	struct tmt_span fault; /* if present, why reading fails */
	/* Written by this mount and referred to by nothing else, so it may grow where it is. */
	bool can_grow;
	/* Written by this mount, which made the digest from these bytes, so reads need no check. */
	bool is_fresh;
	/* For a log, the size to which it may grow where it is, in a later mount too. Else 0. */
	uint64_t reserved;
	/* The manifest's own map for this part, if it has keys that we do not know. */
	struct tmt_span native;
};

enum tmt_time_kind {
	TMT_TIME_UNKNOWN,   /* the container's stands in */
	TMT_TIME_INHERITED, /* from the file that it came in, so other tensors may have the same */
	TMT_TIME_OWN,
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
	uint8_t gguf_faults; /* which of ggml's limits its GGUF file broke; see format/gguf/limits.h
			      */
	bool follows_dtype;  /* -o dtype chose its type */

	uint8_t inferred_axis; /* 1 + the dimension that was given as -1, or 0 */
	uint8_t time_kind;     /* enum tmt_time_kind */
	int64_t mtime;	       /* of its bytes and type; see times.h */

	struct tmt_tensor_copy *owner; /* NULL if its memory is a model's */
};

/* A reference-counted tensor. Its parts, shape and strings follow it in the same allocation. */
struct tmt_tensor_copy {
	atomic_uint references;
	struct tmt_tensor_copy *older, *newer; /* in the live model that has it */
	struct tmt_tensor tensor;
};

#define TMT_FOR_PARTS(part, tensor) TMT_FOR_EACH(part, (tensor)->parts, (tensor)->part_count)

#define TMT_DENSE TMT_SPAN("dense")
#define TMT_DATA TMT_SPAN("data")

/* A deep copy with one reference. Sources, shards, members and expressions are shared, not copied.
 * NULL without memory. */
struct tmt_tensor *tmt_tensor_copy(const struct tmt_tensor *tensor);

/* Such a copy of a flat array that consists of this part. It has the time of `whole`, the tensor
 * that the part belongs to, unless that is NULL. */
struct tmt_tensor *tmt_tensor_of_part(const struct tmt_part *part, const struct tmt_tensor *whole);

/* Thread-safe. They take NULL too, and do nothing for a tensor whose memory is a model's. */
const struct tmt_tensor *tmt_tensor_ref(const struct tmt_tensor *tensor);
void tmt_tensor_unref(const struct tmt_tensor *tensor);

/* A part of `size` raw bytes. */
struct tmt_part tmt_part_of_range(struct tmt_source *source, uint64_t offset, uint64_t size);

static inline struct tmt_part tmt_part_empty(struct tmt_source *source)
{
	return tmt_part_of_range(source, 0, 0);
}

/* Copies an expression and its list of inputs into an arena, with `data_size` bytes of its data, or
 * for 0 with the same pointer to that. NULL without memory. */
const struct tmt_expression *
tmt_expression_copy(struct tmt_arena *arena, struct tmt_expression expression, size_t data_size);

static inline void tmt_tensor_set_time(struct tmt_tensor *tensor, int64_t mtime)
{
	tensor->mtime = mtime;
	tensor->time_kind = TMT_TIME_OWN;
}

/* Whether the part's bytes come from other parts. */
static inline bool tmt_part_is_computed(const struct tmt_part *part)
{
	return part->expression && part->expression->input_count > 0;
}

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
