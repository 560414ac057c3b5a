/* The globs that select tensors: shell patterns in which '*' also matches a slash. */
#pragma once

#include "base/buffer.h"

/* What a glob is matched against. */
struct tmt_glob_subject {
	struct tmt_buffer texts; /* each with a NUL behind it */
};

void tmt_glob_subject_free(struct tmt_glob_subject *subject);

/* Makes the subject a tensor's name, its path in the tree, and that path below `file`. `file` is
 * the container's path in a directory source, or absent. If `path` is absent it is derived from
 * the name, which is split at dots too with `split_dots`. */
int tmt_glob_subject_set(struct tmt_glob_subject *subject, struct tmt_span file,
			 struct tmt_span name, struct tmt_span path, bool split_dots,
			 struct tmt_error *err);

/* Whether one of the globs matches the subject or a directory above it. Sets has_matched[i] for
 * each that does. A glob also matches its own spelling, so a name with brackets needs no escape. */
bool tmt_globs_match(const char *const *globs, size_t count, const struct tmt_glob_subject *subject,
		     bool *has_matched);
