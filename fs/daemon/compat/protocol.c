/* From 3.14 on, libfuse lets us read and write its messages (custom I/O). It cannot ask for a flag
 * that it does not know, so we look for the flag in the INIT request and add it to the reply.
 * request_polling.h is hooked in the same way. Without custom I/O, nothing is ever offered. */
#include "daemon/compat/protocol.h"

#include "daemon/compat/request_polling.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* The system's <linux/fuse.h> may be too old to have these. */
enum { OPCODE_INIT = 26, OPCODE_COPY_FILE_RANGE = 47, OPCODE_COPY_FILE_RANGE_64 = 53 };
enum { FLAG_INIT_EXT = 1 << 30, FLAG2_DIRECT_IO_ALLOW_MMAP = 1 << 4, FLAG2_PASSTHROUGH = 1 << 5 };
enum { OPEN_DIRECT_IO = 1 << 0, OPEN_NO_FLUSH = 1 << 5, OPEN_PASSTHROUGH = 1 << 7 };

struct backing_map {
	int32_t fd;
	uint32_t flags;
	uint64_t padding;
};
#define BACKING_OPEN _IOW(229, 1, struct backing_map)
#define BACKING_CLOSE _IOW(229, 2, uint32_t)

static _Atomic uint32_t offered_flags2;

/* Of the request that this thread is answering. */
static _Thread_local struct {
	uint32_t opcode;
	uint32_t wanted_flags2;
} current;

static bool want(uint32_t flag2)
{
	current.wanted_flags2 |= offered_flags2 & flag2;
	return offered_flags2 & flag2;
}

bool protocol_want_direct_mmap(struct fuse_conn_info *connection)
{
#ifdef FUSE_CAP_DIRECT_IO_ALLOW_MMAP
	if (connection->capable & FUSE_CAP_DIRECT_IO_ALLOW_MMAP) {
		connection->want |= FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
		return true;
	}
#endif
	return want(FLAG2_DIRECT_IO_ALLOW_MMAP);
}

bool protocol_want_passthrough(void)
{
	return want(FLAG2_PASSTHROUGH);
}

int protocol_register_backing(int connection, int fd)
{
	int id = ioctl(connection, BACKING_OPEN, &(struct backing_map){ .fd = fd });
	return id > 0 ? id : 0;
}

void protocol_unregister_backing(int connection, int id)
{
	ioctl(connection, BACKING_CLOSE, &id);
}

int protocol_reply_passthrough(fuse_req_t req, const struct fuse_file_info *info, int backing_id)
{
	struct {
		uint64_t handle;
		uint32_t flags;
		int32_t backing_id;
	} reply = { info->fh, OPEN_PASSTHROUGH | OPEN_NO_FLUSH, backing_id };
	reply.flags |= info->direct_io ? OPEN_DIRECT_IO : 0;
	return fuse_reply_buf(req, (const char *)&reply, sizeof(reply));
}

void protocol_reply_copied(fuse_req_t req, uint64_t count)
{
	if (current.opcode == OPCODE_COPY_FILE_RANGE_64)
		fuse_reply_buf(req, (const char *)&count, sizeof(count));
	else
		fuse_reply_write(req, (size_t)count);
}

#ifdef HAVE_FUSE_CUSTOM_IO

/* Places in the protocol's structures, counted in 32-bit words. */
enum {
	REQUEST_OPCODE = 1,
	REQUEST_FLAGS = 10 + 3,
	REQUEST_FLAGS2 = 10 + 4,
	REPLY_FLAGS = 3,
	REPLY_FLAGS2 = 8,
	REPLY_MAX_STACK_DEPTH = 9,
};

static ssize_t read_request(int fd, void *buffer, size_t size, void *unused)
{
	uint32_t *words = buffer;
	ssize_t len = request_polling_read(fd, buffer, size);
	/* An unmount that races with this read ends the session like any other, in silence. */
	if (len < 0 && errno == ECONNABORTED)
		len = read(fd, buffer, size);
	if (len <= (ssize_t)(REQUEST_FLAGS2 * sizeof(*words)))
		return len;
	current.opcode = words[REQUEST_OPCODE];
	if (current.opcode == OPCODE_INIT && words[REQUEST_FLAGS] & FLAG_INIT_EXT)
		offered_flags2 = words[REQUEST_FLAGS2];
	/* The two requests differ only in their replies. */
	if (current.opcode == OPCODE_COPY_FILE_RANGE_64)
		words[REQUEST_OPCODE] = OPCODE_COPY_FILE_RANGE;
	return len;
}

static ssize_t write_reply(int fd, struct iovec *pieces, int count, void *unused)
{
	if (current.wanted_flags2 && count == 2 &&
	    pieces[1].iov_len > REPLY_MAX_STACK_DEPTH * sizeof(uint32_t)) {
		uint32_t *words = pieces[1].iov_base;
		words[REPLY_FLAGS] |= FLAG_INIT_EXT;
		words[REPLY_FLAGS2] |= current.wanted_flags2;
		/* With 2, overlayfs could lie below a mount, but no longer above it. */
		if (current.wanted_flags2 & FLAG2_PASSTHROUGH)
			words[REPLY_MAX_STACK_DEPTH] = 1;
	}
	current.wanted_flags2 = 0;
	return writev(fd, pieces, count);
}

static ssize_t splice_reply(int from, off_t *from_offset, int to, off_t *to_offset, size_t len,
			    unsigned flags, void *unused)
{
	return splice(from, from_offset, to, to_offset, len, flags);
}

void protocol_prepare(struct fuse_session *session)
{
	static const struct fuse_custom_io io = {
		.read = read_request,
		.writev = write_reply,
		.splice_send = splice_reply,
	};
	request_polling_prepare();
	fuse_session_custom_io(session, &io, fuse_session_fd(session));
}

#else

void protocol_prepare(struct fuse_session *session)
{
}

#endif
