/* Names the bytes of a file that its format gives no meaning to, as skipped entries. Text counts as
 * an object; anything else may hold an array, and so counts as lost. */
#pragma once

#include "format/archive/zip.h"

/* A range of the input, which is named by its offsets. A short run of zeros is only padding. */
int tmt_unread_range(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
		     struct tmt_error *err);

/* A member of an archive, unless it is empty. */
int tmt_unread_member(const struct tmt_zip *zip, const struct tmt_zip_member *member,
		      struct tmt_error *err);
