/* A model for C programs: one file of nothing but its tensors' bytes, and a header that says where
 * each lies. tensormount-views(7) describes both. */
#pragma once

#include "model/model.h"

enum { TMT_FLAT_ALIGNMENT = 64 };

/* Opens model.bin, as tmt_export_open() opens a file of a format. */
int tmt_flat_open_data(struct tmt_runtime *runtime, const struct tmt_model *model, bool verify,
		       struct tmt_stream **out, struct tmt_error *err);

/* Opens model.h. It also fails with -ENOTSUP if the text could be over 1 GiB. */
int tmt_flat_open_header(struct tmt_runtime *runtime, const struct tmt_model *model,
			 struct tmt_stream **out, struct tmt_error *err);

/* One part of a tensor, and where it lies in model.bin. */
struct tmt_flat_entry {
	const struct tmt_tensor *tensor;
	const struct tmt_part *part;
	uint64_t offset;
};

/* Adds a tmt_flat_entry for each part, in the order of the file, and gives the file's size. */
int tmt_flat_lay_out(const struct tmt_model *model, struct tmt_buffer *entries, uint64_t *size,
		     struct tmt_error *err);
