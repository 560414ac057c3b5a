/* What the command info finds out, and the two forms in which it prints that. */
#pragma once

#include "batch/description.h"
#include "batch/totals.h"
#include "format/zt/history.h"

struct info_attribute {
	struct tmt_span key;
	struct tmt_span type;  /* as GGUF would have it, such as "u32" or "[string]"; else "json" */
	struct tmt_span value; /* a CBOR item */
};

struct info {
	const struct tmt_model *model;
	struct tmt_description description;
	struct tmt_totals totals;
	struct tmt_buffer attributes; /* info_attribute */
	struct tmt_history history;
	struct tmt_arena arena;
};

void info_add_text(struct tmt_buffer *out, const struct info *info);
void info_add_json(struct tmt_buffer *out, const struct info *info);
