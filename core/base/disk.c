#include "base/disk.h"

#include "base/path.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>

static _Atomic uint64_t changes_started = 1, changes_ended = 1;

/* Makes a system call that changes a file, and counts it for tmt_disk_change_count(). */
#define COUNTED(call)                                                                              \
	__extension__({                                                                            \
		changes_started++;                                                                 \
		ssize_t counted_ = (call);                                                         \
		changes_ended++;                                                                   \
		counted_;                                                                          \
	})

uint64_t tmt_disk_change_count(void)
{
	uint64_t ended = changes_ended;
	return changes_started == ended ? ended : 0;
}

static int fail_short(uint64_t end, struct tmt_error *err)
{
	return tmt_fail(err, EIO, "the file now ends before byte %" PRIu64, end);
}

int tmt_disk_read(int fd, void *out, size_t len, uint64_t offset, struct tmt_error *err)
{
	for (size_t done = 0; done < len;) {
		ssize_t got = pread(fd, (char *)out + done, len - done, (off_t)(offset + done));
		if (got == 0)
			return fail_short(offset + len, err);
		if (got < 0 && errno != EINTR)
			return tmt_fail_errno(err, "cannot read");
		done += got > 0 ? (size_t)got : 0;
	}
	return 0;
}

static int write_pieces(int fd, struct iovec pieces[static 2], uint64_t offset, int flags,
			struct tmt_error *err)
{
	while (pieces[0].iov_len + pieces[1].iov_len > 0) {
		ssize_t wrote = COUNTED(pwritev2(fd, pieces, 2, (off_t)offset, flags));
		if (wrote < 0 && errno != EINTR)
			return tmt_fail_errno(err, "cannot write");
		size_t left = wrote > 0 ? (size_t)wrote : 0;
		offset += left;
		for (size_t i = 0; i < 2 && left > 0; i++) {
			size_t used = tmt_min(left, pieces[i].iov_len);
			pieces[i].iov_base = (char *)pieces[i].iov_base + used;
			pieces[i].iov_len -= used;
			left -= used;
		}
	}
	return 0;
}

int tmt_disk_write(int fd, const void *bytes, size_t len, uint64_t offset, struct tmt_error *err)
{
	struct iovec pieces[2] = { { (void *)bytes, len } };
	return write_pieces(fd, pieces, offset, 0, err);
}

int tmt_disk_write_durably(int fd, const void *first, size_t first_len, const void *second,
			   size_t second_len, uint64_t offset, struct tmt_error *err)
{
	struct iovec pieces[2] = { { (void *)first, first_len }, { (void *)second, second_len } };
	return write_pieces(fd, pieces, offset, RWF_DSYNC, err);
}

int tmt_disk_sync(int fd, struct tmt_error *err)
{
	return fdatasync(fd) < 0 ? tmt_fail_errno(err, "cannot sync") : 0;
}

int tmt_disk_truncate(int fd, uint64_t size, struct tmt_error *err)
{
	return COUNTED(ftruncate(fd, (off_t)size)) < 0 ?
		       tmt_fail_errno(err, "cannot set the size") :
		       0;
}

int tmt_disk_allocate(int fd, uint64_t offset, uint64_t len, struct tmt_error *err)
{
	if (len == 0 || COUNTED(TEMP_FAILURE_RETRY(fallocate(fd, FALLOC_FL_KEEP_SIZE, (off_t)offset,
							     (off_t)len))) == 0)
		return 0;
	return errno == EOPNOTSUPP ? 0 : tmt_fail_errno(err, "cannot make room");
}

bool tmt_disk_punch(int fd, uint64_t offset, uint64_t len)
{
	return len == 0 || COUNTED(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
					     (off_t)offset, (off_t)len)) == 0;
}

int tmt_disk_zero(int fd, uint64_t offset, uint64_t len, struct tmt_error *err)
{
	static char zeros[64 * TMT_KIB];
	if (tmt_disk_punch(fd, offset, len))
		return 0;
	for (uint64_t done = 0; done < len; done += sizeof(zeros))
		TMT_TRY(tmt_disk_write(fd, zeros, tmt_min(len - done, sizeof(zeros)), offset + done,
				       err));
	return 0;
}

/* copy_file_range() refuses to cross filesystems, as repair must for a link to another one. */
static ssize_t copy_some(int from, off_t from_offset, int to, off_t to_offset, size_t len)
{
	ssize_t copied = copy_file_range(from, &from_offset, to, &to_offset, len, 0);
	if (copied < 0 && errno == EXDEV && lseek(to, to_offset, SEEK_SET) >= 0)
		return sendfile(to, from, &from_offset, len);
	return copied;
}

int tmt_disk_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t len,
		  struct tmt_error *err)
{
	off_t at = (off_t)from_offset, end = at + (off_t)len, shift = (off_t)to_offset - at;
	while (at < end) {
		/* On most filesystems copy_file_range() would fill the holes with zeros. */
		at = lseek(from, at, SEEK_DATA);
		if (at < 0 && errno == ENXIO)
			return lseek(from, 0, SEEK_END) < end ? fail_short((uint64_t)end, err) : 0;
		if (at >= end)
			break;
		off_t hole = at < 0 ? at : lseek(from, at, SEEK_HOLE);
		if (hole < 0)
			return tmt_fail_errno(err, "cannot read");
		size_t step = (size_t)((hole < end ? hole : end) - at);
		ssize_t copied =
			COUNTED(TEMP_FAILURE_RETRY(copy_some(from, at, to, at + shift, step)));
		if (copied <= 0)
			return copied ? tmt_fail_errno(err, "cannot write") :
					fail_short((uint64_t)end, err);
		at += copied;
	}
	return 0;
}

size_t tmt_disk_try_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, size_t len)
{
	ssize_t copied = COUNTED(copy_some(from, (off_t)from_offset, to, (off_t)to_offset, len));
	return copied > 0 ? (size_t)copied : 0;
}

void tmt_disk_set_mtime(int fd, struct timespec mtime)
{
	const struct timespec times[2] = { { .tv_nsec = UTIME_OMIT }, mtime };
	COUNTED(futimens(fd, times));
}

int tmt_disk_sync_name(const char *path, struct tmt_error *err)
{
	TMT_BUFFER(directory);
	tmt_path_beside(&directory, path, ".");
	TMT_TRY(tmt_buffer_check(&directory, err));
	TMT_AUTOCLOSE int fd = open(tmt_buffer_string(&directory), O_RDONLY | O_CLOEXEC);
	/* Some filesystems cannot sync a directory, and a directory need not be readable. */
	if (fd >= 0 && fsync(fd) < 0 && errno != EINVAL)
		return tmt_fail_errno(err, "cannot sync its directory");
	return 0;
}

int tmt_disk_open_unnamed(int at, const char *directory, mode_t mode)
{
	return openat(at, directory, O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
}

int tmt_disk_link(int fd, int at, const char *path)
{
	char self[sizeof("/proc/self/fd/") + 12];
	snprintf(self, sizeof(self), "/proc/self/fd/%d", fd);
	return linkat(AT_FDCWD, self, at, path, AT_SYMLINK_FOLLOW);
}

int tmt_disk_name_temporarily(int fd, int at, const char *path, mode_t mode, struct tmt_buffer *out)
{
	for (unsigned attempt = 0;; attempt++) {
		out->len = 0;
		tmt_path_beside(out, path, ".tensormount-");
		tmt_buffer_printf(out, "%d-%u.tmp", (int)getpid(), attempt);
		const char *name = tmt_buffer_string(out);
		if (out->failed) {
			errno = ENOMEM;
			return -1;
		}
		int rc = fd < 0 ? openat(at, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode) :
				  tmt_disk_link(fd, at, name);
		if (rc >= 0 || errno != EEXIST)
			return rc < 0 || fd < 0 ? rc : fd;
	}
}

const char *tmt_disk_temporary_directory(void)
{
	const char *chosen = getenv("TMPDIR");
	return chosen && *chosen ? chosen : "/var/tmp"; /* /tmp is often memory */
}

int tmt_disk_open_temporary(struct tmt_error *err)
{
	const char *directory = tmt_disk_temporary_directory();
	TMT_BUFFER(within);
	TMT_BUFFER(name);
	tmt_buffer_printf(&within, "%s/%c", directory, '\0');
	TMT_TRY(tmt_buffer_check(&within, err));
	int fd = tmt_disk_open_unnamed(AT_FDCWD, directory, 0600);
	if (fd < 0 && errno == EOPNOTSUPP &&
	    (fd = tmt_disk_name_temporarily(-1, AT_FDCWD, within.bytes, 0600, &name)) >= 0)
		unlink(name.bytes);
	return fd < 0 ? tmt_fail_errno(err, "cannot make a file in %s", directory) : fd;
}
