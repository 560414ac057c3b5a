#include "daemon/preflight.h"

#include "mounts.h"
#include "source/url.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#define WITHOUT_FUSE "ls, cat, extract and convert work without FUSE"
#define DOCKER_FLAGS "'--device /dev/fuse --cap-add SYS_ADMIN'"

static int check_mountpoint(const char *given, char **resolved, struct tmt_error *err)
{
	struct stat status;
	struct statvfs filesystem;
	/* The kernel may answer stat() for a dead mount from its cache, but not statvfs(). */
	*resolved = realpath(given, NULL);
	if (!*resolved || statvfs(*resolved, &filesystem) < 0 || stat(*resolved, &status) < 0) {
		if (errno == ENOTCONN)
			return tmt_fail(
				err, ENOTCONN,
				"a dead mount is in the way; run 'tensormount unmount' on it");
		if (errno == ENOENT)
			return tmt_fail(err, ENOENT,
					"there is no such directory; make it with mkdir");
		return tmt_fail(err, EIO, "%s", strerror(errno));
	}
	if (!S_ISDIR(status.st_mode))
		return tmt_fail(err, ENOTDIR, "it is not a directory");
	struct mount present;
	if (mount_find(*resolved, &present, err) == 0)
		return tmt_fail(err, EBUSY,
				"%s is mounted there; run 'tensormount unmount' on it first",
				present.source);
	if (geteuid() != 0 && access(*resolved, W_OK) < 0 && errno == EACCES)
		return tmt_fail(err, EACCES,
				"you may not write to it; choose a directory of your own");
	return 0;
}

static int check_device(struct tmt_error *err)
{
	TMT_AUTOCLOSE int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
	if (device >= 0)
		return 0;
	if (errno == EACCES)
		return tmt_fail(
			err, EACCES,
			"you may not open /dev/fuse; root can allow it with 'chmod 666 /dev/fuse'. " WITHOUT_FUSE);
	return tmt_fail(
		err, ENODEV,
		"cannot mount without /dev/fuse (%s); run 'modprobe fuse', or give Docker " DOCKER_FLAGS
		". " WITHOUT_FUSE,
		strerror(errno));
}

/* If the file cannot be read, fusermount3 may still be able to, and is left to judge. */
static bool may_allow_others(void)
{
	FILE *settings = fopen("/etc/fuse.conf", "re");
	if (!settings)
		return errno != ENOENT;
	bool may = false;
	for (char line[256]; !may && fgets(line, sizeof(line), settings);)
		may = tmt_span_is(tmt_span_trim((struct tmt_span){ line, strcspn(line, "#") }),
				  "user_allow_other");
	fclose(settings);
	return may;
}

int preflight_check(const char *given, bool is_for_others, char **resolved, struct tmt_error *err)
{
	TMT_BUFFER(shown);
	if (tmt_is_url(given))
		return tmt_fail(err, EINVAL, "%s: cannot mount on a URL; the source comes first",
				tmt_url_add_public(&shown, given));
	int rc = check_mountpoint(given, resolved, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s: cannot mount there", given);
	TMT_TRY(check_device(err));
	if (is_for_others && geteuid() != 0 && !may_allow_others())
		return tmt_fail(
			err, EPERM,
			"allow_other and allow_root are not permitted; root can add the line "
			"'user_allow_other' to /etc/fuse.conf");
	return 0;
}

const char *preflight_advice(void)
{
	if (geteuid() == 0)
		return "in a container, give Docker " DOCKER_FLAGS
		       ", and with AppArmor '--security-opt apparmor=unconfined'. " WITHOUT_FUSE;
	return "a user who is not root needs fusermount3, from the package fuse3, and in a container "
	       "Docker's " DOCKER_FLAGS ". " WITHOUT_FUSE;
}
