#include "session.h"

#include "base/log.h"
#include "confinement.h"
#include "direct_mmap.h"
#include "preflight.h"
#include "requests.h"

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

static void log_for_libfuse(enum fuse_log_level level, const char *format, va_list args)
	TMT_PRINTF(2, 0);

static void log_for_libfuse(enum fuse_log_level level, const char *format, va_list args)
{
	char line[1024];
	vsnprintf(line, sizeof(line), format, args);
	if (level > FUSE_LOG_WARNING)
		fputs(line, stderr);
	else
		tmt_log(TMT_ERROR, "%.*s", (int)strcspn(line, "\n"), line);
}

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

/* libfuse would unmount by itself, which a confined process may not. It takes an error on the
 * device to mean that there is no need, so the device is closed by putting a broken pipe in its
 * place. */
static void unmount(struct fuse_session *session, const struct detacher *detacher)
{
	struct pollfd device = { .fd = fuse_session_fd(session) };
	bool is_mounted = poll(&device, 1, 0) != 1 || !(device.revents & POLLERR);
	int ends[2];
	if (is_mounted && pipe2(ends, O_CLOEXEC) == 0) {
		dup3(ends[1], device.fd, O_CLOEXEC);
		close(ends[0]);
		close(ends[1]);
		detacher_ask(detacher);
	}
	fuse_session_unmount(session);
}

static int mount_and_loop(struct filesystem *filesystem, const struct detacher *detacher,
			  bool *interrupted, struct tmt_error *err)
{
	const char *mountpoint = detacher->mountpoint;
	if (fuse_session_mount(filesystem->session, mountpoint) != 0)
		return tmt_fail(err, EIO, "%s: cannot mount there; %s", mountpoint,
				preflight_advice());
	direct_mmap_prepare(filesystem->session);
	confinement_enter();
	int rc = loop(filesystem->session);
	unmount(filesystem->session, detacher);
	*interrupted = rc != 0; /* a signal gives its number */
	return rc < 0 ? tmt_fail(err, EIO, "%s: the connection failed: %s", mountpoint,
				 strerror(-rc)) :
			0;
}

int session_run(struct tmt_tree *tree, enum tmt_io_mode io, const struct detacher *detacher,
		const char *fuse_options, bool *interrupted, struct tmt_error *err)
{
	char max_read[32];
	snprintf(max_read, sizeof(max_read), "-omax_read=%zu", MAX_READ);
	char *arguments[] = { (char[]){ "tensormount" }, (char[]){ "-o" }, (char *)fuse_options,
			      max_read, NULL };
	struct fuse_args args = FUSE_ARGS_INIT(TMT_COUNT(arguments) - 1, arguments);
	struct filesystem filesystem = { .tree = tree, .io = io };
	fuse_set_log_func(log_for_libfuse);
	filesystem.session = fuse_session_new(&args, &requests, sizeof(requests), &filesystem);
	fuse_opt_free_args(&args);
	if (!filesystem.session)
		return tmt_fail(err, EINVAL, "libfuse does not accept the options");

	int rc = fuse_set_signal_handlers(filesystem.session) != 0 ?
			 tmt_fail(err, EIO, "cannot handle signals") :
			 mount_and_loop(&filesystem, detacher, interrupted, err);
	/* What is left is to save the container, and a second signal should not cut that short. */
	sigset_t stopping;
	sigemptyset(&stopping);
	sigaddset(&stopping, SIGHUP);
	sigaddset(&stopping, SIGINT);
	sigaddset(&stopping, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &stopping, NULL);
	fuse_remove_signal_handlers(filesystem.session);
	fuse_session_destroy(filesystem.session);
	return rc;
}
