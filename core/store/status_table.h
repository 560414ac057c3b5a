/* The status (format/zt/status.h) of a container that is being edited. Not thread-safe.
 *
 * The records stay sorted in their stored form, and edits wait in a list of their own. Encoding
 * merges the two, so an edit costs only what it changes, and a commit little more than a copy. */
#pragma once

#include "format/zt/status.h"

/* Start it zeroed. */
struct tmt_status_table {
	bool is_in_use; /* if not, the manifest gets no status */
	struct tmt_buffer records, edits;
	size_t kept_edits; /* those after them are tentative */
	bool was_encoded;  /* since the edits were last merged into the records */
	struct tmt_model_times times, kept_times;
	int64_t base_time;
};

void tmt_status_table_free(struct tmt_status_table *table);

/* Puts the table in use, with these times, and a copy of records that may be in any order. */
int tmt_status_table_load(struct tmt_status_table *table, const struct tmt_zt_status *status,
			  struct tmt_error *err);

/* Edits are tentative until tmt_status_table_keep() or tmt_status_table_undo(). The first of these
 * gives a record to each tensor that a transaction brings, and advances the times. */
int tmt_status_table_apply(struct tmt_status_table *table,
			   const struct tmt_transaction *transaction, struct tmt_error *err);
int tmt_status_table_replace(struct tmt_status_table *table, struct tmt_zt_record before,
			     struct tmt_zt_record after, struct tmt_error *err);

bool tmt_status_table_has_tentative_edits(const struct tmt_status_table *table);
void tmt_status_table_keep(struct tmt_status_table *table);
void tmt_status_table_undo(struct tmt_status_table *table);

uint64_t tmt_status_table_size_bound(const struct tmt_status_table *table);

/* Adds the times and the tentative edits, as a record of format/zt/records.h has them. */
void tmt_status_table_add_edits(const struct tmt_status_table *table, struct tmt_buffer *out);

/* Adds the value of TMT_ZT_STATUS_KEY. */
void tmt_status_table_encode(struct tmt_status_table *table, uint64_t seal, struct tmt_buffer *out);
