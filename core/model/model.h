/* All that a container holds, as its headers describe it. */
#pragma once

#include "base/cbor_write.h"
#include "model/tensor.h"

enum { TMT_MAX_TENSORS = 10 * 1000 * 1000 };
#define TMT_MAX_HEADER TMT_GIB

/* The attribute under which a zTensor file stores a model's `attribute_types`. */
#define TMT_GGUF_TYPES_KEY "tensormount.gguf_types"

enum tmt_skip_kind {
	TMT_SKIP_UNSUPPORTED, /* an array of numbers, or what may hold one, that we cannot read */
	TMT_SKIP_DAMAGED,
	TMT_SKIP_OBJECT, /* no array of numbers, so that leaving it out loses no tensor */
};

/* An entry of the container that is not served. */
struct tmt_skipped {
	struct tmt_span name;
	const char *why;
	enum tmt_skip_kind kind;
};

/* A safetensors file or a shard index that a model was read from, which may be served as it is. */
struct tmt_weight_file {
	struct tmt_source *source;
	struct tmt_span
		component; /* of a pipeline: "unet/", which starts its tensors' keys; or empty */
	struct tmt_span attributes; /* of that component, as they were read */
	bool is_index;
	struct tmt_span index_metadata; /* a CBOR map, or absent */
};

struct tmt_model {
	atomic_uint references;
	struct tmt_model
		*original;  /* a reference to the model that this one borrows from, or NULL */
	const char *format; /* as user.tensor.format shows it */
	struct tmt_span attributes;
	/* Absent, or a CBOR map from an attribute's key to its GGUF type, such as "u16" or "[i64]",
	 * for those whose value would suggest another. */
	struct tmt_span attribute_types;
	struct tmt_span prefix;	     /* what subdir= has taken off the names */
	struct tmt_span file_prefix; /* and off the side files' names */
	/* For zTensor files, what is needed to append to them. */
	struct tmt_zt_file *zt;

	/* struct tmt_tensor. The model holds a reference to each that has an `owner`. */
	struct tmt_buffer tensors;
	struct tmt_buffer files;	/* the side files, likewise; see side_file.h */
	struct tmt_buffer skipped;	/* struct tmt_skipped */
	struct tmt_buffer weight_files; /* struct tmt_weight_file */
	struct tmt_buffer file_sources; /* as `sources`, for those that only side files use */
	struct tmt_buffer sources;	/* struct tmt_source *, each a reference */
	struct tmt_arena arena;		/* all that the rest points to */
};

/* NULL without memory. */
struct tmt_model *tmt_model_new(void);
struct tmt_model *tmt_model_ref(struct tmt_model *model);
void tmt_model_unref(struct tmt_model *model); /* takes NULL too */
TMT_DEFINE_CLEANUP(tmt_model_unref, struct tmt_model)
#define TMT_AUTOMODEL TMT_CLEANUP(tmt_model_unref_at)

/* A model with the format, attributes and lists of `original`, but no tensors or side files. It
 * keeps `original` alive. NULL without memory. */
struct tmt_model *tmt_model_derive(struct tmt_model *original);

/* The same with the tensors and side files, for a transform to change. */
struct tmt_model *tmt_model_copy(struct tmt_model *original);

static inline size_t tmt_model_count(const struct tmt_model *model)
{
	return TMT_ITEM_COUNT(&model->tensors, struct tmt_tensor);
}

#define TMT_FOR_TENSORS(tensor, model) TMT_FOR_ITEMS(struct tmt_tensor, tensor, &(model)->tensors)
#define TMT_FOR_SIDE_FILES(file, model) TMT_FOR_ITEMS(struct tmt_tensor, file, &(model)->files)
#define TMT_FOR_SKIPPED(entry, model) TMT_FOR_ITEMS(struct tmt_skipped, entry, &(model)->skipped)

/* Valid until the next tensor is added. */
static inline struct tmt_tensor *tmt_model_at(const struct tmt_model *model, size_t index)
{
	return TMT_ITEMS(&model->tensors, struct tmt_tensor) + index;
}

/* Refuses a declared number of tensors that is over the limit. */
int tmt_model_check_count(uint64_t count, struct tmt_error *err);

/* Gives `tensor` its zeroed parts, or its shape from a CBOR array, out of the model's arena. */
int tmt_model_make_parts(struct tmt_model *model, struct tmt_tensor *tensor, uint64_t count,
			 struct tmt_error *err);
int tmt_model_make_shape(struct tmt_model *model, struct tmt_tensor *tensor, struct tmt_span array,
			 struct tmt_error *err);

/* Adds a tensor, to be served under its key. What it points to must last as long as the model.
 * Sizes that no file can have become faults. */
int tmt_model_add(struct tmt_model *model, const struct tmt_tensor *tensor, struct tmt_error *err);

/* Record a skipped entry of each kind, or why reading a part fails. They copy `name` and `why`. */
int tmt_model_skip(struct tmt_model *model, struct tmt_span name, const char *why,
		   struct tmt_error *err);
int tmt_model_skip_damaged(struct tmt_model *model, struct tmt_span name, const char *why,
			   struct tmt_error *err);
int tmt_model_skip_object(struct tmt_model *model, struct tmt_span name, const char *why,
			  struct tmt_error *err);
int tmt_model_set_fault(struct tmt_model *model, struct tmt_part *part, const char *why,
			struct tmt_error *err);

/* Copies a buffer, or a map with its keys sorted, into the model's arena. Fails if building it ran
 * out of memory. */
int tmt_model_keep(struct tmt_model *model, const struct tmt_buffer *item, struct tmt_span *out,
		   struct tmt_error *err);
int tmt_model_keep_map(struct tmt_model *model, const struct tmt_cbor_map *map,
		       struct tmt_span *out, struct tmt_error *err);

/* The model's `attribute_types`, or else the map under TMT_GGUF_TYPES_KEY, or an absent span. */
struct tmt_span tmt_model_attribute_types(const struct tmt_model *model);

/* Keeps a reference to a source that parts point to. */
int tmt_model_hold(struct tmt_model *model, struct tmt_source *source, struct tmt_error *err);

/* The same for a source that only side files point to. */
int tmt_model_hold_for_files(struct tmt_model *model, struct tmt_source *source,
			     struct tmt_error *err);

/* Takes over the memory, sources, weight files and skipped entries of `other`, so that its tensors
 * can be added to this model. */
int tmt_model_absorb(struct tmt_model *model, struct tmt_model *other, struct tmt_error *err);
