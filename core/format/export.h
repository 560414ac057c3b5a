/* A whole catalog as one file of a format, computed as it is read. */
#pragma once

#include "format/format.h"

/* In a zTensor file, the attribute that keeps a catalog's `attribute_types`. */
#define TMT_GGUF_TYPES_KEY "tensormount.gguf_types"

/* `format` is tmt_format_safetensors or tmt_format_gguf. Reads no tensor data. Fails with -ENOTSUP,
 * naming the tensor and the cause, if the format cannot hold one or the catalog has skipped one.
 * With `verify`, each tensor's digests are checked before its first byte is read. The catalog must
 * outlive the stream. */
int tmt_export_open(const struct tmt_format *format, struct tmt_runtime *runtime,
		    const struct tmt_catalog *catalog, bool verify, struct tmt_stream **out,
		    struct tmt_error *err);
