/* Settings from the environment, and from the user's files. */
#pragma once

#include "base/buffer.h"

/* The value of the first of these variables that is set and not empty, or NULL. */
#define TMT_VARIABLE(...) tmt_first_variable(TMT_WORDS(__VA_ARGS__))
const char *tmt_first_variable(const char *const *names);

/* Leaves `*value` alone if the variable is not set. */
int tmt_variable_number(const char *name, unsigned least, unsigned most, unsigned *value,
			struct tmt_error *err);

/* Adds a path, in which a leading "~/" is the home directory. */
void tmt_add_user_path(struct tmt_buffer *out, const char *path);

/* Adds the path of `relative` in $XDG_CACHE_HOME, or in its default. */
void tmt_add_cache_path(struct tmt_buffer *out, const char *relative);

/* Adds a small file's content. One that is missing or not ours to read counts as empty. */
int tmt_read_settings(const char *path, struct tmt_buffer *out, struct tmt_error *err);
