/* The dtype, shape and layout that a file or a directory should have. They are remembered in
 * whatever order they are set, and take effect when they fit the bytes together. */
#pragma once

#include "model/tensor.h"

/* In a shape, the dimension that follows from the size: -1. */
#define TMT_INFERRED UINT64_MAX

struct tmt_type_spec {
	const struct tmt_dtype *dtype;
	struct tmt_span foreign_type;
	struct tmt_span layout; /* absent for a plain directory */
	struct tmt_span native_layout;
	bool has_shape; /* if not, a flat array of any length is wanted */
	size_t rank;
	uint64_t shape[TMT_MAX_RANK];
	/* Whether a user asked for it and is still waiting; if not, it is what the tensor had. */
	bool is_requested;
};

/* What a tensor has now. It borrows from the tensor. */
void tmt_type_spec_of(const struct tmt_tensor *tensor, struct tmt_type_spec *out);

/* A copy in one allocation. Release it with free(). NULL without memory. */
struct tmt_type_spec *tmt_type_spec_clone(const struct tmt_type_spec *type);

/* Whether it says no more than "bytes". */
bool tmt_type_spec_is_plain(const struct tmt_type_spec *type);

bool tmt_type_spec_infers(const struct tmt_type_spec *type);

/* For a log, whose shape starts with -1 after any ones: the bytes of a row, or of the fewest rows
 * that fill whole bytes. Otherwise 0. */
uint64_t tmt_type_spec_row_size(const struct tmt_type_spec *type);

struct tmt_span tmt_type_spec_type_name(const struct tmt_type_spec *type);

/* Adds the shape as JSON, with -1 for a dimension that follows the size. */
void tmt_type_spec_add_shape(struct tmt_buffer *out, const struct tmt_type_spec *type);

/* These read a user's text, and borrow from it. -EINVAL if it cannot be parsed. */
int tmt_type_spec_set_dtype(struct tmt_type_spec *type, struct tmt_span text,
			    struct tmt_error *err);
int tmt_type_spec_set_shape(struct tmt_type_spec *type, struct tmt_span text,
			    struct tmt_error *err);
int tmt_type_spec_set_layout(struct tmt_type_spec *type, struct tmt_span text,
			     struct tmt_error *err);

/* All three as one text, "f32 [2,3] dense", and back. */
void tmt_type_spec_add_text(struct tmt_buffer *out, const struct tmt_type_spec *type);
int tmt_type_spec_set_text(struct tmt_type_spec *type, struct tmt_span text, struct tmt_error *err);

/* If the bytes of `file`, a tensor of one part, are whole rows of the type's shape but another
 * number of them, makes that number its first dimension and returns true. */
bool tmt_type_spec_fit_rows(struct tmt_type_spec *type, const struct tmt_tensor *file);

/* A tensor that is being put together, with the memory that its description needs. */
struct tmt_tensor_builder {
	struct tmt_tensor tensor;
	uint64_t shape[TMT_MAX_RANK];
	struct tmt_buffer attributes;
};

void tmt_tensor_builder_free(struct tmt_tensor_builder *builder);
#define TMT_TENSOR_BUILDER(name)                                                                   \
	TMT_CLEANUP(tmt_tensor_builder_free) struct tmt_tensor_builder name = { 0 }

/* Gives the builder's tensor the type's shape and layout, and its layout's parameters their
 * types. Its parts have their types already. -EBADMSG, with the reason, if it does not fit; the
 * tensor is then unchanged.
 *
 * `before` is the tensor as the container has it, or NULL. One that broke its layout's rules when
 * it came still fits, for as long as its types and sizes stay as they are. */
int tmt_type_spec_fit(const struct tmt_type_spec *type, const struct tmt_tensor *before,
		      struct tmt_tensor_builder *builder, struct tmt_error *err);

/* The same for a tensor of one part, which also gets the dtype. If it does not fit, it becomes a
 * flat array: of the dtype if the size allows, else of u8. */
int tmt_type_spec_fit_file(const struct tmt_type_spec *type, const struct tmt_tensor *before,
			   struct tmt_tensor_builder *builder, struct tmt_error *err);
