#include "detach.h"

#include <spawn.h>
#include <sys/mount.h>
#include <sys/wait.h>

#define IN_USE "'fuser -vm' shows by which programs"

static int run_fusermount(const char *path, bool lazily, struct tmt_error *err)
{
	const char *const arguments[] = { "fusermount3", lazily ? "-uz" : "-u", "--", path, NULL };
	pid_t child;
	int status;
	errno = posix_spawnp(&child, arguments[0], NULL, NULL, (char *const *)arguments, environ);
	if (errno || waitpid(child, &status, 0) < 0)
		return tmt_fail_errno(err, "cannot run fusermount3");
	if (status != 0)
		return tmt_fail(err, EIO,
				"it stays mounted: it is another user's, or in use; " IN_USE);
	return 0;
}

int detach(const char *path, bool lazily, struct tmt_error *err)
{
	if (umount2(path, UMOUNT_NOFOLLOW | (lazily ? MNT_DETACH : 0)) == 0)
		return 0;
	if (errno == EBUSY)
		return tmt_fail(err, EBUSY, "it is in use, and stays mounted; " IN_USE);
	return errno == EPERM ? run_fusermount(path, lazily, err) :
				tmt_fail_errno(err, "cannot unmount");
}
