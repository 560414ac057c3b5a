#include "base/permissions.h"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

enum { OWNER_SHIFT = 6, GROUP_SHIFT = 3 };

/* With an access control list, the mode's group bits are only a limit on the list's entries. */
static mode_t apply_acl(mode_t mode, const struct posix_acl_xattr_entry *entries, size_t count)
{
	mode_t mask = mode >> GROUP_SHIFT & S_IRWXO, group = mask, others = mode & S_IRWXO;
	TMT_FOR_EACH(entry, entries, count) {
		unsigned tag = le16toh(entry->e_tag), rights = le16toh(entry->e_perm) & mask;
		if (tag == ACL_USER || tag == ACL_GROUP_OBJ)
			group &= rights;
		if (tag == ACL_USER || tag == ACL_GROUP)
			others &= rights;
	}
	return (mode & ~(S_IRWXG | S_IRWXO)) | group << GROUP_SHIFT | others;
}

struct tmt_permissions tmt_permissions_of(const char *path, const struct stat *status)
{
	struct tmt_permissions found = { status->st_uid, status->st_gid,
					 status->st_mode & ALLPERMS };
	struct {
		struct posix_acl_xattr_header header;
		struct posix_acl_xattr_entry entries[256];
	} acl;
	ssize_t len = getxattr(path, "system.posix_acl_access", &acl, sizeof(acl));
	if (len >= (ssize_t)sizeof(acl.header))
		found.mode = apply_acl(found.mode, acl.entries,
				       ((size_t)len - sizeof(acl.header)) / sizeof(acl.entries[0]));
	else if (len < 0 && errno == ERANGE)
		found.mode &= ~(S_IRWXG | S_IRWXO);
	return found;
}

void tmt_permissions_narrow(struct tmt_permissions *permissions, struct tmt_permissions gate,
			    unsigned needed)
{
	bool owner_passes = gate.mode >> OWNER_SHIFT & needed;
	bool group_passes = gate.mode >> GROUP_SHIFT & needed;
	bool others_pass = gate.mode & needed;
	/* Who is in a group is not known, so a user of another one has to pass either way. */
	bool anyone_passes = group_passes && others_pass;
	bool same_group = permissions->gid == gate.gid;
	bool is_trusted = permissions->uid == 0 || permissions->uid == geteuid();

	if (!is_trusted && !(permissions->uid == gate.uid ? owner_passes : anyone_passes))
		permissions->mode &= ~S_IRWXU;
	if (!(same_group ? group_passes : anyone_passes))
		permissions->mode &= ~S_IRWXG;
	if (!(same_group ? others_pass : anyone_passes))
		permissions->mode &= ~S_IRWXO;
}

struct tmt_audience tmt_audience_of(struct tmt_permissions permissions)
{
	if (!(permissions.mode & S_IRGRP))
		return (struct tmt_audience){ .reach = TMT_AUDIENCE_OWNER };
	return (struct tmt_audience){ permissions.mode & S_IROTH ? TMT_AUDIENCE_ALL :
								   TMT_AUDIENCE_GROUP,
				      permissions.gid };
}

struct tmt_audience tmt_audience_of_file(const char *path, const struct stat *status)
{
	return tmt_audience_of(tmt_permissions_of(path, status));
}

mode_t tmt_audience_limit(struct tmt_audience audience, struct tmt_permissions permissions)
{
	if (audience.reach == TMT_AUDIENCE_ALL)
		return permissions.mode;
	bool is_same_group =
		audience.reach == TMT_AUDIENCE_GROUP && audience.group == permissions.gid;
	return permissions.mode & (S_IRWXU | (is_same_group ? S_IRWXG : 0));
}

struct tmt_audience tmt_audience_common(struct tmt_audience a, struct tmt_audience b)
{
	if (a.reach == TMT_AUDIENCE_GROUP && b.reach == TMT_AUDIENCE_GROUP && a.group != b.group)
		return (struct tmt_audience){ .reach = TMT_AUDIENCE_OWNER };
	return a.reach > b.reach ? a : b;
}

mode_t tmt_audience_first_mode(struct tmt_audience audience, mode_t mode)
{
	return audience.reach == TMT_AUDIENCE_ALL ? mode : mode & S_IRWXU;
}

void tmt_audience_share(struct tmt_audience audience, int fd, mode_t mode)
{
	if (audience.reach != TMT_AUDIENCE_GROUP)
		return;
	mode_t mask = umask(077);
	umask(mask);
	struct stat status;
	if (fstat(fd, &status) == 0 && fchown(fd, (uid_t)-1, audience.group) == 0)
		fchmod(fd, (mode & ~S_IRWXO & ~mask) | (status.st_mode & S_ISGID));
}
