/* What the files of the PyTorch format share: torch.c and legacy.c find the pickle and the
 * storages, walk.c names what is in the pickle, and tensor.c and dense.c describe each tensor. */
#pragma once

#include "format/python/pickle.h"
#include "model/array.h"

#define TMT_TORCH_UNUSED_STORAGE "it is a storage that no tensor is read from"

struct tmt_torch;
struct tmt_torch_wrapper;

/* How the readers of checkpoints take over parts of reading an archive. All are optional. */
struct tmt_torch_hooks {
	const char *prefix; /* of all names */
	/* Gets the pickle's value in place of the walk, so that nothing is added to the model. */
	int (*take_root)(struct tmt_torch *torch, struct tmt_pickled *root, struct tmt_error *err);
	/* Gets each DTensor and ShardedTensor that the walk meets, which is then not added. */
	int (*take_distributed)(struct tmt_torch *torch, struct tmt_span name,
				const struct tmt_torch_wrapper *wrapper, struct tmt_error *err);
	void *context;
};

struct tmt_torch {
	const struct tmt_torch_hooks *hooks; /* may be NULL */
	const struct tmt_pickle *pickle;     /* the one that a hook is called for */
	const struct tmt_format_input *input;
	bool is_big_endian;
	/* Gives a part of all the bytes of the storage with this key. */
	int (*find_storage)(const struct tmt_torch *torch, struct tmt_span key,
			    struct tmt_part *out, struct tmt_error *err);
	const void *storages;
	struct tmt_buffer *attributes; /* CBOR pairs */
	uint64_t copied_bytes;	       /* of arrays that are within the pickle */
	uint64_t allowance;	       /* for what the walk adds; see pickle.h */
	/* Distributed tensors, of which the file has one rank's part. */
	struct {
		size_t count;
		char first[TMT_SHOW_MAX];
		const char *class; /* the first's */
	} shards;
};

/* A storage as a persistent id refers to it. */
struct tmt_torch_storage {
	struct tmt_span key;
	const struct tmt_dtype *dtype;
	bool is_packed;	      /* several quantized values to a byte */
	uint64_t view_offset; /* in elements */
};

/* -ENOTSUP if the value is no storage, or one of an unknown type. */
int tmt_torch_read_storage(const struct tmt_pickled *value, struct tmt_torch_storage *out,
			   struct tmt_error *err);

/* Adds the value to the model, or to its skipped entries, if it is a tensor, an array or a
 * storage, and returns 1; else 0. `*state` gets what else the value holds: the Python attributes of
 * a tensor or the items of an array of objects; or NULL. */
int tmt_torch_add_tensor(struct tmt_torch *torch, struct tmt_span name, struct tmt_pickled *value,
			 struct tmt_pickled **state, struct tmt_error *err);

/* A subclass of Tensor that has no data of its own, but other tensors among its attributes. */
struct tmt_torch_wrapper {
	struct tmt_span class;
	struct tmt_pickled *dtype, *shape, *state; /* any may be NULL */
};

/* False if the value is no such tensor. */
bool tmt_torch_read_wrapper(const struct tmt_pickled *value, struct tmt_torch_wrapper *out);

/* Adds all that `root` holds, under `prefix`. */
int tmt_torch_walk(struct tmt_torch *torch, const struct tmt_pickle *pickle,
		   struct tmt_pickled *root, const char *prefix, struct tmt_error *err);

/* Gives the model the attributes that the walks have gathered, and warns of any shards. */
int tmt_torch_finish(const struct tmt_torch *torch, struct tmt_error *err);

/* Reads the input as the zip archive that torch.save writes. -ENOEXEC if it is none. */
int tmt_torch_read_archive(const struct tmt_format_input *input,
			   const struct tmt_torch_hooks *hooks, struct tmt_error *err);

/* The `probe` and `read` of the format before version 1.6. */
bool tmt_torch_legacy_probe(struct tmt_span head, uint64_t size);
int tmt_torch_legacy_read(const struct tmt_format_input *input, struct tmt_error *err);
