/* A substitution as sed -E has it: s/REGEX/TEXT/FLAGS, with any delimiter. In TEXT, & is the match
 * and \1 to \9 are its groups. The flags are g, for every match, and i, to ignore letter case. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <regex.h>

struct tmt_substitution {
	regex_t regex;
	bool is_compiled, is_global;
	struct tmt_span replacement; /* borrowed from the text */
};

/* `out` starts zeroed. -EINVAL, with the reason, if the text is no substitution. */
int tmt_substitution_parse(const char *text, struct tmt_substitution *out, struct tmt_error *err);
void tmt_substitution_free(struct tmt_substitution *substitution);

/* Adds `subject` as the substitution leaves it. Returns whether the expression matched. */
bool tmt_substitution_apply(const struct tmt_substitution *substitution, struct tmt_span subject,
			    struct tmt_buffer *out);
