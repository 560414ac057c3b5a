/* The syntax of ~/.aws/config and ~/.aws/credentials, as botocore reads them.
 *
 * It is INI with "=" or ":". Keys have no letter case, and comments take whole lines. A line that
 * is indented further than the key above it continues that key's value; under a key with no value
 * of its own, such lines are keys in turn. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

struct tmt_aws_file {
	struct tmt_buffer entries;
	struct tmt_arena arena;
};

/* A file that is missing counts as empty. `out` must be zeroed, and freed whatever the outcome. */
int tmt_aws_file_read(const char *path, struct tmt_aws_file *out, struct tmt_error *err);
void tmt_aws_file_free(struct tmt_aws_file *file);

/* The heading "[KIND NAME]", where NAME may be quoted, or "[NAME]" if `kind` is NULL. */
struct tmt_aws_section {
	const struct tmt_aws_file *file;
	const char *kind, *name;
};

bool tmt_aws_section_exists(struct tmt_aws_section section);

/* The value of a lowercase key, which is "PARENT.KEY" for a nested one; NULL if it is missing or
 * empty. It belongs to the file. */
const char *tmt_aws_section_get(struct tmt_aws_section section, const char *key);

/* Splits a line into words as a shell would, with quotes and backslashes but no expansion. Adds a
 * `char *` for each word, and NULL. Fails if a quote is not closed. */
int tmt_aws_split_words(struct tmt_span line, struct tmt_arena *arena, struct tmt_buffer *words,
			struct tmt_error *err);
