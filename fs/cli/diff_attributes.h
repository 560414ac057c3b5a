/* How diff prints the attributes that differ. */
#pragma once

#include "batch/attribute_diff.h"
#include "cli/table.h"

/* Adds a member of the JSON list "attributes". */
void diff_attribute_add_json(struct tmt_buffer *json,
			     const struct tmt_attribute_difference *difference);

void diff_attribute_start_table(struct table *table);

/* Adds a row that shows long values only around their first difference. */
void diff_attribute_add_row(struct table *table, const struct tmt_attribute_difference *difference);
