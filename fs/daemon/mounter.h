/* The mounter: a small process that keeps the privilege to mount and unmount, so that the daemon
 * can give it up before it parses anything. It accepts two one-byte requests, and takes the mount
 * point and the options from the command line, so a subverted daemon gains nothing through it. */
#pragma once

#include "daemon/daemon.h"

struct mounter {
	const char *mountpoint; /* borrowed */
	pid_t pid;		/* 0 until it is started */
	int socket;
};

/* Call it before any thread is started. The process does not outlive the caller. */
int mounter_start(struct mounter *mounter, const struct daemon_settings *settings,
		  const char *mountpoint, struct tmt_error *err);

/* Mounts, and returns the descriptor of the FUSE connection. Call it once. */
int mounter_mount(const struct mounter *mounter, bool is_writable, struct tmt_error *err);

/* Detaches the mount point lazily, if one of our mounts is on top there, and waits for that. */
void mounter_unmount(const struct mounter *mounter);

/* Ends the process, which unmounts nothing unless it was asked. */
void mounter_stop(struct mounter *mounter);
