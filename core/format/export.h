/* A whole model as one file of a format, computed as it is read. */
#pragma once

#include "format/format.h"

/* `format` is one of tmt_format_writable(). Reads no tensor data. Fails with -ENOTSUP,
 * naming the tensor and the cause, if the format cannot hold one or it cannot be read.
 * With `verify`, each tensor's digests are checked before its first byte is read. The model must
 * outlive the stream. */
int tmt_export_open(const struct tmt_format *format, struct tmt_runtime *runtime,
		    const struct tmt_model *model, bool verify, struct tmt_stream **out,
		    struct tmt_error *err);

/* The same for a header of the caller's, which is copied, and one tensor of one part. */
int tmt_export_tensor_open(struct tmt_runtime *runtime, struct tmt_span header,
			   const struct tmt_tensor *tensor, bool verify, struct tmt_stream **out,
			   struct tmt_error *err);
