/* Splitting and joining file paths, as text only. */
#pragma once

#include "base/buffer.h"

/* What follows the last slash. */
static inline const char *tmt_path_file_name(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? slash + 1 : path;
}

/* What follows `top` and its slash, in a path that starts with `top`. */
static inline const char *tmt_path_below(const char *top, const char *path)
{
	const char *below = path + strlen(top);
	return below + (*below == '/');
}

/* Adds the path of `name` in the directory of `path`, and returns the buffer as a string. */
static inline const char *tmt_path_beside(struct tmt_buffer *out, const char *path,
					  const char *name)
{
	tmt_buffer_add(out, path, (size_t)(tmt_path_file_name(path) - path));
	tmt_buffer_add_string(out, name);
	return tmt_buffer_string(out);
}
