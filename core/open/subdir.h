/* The mapping behind -o subdir=PATH. */
#pragma once

#include "model/attributes.h"
#include "model/model.h"

/* What is needed to store changed attributes. It borrows from the model. */
struct tmt_subdir {
	struct tmt_span stored_attributes;	/* all of them, as they were at first */
	struct tmt_attribute_index stored_keys; /* by the key that is served; text items */
	struct tmt_span architecture;		/* of a GGUF model, or absent */
};

void tmt_subdir_free(struct tmt_subdir *subdir);

/* Keeps the tensors, skipped entries and attributes below the directory `path`, and takes it off
 * their names. The format's own global attributes stay too. Adds the other tensors to `left_out`,
 * a buffer of tmt_tensor. Does nothing, and leaves model->prefix absent, if `path` is the root.
 */
int tmt_subdir_apply(struct tmt_subdir *subdir, struct tmt_model *model, const char *path,
		     bool split_dots, struct tmt_buffer *left_out, struct tmt_error *err);

/* Adds the map of the hidden attributes and those of `served`, under their stored keys. */
void tmt_subdir_add_stored_attributes(struct tmt_buffer *out, const struct tmt_subdir *subdir,
				      const struct tmt_model *model, struct tmt_span served);
