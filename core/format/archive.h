/* Which format a zip archive holds, and the members that this format has no use for. */
#pragma once

#include "format/archive/zip.h"

/* Reads the archive as PyTorch's, NumPy's or Keras's. -ENOEXEC if it is none of them. */
int tmt_archive_read(const struct tmt_zip *zip, struct tmt_error *err);

/* Returns 1 if the zip file that starts with `head` is one of those, or was before it was cut
 * short, and else 0. With no `source`, only `head` is looked at. */
int tmt_archive_holds_tensors(struct tmt_runtime *runtime, struct tmt_source *source,
			      struct tmt_span head, struct tmt_error *err);
