/* Refuses paths that lead into the daemon's own mount, since opening one could deadlock. So could
 * realpath(), which is why links are followed here one component at a time. */
#include "base/buffer.h"
#include "source/file.h"

#include <limits.h>

enum { MAX_LINKS = 40 };

static char mountpoint[PATH_MAX];

void tmt_file_keep_outside(const char *path)
{
	*stpncpy(mountpoint, path, sizeof(mountpoint) - 1) = '\0';
}

/* Extends `resolved`, which has no links in it and is empty for the root. */
static int follow(struct tmt_buffer *resolved, const char *path, int *links, struct tmt_error *err)
{
	if (*path == '/')
		resolved->len = 0;
	for (size_t len; *(path += strspn(path, "/")); path += len) {
		struct tmt_span component = { path, len = strcspn(path, "/") };
		size_t before = resolved->len;
		if (tmt_span_is(component, "..")) {
			while (resolved->len > 0 && resolved->bytes[--resolved->len] != '/')
				continue;
		} else if (!tmt_span_is(component, ".")) {
			char target[PATH_MAX];
			tmt_buffer_printf(resolved, "/%.*s", (int)len, path);
			TMT_TRY(tmt_buffer_check(resolved, err));
			if (strcmp(tmt_buffer_string(resolved), mountpoint) == 0)
				return tmt_fail(err, ELOOP, "it leads into the mount");
			ssize_t target_len = readlink(resolved->bytes, target, sizeof(target) - 1);
			if (target_len < 0)
				continue;
			if (++*links > MAX_LINKS)
				return tmt_fail(err, ELOOP, "it has too many links");
			target[target_len] = '\0';
			resolved->len = before;
			TMT_TRY(follow(resolved, target, links, err));
		}
	}
	return 0;
}

int tmt_file_check_outside(const char *path, struct tmt_error *err)
{
	TMT_BUFFER(resolved);
	int links = 0;
	return *mountpoint && *path == '/' ? follow(&resolved, path, &links, err) : 0;
}
