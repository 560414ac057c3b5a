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

/* Who besides the owner may read a file, or all of several files. What is made from those files
 * gets the same audience. Zeroed, it is everybody. */
struct tmt_audience {
	enum { TMT_AUDIENCE_ALL, TMT_AUDIENCE_GROUP, TMT_AUDIENCE_OWNER } reach;
	gid_t group; /* for TMT_AUDIENCE_GROUP */
};

struct tmt_audience tmt_audience_of(struct tmt_permissions permissions);
/* The readers that tmt_permissions_of() finds. */
struct tmt_audience tmt_audience_of_file(const char *path, const struct stat *status);

/* The mode of `permissions`, without the classes that may hold users outside the audience. */
mode_t tmt_audience_limit(struct tmt_audience audience, struct tmt_permissions permissions);
/* The users who belong to both. */
struct tmt_audience tmt_audience_common(struct tmt_audience a, struct tmt_audience b);

/* To make a file or directory for an audience, create it with tmt_audience_first_mode() of `mode`
 * (0666 or 0777), then call tmt_audience_share(). The umask applies. It stays private if we may not
 * give it to the audience's group. */
mode_t tmt_audience_first_mode(struct tmt_audience audience, mode_t mode);
void tmt_audience_share(struct tmt_audience audience, int fd, mode_t mode);
