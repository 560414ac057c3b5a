#include "daemon/reply.h"

#include "base/per_thread.h"
#include "daemon/invalidation.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

/* The kernel may cache for good: it makes each change itself, or is sent a notice of it. */
#define LONG_TIMEOUT (365.0 * 24 * 3600)
/* How long a change to a mirrored directory may go unnoticed. */
#define MIRROR_TIMEOUT 1.0
#define MIN_SPLICE (32 * TMT_KIB)

double timeout_of(const struct tmt_entry *entry)
{
	return entry->is_volatile ? 0 : entry->is_mirrored ? MIRROR_TIMEOUT : LONG_TIMEOUT;
}

struct fuse_entry_param entry_param_of(const struct tmt_entry *entry)
{
	return (struct fuse_entry_param){
		.ino = (uintptr_t)entry->node,
		.attr = entry->status,
		.attr_timeout = timeout_of(entry),
		.entry_timeout = timeout_of(entry),
	};
}

void reply_result(fuse_req_t req, fuse_ino_t ino, int rc, const struct tmt_error *err)
{
	if (rc < 0 && rc != -EINTR && err->text[0])
		tmt_tree_report(node_of(req, ino), err);
	fuse_reply_err(req, rc == -EBADMSG || rc == -EUCLEAN ? EIO : -rc);
}

void reply_change(fuse_req_t req, fuse_ino_t ino, int rc, const struct tmt_error *err)
{
	if (rc < 0)
		invalidation_drop_status(filesystem_of(req), ino);
	reply_result(req, ino, rc, err);
}

void reply_entry(fuse_req_t req, fuse_ino_t parent, int rc, const struct tmt_entry *entry,
		 const struct tmt_error *err)
{
	if (rc < 0) {
		reply_result(req, parent, rc, err);
		return;
	}
	struct fuse_entry_param param = entry_param_of(entry);
	if (fuse_reply_entry(req, &param) != 0 && entry->node)
		tmt_tree_forget(entry->node, 1);
}

/* libfuse could splice from the container itself, but it would pass a short read on as the end of
 * the file, and the kernel would fill the rest with zeros. So the pages go into a pipe of our own
 * first, and are sent only if they are all there and the container has not changed. */
struct pipe {
	int ends[2];
	size_t capacity;
};

static void *pipe_make(void)
{
	TMT_AUTOFREE struct pipe *made = malloc(sizeof(*made));
	if (!made || pipe2(made->ends, O_CLOEXEC | O_NONBLOCK) < 0)
		return NULL;
	int capacity = fcntl(made->ends[0], F_SETPIPE_SZ, (int)TMT_MIB);
	made->capacity = capacity > 0 ? (size_t)capacity : 0;
	return TMT_TAKE(made);
}

static void pipe_destroy(void *object)
{
	struct pipe *pipe = object;
	close(pipe->ends[0]);
	close(pipe->ends[1]);
	free(pipe);
}

static struct tmt_per_thread pipes = { .make = pipe_make, .destroy = pipe_destroy };

static bool fill_pipe(const struct pipe *pipe, const struct tmt_slice *slice)
{
	struct tmt_error ignored;
	off_t offset = (off_t)slice->source_offset;
	for (size_t left = slice->len; left > 0;) {
		ssize_t moved = splice(slice->source->fd, &offset, pipe->ends[1], NULL, left, 0);
		if (moved <= 0)
			return false;
		left -= (size_t)moved;
	}
	return tmt_source_check(slice->source, &ignored) == 0;
}

/* Returns false if nothing was replied. The caller then copies the bytes, which meets any failure
 * again and explains it. */
static bool reply_by_splice(fuse_req_t req, const struct tmt_slice *slice)
{
	const struct pipe *pipe = tmt_per_thread_get(&pipes);
	if (!pipe || slice->len > pipe->capacity / 2)
		return false;
	struct fuse_bufvec data = FUSE_BUFVEC_INIT(slice->len);
	data.buf[0].flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_RETRY;
	data.buf[0].fd = pipe->ends[0];

	bool is_filled = fill_pipe(pipe, slice);
	if (is_filled)
		fuse_reply_data(req, &data, 0);
	/* Bytes left in the pipe would go into the next reply. */
	int left;
	if (ioctl(pipe->ends[0], FIONREAD, &left) < 0 || left > 0)
		tmt_per_thread_reset(&pipes);
	return is_filled;
}

int reply_reading(fuse_req_t req, struct tmt_read_result *reading, struct tmt_error *err)
{
	if (filesystem_of(req)->can_splice && reading->len >= MIN_SPLICE &&
	    reading->slices[0].source && reply_by_splice(req, &reading->slices[0]))
		return 0;
	TMT_TRY(tmt_read_result_to_memory(reading, err));
	struct iovec pieces[TMT_READ_RESULT_SLICES];
	for (size_t i = 0; i < reading->count; i++)
		pieces[i] =
			(struct iovec){ (void *)reading->slices[i].bytes, reading->slices[i].len };
	fuse_reply_iov(req, pieces, (int)reading->count);
	return 0;
}
