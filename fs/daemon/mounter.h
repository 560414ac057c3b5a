/* The mounter: a small process that keeps the privilege to mount, to unmount and to register files
 * for passthrough, so that the daemon can give it up before it parses anything. It takes the mount
 * point and the options from the command line, and registers only what the daemon can read already,
 * so a subverted daemon gains nothing through it. */
#pragma once

#include "daemon/daemon.h"

struct mounter {
	const char *mountpoint; /* borrowed */
	pid_t pid;		/* 0 until it is started */
	int socket;
	int connection;	      /* once it has mounted; borrowed */
	pthread_mutex_t lock; /* held from a request to its reply */
};

/* Whether a mounter that is started now will have the capability that registering takes. */
bool mounter_is_privileged(void);

/* Call it before any thread is started. The process does not outlive the caller. */
int mounter_start(struct mounter *mounter, const struct daemon_settings *settings,
		  const char *mountpoint, struct tmt_error *err);

/* Mounts, and returns the descriptor of the FUSE connection. Call it once. */
int mounter_mount(struct mounter *mounter, bool is_writable, struct tmt_error *err);

/* Registers a backing file with the connection, and returns its id. 0 if that fails, as it does
 * unless `fd` is a read-only descriptor of a regular file, and the mount is read-only. These two
 * are thread-safe. */
int mounter_register(struct mounter *mounter, int fd);
void mounter_unregister(struct mounter *mounter, int id);

/* Detaches the mount point lazily, if one of our mounts is on top there, and waits for that. */
void mounter_unmount(struct mounter *mounter);

/* Ends the process, which unmounts nothing unless it was asked. */
void mounter_stop(struct mounter *mounter);
