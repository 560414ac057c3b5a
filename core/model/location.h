/* Where a part's bytes lie on this machine, for programs that map them there. */
#pragma once

#include "model/tensor.h"

/* Whether the part has bytes, and they lie in a local file exactly as they are served. */
bool tmt_part_lies_raw(const struct tmt_part *part);

/* Remembers the path of the last file that it was asked about. Start it zeroed. */
struct tmt_locator {
	uint64_t source_id;
	bool has_source;
	struct tmt_buffer path;
};

void tmt_locator_free(struct tmt_locator *locator);
#define TMT_LOCATOR(name) TMT_CLEANUP(tmt_locator_free) struct tmt_locator name = { 0 }

/* The absolute path of the file that has the part at `part->offset`, valid until the next call.
 * Absent unless the part lies raw, and its file is unchanged and can still be reached by a path. */
struct tmt_span tmt_locator_find(struct tmt_locator *locator, const struct tmt_part *part);
