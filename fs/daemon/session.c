#include "daemon/session.h"

#include "daemon/compat/direct_mmap.h"
#include "daemon/compat/request_polling.h"
#include "daemon/filesystem.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>

enum {
	/* A read that waits for the disk or a server holds its thread, and must not hold up ls. */
	MAX_THREADS = 256,
	/* Each keeps over 1 MiB of buffers, so those that a burst has started end after it. */
	MAX_IDLE_THREADS = 12,
};

static int loop(struct fuse_session *session)
{
#if FUSE_USE_VERSION >= FUSE_MAKE_VERSION(3, 12)
	struct fuse_loop_config *config = fuse_loop_cfg_create();
	if (!config)
		return -ENOMEM;
	fuse_loop_cfg_set_max_threads(config, MAX_THREADS);
	fuse_loop_cfg_set_idle_threads(config, MAX_IDLE_THREADS);
	int rc = fuse_session_loop_mt(session, config);
	fuse_loop_cfg_destroy(config);
	return rc;
#else
	return fuse_session_loop_mt(
		session, &(struct fuse_loop_config){ .max_idle_threads = MAX_IDLE_THREADS });
#endif
}

static bool is_connected(struct fuse_session *session)
{
	struct pollfd device = { .fd = fuse_session_fd(session) };
	return poll(&device, 1, 0) != 1 || !(device.revents & POLLERR);
}

/* An invalidation notice uses the session, and may be waiting for a lock that an unanswered request
 * holds. So requests are served, on this thread, until every notice has been sent. */
static void wait_for_notices(struct filesystem *filesystem)
{
	struct fuse_session *session = filesystem->session;
	struct pollfd device = { .fd = fuse_session_fd(session), .events = POLLIN };
	struct fuse_buf request = { 0 };
	filesystem->is_stopping = true;
	request_polling_stop();
	fcntl(device.fd, F_SETFL, O_NONBLOCK);
	while (filesystem->pending_notices > 0) {
		fuse_session_reset(session);
		if (poll(&device, 1, 10) == 1 && device.revents == POLLIN &&
		    fuse_session_receive_buf(session, &request) > 0)
			fuse_session_process_buf(session, &request);
	}
	free(request.mem);
}

/* Sets `*is_mounted` if the mount is still there afterwards. */
static int mount_and_loop(struct filesystem *filesystem, const struct mounter *mounter,
			  bool *interrupted, bool *is_mounted, struct tmt_error *err)
{
	int connection = mounter_mount(mounter, tmt_tree_is_writable(filesystem->tree), err);
	TMT_TRY(connection);
	/* libfuse takes this path for a connection that is mounted already. */
	char path[32];
	snprintf(path, sizeof(path), "/dev/fd/%d", connection);
	*is_mounted = true;
	if (fuse_session_mount(filesystem->session, path) != 0) {
		close(connection);
		return tmt_fail(err, EIO, "libfuse does not accept the connection");
	}
	direct_mmap_prepare(filesystem->session);
	int rc = loop(filesystem->session);
	wait_for_notices(filesystem);
	*is_mounted = is_connected(filesystem->session);
	/* The kernel fails a read of the device this way if an unmount races with it. */
	if (rc == -ECONNABORTED && !*is_mounted)
		rc = 0;
	*interrupted = rc != 0; /* a signal gives its number */
	return rc < 0 ? tmt_fail(err, EIO, "%s: the connection failed: %s", mounter->mountpoint,
				 strerror(-rc)) :
			0;
}

int session_run(struct tmt_tree *tree, const struct tmt_runtime *runtime,
		const struct daemon_settings *settings, const struct mounter *mounter,
		bool *interrupted, struct tmt_error *err)
{
	struct filesystem filesystem = { .tree = tree,
					 .runtime = runtime,
					 .io = settings->options->io };
	filesystem.session = libfuse_new_session(settings->fuse_options, &requests, &filesystem);
	if (!filesystem.session)
		return tmt_fail(err, EINVAL, "libfuse does not accept the options");

	bool is_mounted = false;
	int rc = fuse_set_signal_handlers(filesystem.session) != 0 ?
			 tmt_fail(err, EIO, "cannot handle signals") :
			 mount_and_loop(&filesystem, mounter, interrupted, &is_mounted, err);
	/* What is left is to save the container, and a second signal should not cut that short. */
	sigset_t stopping;
	sigemptyset(&stopping);
	sigaddset(&stopping, SIGHUP);
	sigaddset(&stopping, SIGINT);
	sigaddset(&stopping, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stopping, NULL);
	fuse_remove_signal_handlers(filesystem.session);
	/* This closes the connection, so that unmounting cannot wait for an answer from us. */
	fuse_session_destroy(filesystem.session);
	tmt_tree_observe(tree, NULL, NULL);
	if (is_mounted)
		mounter_unmount(mounter);
	return rc;
}
