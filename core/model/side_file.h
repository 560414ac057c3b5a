/* Side files: a model's files other than its weights, such as config.json and the tokenizer.
 *
 * Each is described like a tensor of bytes, under the key ".files/PATH" and with an attribute that
 * marks it, which is also how a zTensor file or an overlay stores it. So they lie among a model's
 * `tensors` until tmt_transform_side_files moves them to its `files`, with PATH as their `name`. */
#pragma once

#include "model/model.h"

#define TMT_SIDE_FILE_PREFIX ".files/"
#define TMT_SIDE_FILE_KEY "tensormount.file"

/* The most that a folder may have, and the largest that is read as JSON. */
enum { TMT_MAX_SIDE_FILES = 100 * 1000 };
#define TMT_MAX_CONFIG_SIZE (16 * TMT_MIB)

/* The attributes of every side file. */
extern const struct tmt_span tmt_side_file_attributes;

bool tmt_tensor_is_side_file(const struct tmt_tensor *tensor);

/* -EINVAL, with the reason, for a path that a side file cannot have: one that would leave its
 * folder, or that belongs to weights. */
int tmt_side_file_check_path(struct tmt_span path, struct tmt_error *err);

/* Adds all of `source` as a side file among the model's tensors, and holds it. */
int tmt_side_file_add(struct tmt_model *model, struct tmt_span path, struct tmt_source *source,
		      struct tmt_error *err);

/* Takes the side files out of the model's tensors, and adds them to `removed` unless it is NULL. */
void tmt_side_files_remove(struct tmt_model *model, struct tmt_buffer *removed);

/* The one of this name among the model's `files`, or NULL. */
struct tmt_tensor *tmt_side_file_find(const struct tmt_model *model, struct tmt_span name);

/* Adds its bytes. -EFBIG if they are more than TMT_MAX_CONFIG_SIZE. */
int tmt_side_file_read(struct tmt_runtime *runtime, const struct tmt_tensor *file,
		       struct tmt_buffer *out, struct tmt_error *err);

/* Gives one of the model's side files a copy of other bytes. */
int tmt_side_file_replace(struct tmt_model *model, struct tmt_tensor *file, struct tmt_span bytes,
			  struct tmt_error *err);

/* Finds out whether two side files have the same bytes. */
int tmt_side_files_compare(struct tmt_runtime *runtime_a, const struct tmt_tensor *a,
			   struct tmt_runtime *runtime_b, const struct tmt_tensor *b,
			   bool *are_equal, struct tmt_error *err);
