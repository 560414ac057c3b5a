/* The calls by which PyTorch and NumPy would rebuild a dense array, read as descriptions of it. */
#pragma once

#include "format/torch/torch.h"

/* A global's name without its module. */
static inline struct tmt_span last_word(struct tmt_span name)
{
	const char *dot = name.len ? memrchr(name.bytes, '.', name.len) : NULL;
	return dot ? tmt_span_after(name, (size_t)(dot + 1 - name.bytes)) : name;
}

/* A call that the pickle makes, or that a wrapper in it would make. */
struct call {
	struct tmt_span function;
	const struct tmt_pickled *arguments;
	struct tmt_pickled *state;
};

static inline struct tmt_pickled *argument(struct call call, size_t index)
{
	return tmt_pickled_item(call.arguments, index);
}

static inline bool calls(struct call call, const char *module, const char *function)
{
	return tmt_span_starts(call.function, module) &&
	       tmt_span_is(last_word(call.function), function);
}

static inline struct call call_of(const struct tmt_pickled *value)
{
	if (!tmt_pickled_is(value, TMT_PICKLED_OBJECT))
		return (struct call){ 0 };
	return (struct call){ tmt_pickled_name(value), value->arguments, value->state };
}

static inline bool is_numpy(struct call call)
{
	return calls(call, "numpy.", "_reconstruct") || calls(call, "numpy.", "_frombuffer") ||
	       calls(call, "numpy.", "scalar");
}

static inline bool is_strided(struct call call)
{
	return tmt_span_starts(call.function, "torch._utils._rebuild_tensor");
}

/* One dense array. */
struct dense {
	struct tmt_array array;
	struct tmt_part part;
};

/* Reads a shape or strides into room for TMT_MAX_RANK numbers. */
int tmt_torch_read_sizes(const struct tmt_pickled *value, uint64_t *sizes, size_t *count,
			 struct tmt_error *err);

/* Reads a call whose first arguments are a storage, an offset, a shape and strides. */
int tmt_torch_read_strided(struct tmt_torch *torch, struct call call, struct dense *dense,
			   struct tmt_error *err);

/* Gives a part of a copy of the bytes, which lives as long as the model. */
int tmt_torch_hold_bytes(struct tmt_torch *torch, const struct tmt_buffer *bytes,
			 struct tmt_part *out, struct tmt_error *err);

/* Reads a call that is_strided() or is_numpy() as the part `name`. */
int tmt_torch_read_dense(struct tmt_torch *torch, struct call call, const char *name,
			 struct dense *dense, struct tmt_error *err);

/* Reads a strided tensor, within any parameter or subclass, that lies in the archive. Its shape
 * counts pairs of f4, as PyTorch does. -ENOTSUP for any other value. */
int tmt_torch_read_piece(struct tmt_torch *torch, const struct tmt_pickled *value,
			 struct dense *dense, struct tmt_error *err);
/* The type of a name such as "torch.float32". -ENOTSUP if it is unknown. */
int tmt_torch_read_dtype(struct tmt_span name, const struct tmt_dtype **out, struct tmt_error *err);
