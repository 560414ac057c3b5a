/* Who may use a file, and how to keep something that is made from it as private as it is. */
#pragma once

#include "base/util.h"

#include <sys/stat.h>

struct tmt_permissions {
	uid_t uid;
	gid_t gid;
	mode_t mode; /* the twelve permission bits */
};

/* Those of the file at `path`, whose status is `status`. If it has an access control list, the
 * group and others keep only the rights that the list gives to all of them. */
struct tmt_permissions tmt_permissions_of(const char *path, const struct stat *status);

/* Takes all rights from each class of `permissions` (owner, group, others) that may include a user
 * to whom `gate` denies `needed`, which is R_OK or X_OK. Root and our own user always pass. */
void tmt_permissions_narrow(struct tmt_permissions *permissions, struct tmt_permissions gate,
			    unsigned needed);
