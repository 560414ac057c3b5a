/* The kernel takes directory and page locks for an invalidation notice, which could deadlock with
 * the request that caused it. So a thread of its own sends the notice. The request waits for that
 * thread, up to a limit, so that its caller sees the change everywhere once the call returns. */
#include "daemon/invalidation.h"

enum { NOTICE_WAIT_MS = 1000 };

struct notice {
	struct filesystem *filesystem;
	fuse_ino_t ino;
	char name[]; /* empty for a change of content */
};

static void *send_notice(void *argument)
{
	TMT_AUTOFREE struct notice *notice = argument;
	struct fuse_session *session = notice->filesystem->session;
	if (notice->name[0])
		fuse_lowlevel_notify_inval_entry(session, notice->ino, notice->name,
						 strlen(notice->name));
	else
		fuse_lowlevel_notify_inval_inode(session, notice->ino, 0, 0);
	notice->filesystem->pending_notices--;
	return NULL;
}

void invalidation_drop_status(const struct filesystem *filesystem, fuse_ino_t ino)
{
	/* A negative offset leaves the pages alone. */
	fuse_lowlevel_notify_inval_inode(filesystem->session, ino, -1, 0);
}

void invalidation_notify(void *context, const struct tmt_node *node, const char *name)
{
	struct filesystem *filesystem = context;
	fuse_ino_t ino = node == tmt_tree_root(filesystem->tree) ? FUSE_ROOT_ID : (uintptr_t)node;
	if (name && !*name) {
		invalidation_drop_status(filesystem, ino);
		return;
	}
	size_t size = name ? strlen(name) + 1 : 1;
	struct notice *notice = malloc(sizeof(*notice) + size);
	if (!notice)
		return;
	notice->filesystem = filesystem;
	notice->ino = ino;
	memcpy(notice->name, name ? name : "", size);

	pthread_t thread;
	struct timespec deadline = tmt_realtime_after_ms(NOTICE_WAIT_MS);
	filesystem->pending_notices++;
	if (tmt_thread_start(&thread, send_notice, notice) < 0) {
		filesystem->pending_notices--;
		free(notice);
	} else if (pthread_timedjoin_np(thread, NULL, &deadline) != 0) {
		pthread_detach(thread);
	}
}
