/* How "tensormount unmount" asks the daemon to save everything: an ioctl on the mount's root.
 * The two may be of different releases, so the structure never changes; add another request. */
#pragma once

#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

struct unmount_reply {
	uint64_t pid_namespace; /* within which `pid` means the daemon */
	int32_t pid;
	int32_t failed; /* 0, or one of those below */
	char failure[1024];
	char warnings[15000]; /* lines */
};

enum { CONTROL_NOT_SAVED = 1, CONTROL_TYPE_MISMATCH = 2 };

#define CONTROL_PREPARE_UNMOUNT _IOR('Z', 0xa1, struct unmount_reply)

/* 0 if it is not known. */
static inline uint64_t control_pid_namespace(void)
{
	struct stat status;
	return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}
