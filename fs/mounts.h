/* Finding one of our mounts in the kernel's table, and unmounting it. */
#pragma once

#include "base/error.h"

#include <limits.h>

struct mount {
	char path[PATH_MAX];
	char source[PATH_MAX];
	dev_t device;	     /* the same for all its bind mounts */
	unsigned long flags; /* of mount(2): MS_RDONLY, and others that a remount may change */
};

/* Finds the topmost mount at a path, even a dead one. -EINVAL unless it is a tensormount. */
int mount_find(const char *given, struct mount *mount, struct tmt_error *err);

/* Gives the path of a mount of the same daemon that is still there. False if we can see none. */
bool mount_find_other(const struct mount *mount, char out[static PATH_MAX]);

/* Applies an option such as "noexec" or "ro" to flags of mount(2). Others change nothing. */
void mount_apply_option(unsigned long *flags, const char *option);

/* Gives the mount these flags, and always nodev and nosuid. Only root may. */
int mount_set_flags(const struct mount *target, unsigned long flags, struct tmt_error *err);

/* Unmounts, as root or through fusermount3. Unless `lazily`, a mount that is in use stays. */
int mount_detach(const char *path, bool lazily, struct tmt_error *err);
