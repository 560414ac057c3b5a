/* Records: the changes that a writer has committed since it last wrote a large manifest. They
 * follow that manifest in its slot, and each has a checksum that is seeded with the one before it,
 * starting from the journal's. So they count only for the manifest that they were written for, and
 * only up to the first that is not whole. tensormount-store(5) gives the encoding. */
#pragma once

#include "base/cbor_tree.h"
#include "format/zt/zt.h"

/* A manifest that may be followed by records has its journal's session under this key. */
#define TMT_ZT_RECORDS_KEY "tensormount.records"

struct tmt_zt_status_edit {
	struct tmt_zt_record record;
	uint8_t removes;
};
_Static_assert(sizeof(struct tmt_zt_status_edit) == 25, "status edits are stored as they are");

/* Adds a record that follows the checksum `previous`, and returns its own. It has the tentative
 * edits of `manifest`. `journal` is as it is after them. `status` is a status head and any number
 * of tmt_zt_status_edit. */
uint64_t tmt_zt_records_add(struct tmt_buffer *out, uint64_t previous,
			    const struct tmt_zt_journal *journal, struct tmt_span status,
			    const struct tmt_cbor_tree *manifest);

/* For the readers, once a manifest with TMT_ZT_RECORDS_KEY has passed tmt_cbor_check() with
 * `rules`. Sets the file's `journal` and `records`. If there are records, it replaces the file's
 * `manifest` by one that has their changes and no journal, and that passes the same check. */
int tmt_zt_records_replay(const struct tmt_format_input *input, struct tmt_cbor_rules rules,
			  struct tmt_error *err);

/* Whether a record has been added to those that `file` was read with. */
bool tmt_zt_records_have_grown(const struct tmt_zt_file *file, struct tmt_source *source);
