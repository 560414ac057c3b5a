/* A transform maps a container's model to another, in place, as the container is opened. The table
 * in open/transforms.c applies them in order.
 *
 * To add one: write a file that defines its tmt_transform, declare that and its option's field
 * here, and give it a row in that table. The option's spelling is a row in fs/cli/options.c. */
#pragma once

#include "model/model.h"

struct tmt_adapter_option {
	const char *location; /* a folder or its URL */
	double scale;	      /* of lora_scale, or 1 */
};

/* Each is NULL or empty if its option was not given. */
struct tmt_transform_options {
	const struct tmt_dtype *dtype;
	bool is_dtype_auto;	    /* dtype=auto; `dtype` is then NULL */
	struct tmt_buffer adapters; /* tmt_adapter_option */
	struct tmt_buffer renames;  /* const char *: s/REGEX/TEXT/ */
	const char *subdir;
	struct tmt_buffer only, except; /* const char *: globs */
};

struct tmt_transform_input {
	const struct tmt_transform_options *options;
	bool split_dots, verify; /* -o tree and -o verify */
	struct tmt_runtime *runtime;
	struct tmt_model *model;
	const char *const *global_attributes; /* of the model's format; see format/format.h */
	struct tmt_source *source;	      /* the container's file */
	struct tmt_span file;		      /* its path within a directory source, or absent */
	bool is_writable;
	/* tmt_tensor. A transform adds those that it drops or replaces, whose bytes the container
	 * still stores and must not count as dead. */
	struct tmt_buffer *hidden;
	struct tmt_container *container; /* for the transforms in open/, which open other files */
};

/* `state` is `state_size` bytes, zeroed at first, that last as long as the container. */
struct tmt_transform {
	size_t state_size;
	/* Does nothing if the transform's option was not given. */
	int (*apply)(const struct tmt_transform_input *input, void *state, struct tmt_error *err);
	/* Optional. Undoes the transform for attributes that are to be stored: replaces the CBOR
	 * map in `attributes` by the one that apply() would turn into it. */
	void (*restore_attributes)(const void *state, struct tmt_buffer *attributes);
	/* Optional. Called while the model still exists, even if apply() failed or never ran. */
	void (*free)(void *state);
};

extern const struct tmt_transform tmt_transform_side_files, tmt_transform_schemes,
	tmt_transform_selection, tmt_transform_rename, tmt_transform_subdir, tmt_transform_dtype;
