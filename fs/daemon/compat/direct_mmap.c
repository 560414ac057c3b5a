/* From 3.14 on, libfuse lets us read and write its messages (custom I/O). A libfuse that does not
 * know the kernel's flag for such mappings cannot ask for it, so we look for the flag in the INIT
 * request and add it to the reply. request_polling.h is hooked in the same way. */
#include "daemon/compat/direct_mmap.h"

#include "daemon/compat/request_polling.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static atomic_bool is_offered;
static _Thread_local bool is_answering_init;

bool direct_mmap_request(struct fuse_conn_info *connection)
{
#ifdef FUSE_CAP_DIRECT_IO_ALLOW_MMAP
	if (connection->capable & FUSE_CAP_DIRECT_IO_ALLOW_MMAP) {
		connection->want |= FUSE_CAP_DIRECT_IO_ALLOW_MMAP;
		return true;
	}
#endif
	is_answering_init = is_offered;
	return is_offered;
}

#ifdef HAVE_FUSE_CUSTOM_IO

/* Places in the protocol's structures, counted in 32-bit words. The system's <linux/fuse.h> may
 * be too old to have them. */
enum {
	REQUEST_OPCODE = 1,
	REQUEST_FLAGS = 10 + 3,
	REQUEST_FLAGS2 = 10 + 4,
	REPLY_FLAGS = 3,
	REPLY_FLAGS2 = 8,
};
enum { OPCODE_INIT = 26, FLAG_INIT_EXT = 1 << 30, FLAG2_DIRECT_IO_ALLOW_MMAP = 1 << 4 };

static ssize_t read_request(int fd, void *buffer, size_t size, void *unused)
{
	uint32_t words[REQUEST_FLAGS2 + 1];
	ssize_t len = request_polling_read(fd, buffer, size);
	/* An unmount that races with this read ends the session like any other, in silence. */
	if (len < 0 && errno == ECONNABORTED)
		len = read(fd, buffer, size);
	if (len < (ssize_t)sizeof(words))
		return len;
	memcpy(words, buffer, sizeof(words));
	if (words[REQUEST_OPCODE] == OPCODE_INIT)
		is_offered = words[REQUEST_FLAGS] & FLAG_INIT_EXT &&
			     words[REQUEST_FLAGS2] & FLAG2_DIRECT_IO_ALLOW_MMAP;
	return len;
}

static ssize_t write_reply(int fd, struct iovec *pieces, int count, void *unused)
{
	if (is_answering_init && count == 2 &&
	    pieces[1].iov_len > REPLY_FLAGS2 * sizeof(uint32_t)) {
		uint32_t *words = pieces[1].iov_base;
		words[REPLY_FLAGS] |= FLAG_INIT_EXT;
		words[REPLY_FLAGS2] |= FLAG2_DIRECT_IO_ALLOW_MMAP;
	}
	is_answering_init = false;
	return writev(fd, pieces, count);
}

static ssize_t splice_reply(int from, off_t *from_offset, int to, off_t *to_offset, size_t len,
			    unsigned flags, void *unused)
{
	return splice(from, from_offset, to, to_offset, len, flags);
}

void direct_mmap_prepare(struct fuse_session *session)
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

void direct_mmap_prepare(struct fuse_session *session)
{
}

#endif
