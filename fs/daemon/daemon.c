#include "daemon/daemon.h"

#include "daemon/background.h"
#include "daemon/compat/protocol.h"
#include "daemon/compat/request_polling.h"
#include "daemon/confinement.h"
#include "daemon/filesystem.h"
#include "daemon/mounter.h"
#include "daemon/passthrough.h"
#include "daemon/preflight.h"
#include "daemon/service.h"
#include "messages.h"
#include "open/commit.h"
#include "open/directory.h"
#include "open/follow.h"
#include "open/transforms.h"
#include "source/file.h"
#include "source/url.h"
#include "source/watch.h"
#include "tree/follow/follow.h"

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
static int mount_and_loop(struct filesystem *filesystem, struct mounter *mounter, bool *interrupted,
			  bool *is_mounted, struct tmt_error *err)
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
	protocol_prepare(filesystem->session);
	TMT_TRY(tmt_follow_start(filesystem->tree, err));
	int rc = loop(filesystem->session);
	tmt_follow_stop(filesystem->tree);
	service_notify("STOPPING=1");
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

/* The mount has to be read-only as well, so that its files never change. */
static bool may_pass_through(const struct tmt_options *options)
{
	return !options->nopassthrough && !options->follow && mounter_is_privileged();
}

/* Mounts the tree, serves it until it is unmounted or a signal arrives, and unmounts it if needed.
 * Sets `*interrupted` unless it was the kernel that ended the session. */
static int session_run(struct filesystem *filesystem, const struct daemon_settings *settings,
		       struct mounter *mounter, bool *interrupted, struct tmt_error *err)
{
	filesystem->session = libfuse_new_session(settings->fuse_options, &requests, filesystem);
	if (!filesystem->session)
		return tmt_fail(err, EINVAL, "libfuse does not accept the options");

	bool is_mounted = false;
	int rc = fuse_set_signal_handlers(filesystem->session) != 0 ?
			 tmt_fail(err, EIO, "cannot handle signals") :
			 mount_and_loop(filesystem, mounter, interrupted, &is_mounted, err);
	/* What is left is to save the container, and a second signal should not cut that short. */
	sigset_t stopping;
	sigemptyset(&stopping);
	sigaddset(&stopping, SIGHUP);
	sigaddset(&stopping, SIGINT);
	sigaddset(&stopping, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stopping, NULL);
	fuse_remove_signal_handlers(filesystem->session);
	/* This closes the connection, so that unmounting cannot wait for an answer from us. */
	fuse_session_destroy(filesystem->session);
	tmt_tree_observe(filesystem->tree, NULL, NULL);
	if (is_mounted)
		mounter_unmount(mounter);
	return rc;
}

static bool is_same_file(const char *a, const char *b)
{
	struct stat first, second;
	if (!b || strcmp(a, b) == 0)
		return b;
	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

static bool is_within(const char *path, const char *directory)
{
	size_t len = strcmp(directory, "/") == 0 ? 0 : strlen(directory);
	return strncmp(path, directory, len) == 0 && (path[len] == '\0' || path[len] == '/');
}

/* The files of a directory source are opened while it is mounted, so the mount must not hide them,
 * nor be among them. */
static int keep_apart(const char *directory, const char *mountpoint, struct tmt_error *err)
{
	if (is_within(mountpoint, directory) || is_within(directory, mountpoint))
		return tmt_fail(
			err, EINVAL,
			"%s: the mount point must lie outside the directory %s, and not above it",
			mountpoint, directory);
	return 0;
}

/* Side files are opened when they are first read, so the mount must not hide them either. */
static int keep_side_files_reachable(const struct tmt_model *model, const char *mountpoint,
				     struct tmt_error *err)
{
	TMT_FOR_SIDE_FILES(file, model)
	if (is_within(file->parts->source->name, mountpoint) &&
	    !tmt_file_is_local(file->parts->source))
		return tmt_fail(err, EINVAL, "%s: the mount would hide the side file %s",
				mountpoint, file->parts->source->name);
	return 0;
}

int daemon_run(const struct daemon_settings *settings, struct tmt_error *err)
{
	const char *source = settings->source, *log_path = settings->log_path;
	TMT_AUTOFREE char *mountpoint = NULL;
	/* Before the source is opened, so that a mount that cannot work creates no container. */
	TMT_TRY(preflight_check(settings->mountpoint, settings->is_for_others, &mountpoint, err));
	if (log_path &&
	    (is_same_file(log_path, source) || is_same_file(log_path, settings->options->overlay)))
		return tmt_fail(err, EINVAL, "%s: the log cannot go into the source", log_path);
	if (settings->foreground)
		service_connect();
	else
		TMT_TRY(background_start(err));
	TMT_CLEANUP(mounter_stop) struct mounter mounter = { 0 };
	TMT_TRY(mounter_start(&mounter, settings, mountpoint, err));
	TMT_TRY(messages_open_log(log_path, settings->foreground, err));

	bool passes_through = may_pass_through(settings->options);
	bool uses_reflinks =
		passes_through && settings->options->access == TMT_READ_ONLY && !tmt_is_url(source);
	TMT_CLEANUP(reflinks_free_at)
	struct reflinks *reflinks = uses_reflinks ? reflinks_new(source) : NULL;
	confinement_allow_unnamed_files(reflinks_directory(reflinks));

	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	TMT_AUTOTREE struct tmt_tree *tree = NULL;
	struct tmt_options options = *settings->options;
	tmt_watch_enable();
	if (!settings->is_unconfined)
		options.before_parsing = confine_for_parsing;
	TMT_TRY((options.follow ? tmt_followed_open : tmt_container_open)(source, &options,
									  &container, err));
	const char *name = container->source->name;
	bool is_directory = container->directory;
	if (is_directory && !tmt_is_url(source))
		TMT_TRY(keep_apart(name, mountpoint, err));
	TMT_TRY(keep_side_files_reachable(container->model, mountpoint, err));
	tmt_file_keep_outside(mountpoint);
	TMT_TRY(tmt_transforms_check_own_globs(container, err));
	TMT_TRY((options.follow ? tmt_follow_build : tmt_tree_new)(container, &tree, err));
	tmt_tree_set_mountpoint(tree, mountpoint);
	if (!settings->is_unconfined)
		confine_for_serving(container);
	tmt_container_start_background(container);
	if (is_directory && tmt_directory_lacks_tensors(container))
		tmt_log(TMT_WARNING, "%s: there is no tensor file in it", name);

	bool interrupted = true;
	struct tmt_error unsaved = { "" };
	struct filesystem filesystem = { .tree = tree,
					 .runtime = container->runtime,
					 .io = options.io };
	if (passes_through && !tmt_tree_is_writable(tree))
		filesystem.passthrough = passthrough_new(&mounter, reflinks);
	int rc = session_run(&filesystem, settings, &mounter, &interrupted, err);
	passthrough_free(filesystem.passthrough);
	int saved = tmt_tree_finish(tree, interrupted, &unsaved);
	if (saved < 0)
		return tmt_fail(err, EIO, "%s: %s%s", name,
				saved == -EDOM ? "" : "not all is saved: ", unsaved.text);
	return rc;
}
