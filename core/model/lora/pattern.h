/* PEFT's alpha_pattern and rank_pattern: maps from Python regular expressions to numbers. A key
 * matches all of a module's path, or all that follows some dot in it, and the first match counts.
 */
#pragma once

#include "base/cbor.h"

struct tmt_patterns {
	struct tmt_buffer entries; /* private */
};

/* Fills zeroed `out` from a CBOR map, which it borrows. Refuses an expression that POSIX might read
 * otherwise than Python, or that could take long to compile. */
int tmt_patterns_read(struct tmt_span map, struct tmt_patterns *out, struct tmt_error *err);
void tmt_patterns_free(struct tmt_patterns *patterns);

/* Sets `*value` if a key matches. */
int tmt_patterns_find(const struct tmt_patterns *patterns, struct tmt_span module, double *value,
		      struct tmt_error *err);

/* False unless the item is a finite number. */
bool tmt_lora_number(struct tmt_span item, double *out);
