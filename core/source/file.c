#include "source/file.h"

#include "base/digest.h"
#include "base/disk.h"
#include "base/path.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>

enum { LOCK_WAIT_MS = 3000, DESCRIPTOR_WAIT_MS = 2000, POLL_MS = 10 };

enum opened_as { SHARED, LOCKED, TEMPORARY };

struct file {
	struct tmt_source source;
	/* Set if the source never has a descriptor. Without one, it opens the file anew each time.
	 */
	char *real_path;
	pthread_mutex_t descriptor_lock; /* for the next two, and for changing `source.fd` */
	unsigned descriptor_users;
	bool is_idle; /* so its last user closes the descriptor */
	dev_t device;
	ino_t inode;
	struct tmt_monitor *monitor;
	char path[];
};

static const struct tmt_source_ops file_ops;

static struct file *as_file(struct tmt_source *source)
{
	return source->ops == &file_ops ? (struct file *)source : NULL;
}

static atomic_uint descriptors_held;

/* Most descriptors beyond the sources' own are held for one request, so one may be free soon. */
static int open_retrying(const char *path, int flags)
{
	for (uint64_t deadline = tmt_now_ms() + DESCRIPTOR_WAIT_MS;; tmt_sleep_ms(POLL_MS)) {
		int fd = open(path, flags | O_CLOEXEC);
		if (fd >= 0 || (errno != EMFILE && errno != ENFILE) || tmt_now_ms() > deadline)
			return fd;
	}
}

static int reopen(const struct file *file, struct tmt_error *err)
{
	struct stat status;
	TMT_AUTOCLOSE int fd = open_retrying(file->real_path ?: file->path, O_RDONLY | O_NONBLOCK);
	if (fd < 0 && errno != ENOENT)
		return tmt_fail_errno(err, "cannot open %s again", file->path);
	if (fd < 0 || fstat(fd, &status) < 0 || status.st_dev != file->device ||
	    status.st_ino != file->inode)
		return tmt_fail(err, EIO, "%s has been moved or deleted; mount it again",
				file->path);
	return tmt_take_fd(&fd);
}

struct descriptor_use {
	struct file *file;
	int fd;
	bool is_reopened;
};

static void close_descriptor(struct tmt_source *source)
{
	int fd = atomic_exchange(&source->fd, -1);
	descriptors_held -= fd >= 0;
	tmt_close_at(&fd);
}

static struct descriptor_use start_use(struct file *file, struct tmt_error *err)
{
	pthread_mutex_lock(&file->descriptor_lock);
	int fd = file->source.fd;
	file->descriptor_users += fd >= 0;
	pthread_mutex_unlock(&file->descriptor_lock);
	return (struct descriptor_use){ file, fd >= 0 ? fd : reopen(file, err), fd < 0 };
}

static void end_use(const struct descriptor_use *use)
{
	struct file *file = use->file;
	if (use->is_reopened) {
		tmt_close_at(&use->fd);
		return;
	}
	TMT_LOCKED(&file->descriptor_lock);
	if (--file->descriptor_users == 0 && file->is_idle)
		close_descriptor(&file->source);
}

/* Declares `name` as the file's descriptor until the end of the block, or as a negative errno. */
#define DESCRIPTOR(name, file, err)                                                                \
	TMT_CLEANUP(end_use) struct descriptor_use use_ = start_use((file), (err));                \
	int(name) = use_.fd

bool tmt_file_is_local(struct tmt_source *source)
{
	return as_file(source);
}

int tmt_file_duplicate(struct tmt_source *source, struct tmt_error *err)
{
	struct file *file = as_file(source);
	if (!file)
		return tmt_fail(err, ENOTSUP, "%s is not a local file", source->name);
	DESCRIPTOR(fd, file, err);
	TMT_TRY(fd);
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return copy < 0 ? tmt_fail_errno(err, "cannot open %s again", file->path) : copy;
}

static bool has_other_size_or_time(const struct tmt_source *source, const struct stat *status)
{
	return (uint64_t)status->st_size != source->size ||
	       status->st_mtim.tv_sec != source->mtime.tv_sec ||
	       status->st_mtim.tv_nsec != source->mtime.tv_nsec;
}

bool tmt_file_stat_has_changed(struct tmt_source *source)
{
	struct stat status;
	if (!as_file(source))
		return false;
	struct tmt_error ignored;
	DESCRIPTOR(fd, as_file(source), &ignored);
	return fstat(fd, &status) == 0 && has_other_size_or_time(source, &status);
}

bool tmt_file_is_outdated(struct tmt_source *source)
{
	struct stat status;
	struct tmt_error ignored;
	const struct file *file = as_file(source);
	if (!file)
		return false;
	if (tmt_file_check_outside(file->path, &ignored) < 0 || stat(file->path, &status) < 0)
		return true;
	return tmt_file_stamp(&status) != source->stamp &&
	       (status.st_dev != file->device || status.st_ino != file->inode ||
		has_other_size_or_time(source, &status) ||
		tmt_source_check(source, &ignored) == -EIO);
}

bool tmt_file_has_other_writer(struct tmt_source *source)
{
	struct file *file = as_file(source);
	if (!file)
		return false;
	struct tmt_error ignored;
	DESCRIPTOR(fd, file, &ignored);
	return tmt_monitor_sees_writer(file->monitor, fd);
}

static int file_read(struct tmt_source *source, void *out, size_t len, uint64_t offset,
		     struct tmt_error *err)
{
	DESCRIPTOR(fd, (struct file *)source, err);
	TMT_TRY(fd);
	return tmt_disk_read(fd, out, len, offset, err);
}

struct tmt_monitor *tmt_file_monitor(struct tmt_source *source)
{
	return as_file(source) ? as_file(source)->monitor : NULL;
}

static int file_check(struct tmt_source *source, struct tmt_error *err)
{
	struct file *file = (struct file *)source;
	DESCRIPTOR(fd, file, err);
	TMT_TRY(fd);
	return tmt_monitor_check(file->monitor, fd, err);
}

/* Looks beside the path as it was given, not its real path: in the Hugging Face cache it is a link
 * into a folder of blobs that are named by their hashes. */
static int file_open_sibling(struct tmt_source *source, const char *relative,
			     struct tmt_source **out, struct tmt_error *err)
{
	TMT_BUFFER(path);
	tmt_path_beside(&path, source->name, relative);
	TMT_TRY(tmt_buffer_check(&path, err));
	return tmt_file_open(tmt_buffer_string(&path), out, err);
}

static void keep_descriptor(struct tmt_source *source, int fd)
{
	/* Doubles the kernel's readahead, so that the disk works on while a reply is copied. */
	posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
	source->fd = fd;
	descriptors_held++;
}

/* Half of the limit is left for pipes, temporary files and those that are opened anew. */
static bool holds_too_many(void)
{
	struct rlimit limit;
	return getrlimit(RLIMIT_NOFILE, &limit) == 0 && descriptors_held > limit.rlim_cur / 2;
}

static void file_set_idle(struct tmt_source *source, bool is_idle)
{
	struct file *file = (struct file *)source;
	struct tmt_error ignored;
	TMT_LOCKED(&file->descriptor_lock);
	file->is_idle = is_idle;
	int fd = is_idle || source->fd >= 0 || holds_too_many() ? -1 : reopen(file, &ignored);
	if (is_idle && file->descriptor_users == 0)
		close_descriptor(source);
	else if (fd >= 0)
		keep_descriptor(source, fd);
}

static void file_destroy(struct tmt_source *source)
{
	close_descriptor(source);
	tmt_monitor_free(((struct file *)source)->monitor);
	free(((struct file *)source)->real_path);
	free(source);
}

static const struct tmt_source_ops file_ops = {
	.read = file_read,
	.check = file_check,
	.open_sibling = file_open_sibling,
	.set_idle = file_set_idle,
	.destroy = file_destroy,
};

static int open_regular(const char *path, int access, struct tmt_error *err)
{
	TMT_TRY(tmt_file_check_outside(path, err));
	/* Look first: opening a pipe would block, and opening a device may have effects. */
	struct stat status;
	if (stat(path, &status) < 0)
		return tmt_fail_errno(err, "cannot open");
	if (S_ISDIR(status.st_mode))
		return tmt_fail(err, EISDIR, "is a directory");
	if (!S_ISREG(status.st_mode))
		return tmt_fail(err, ESPIPE, "is not a regular file; save it as one first");
	int fd = open_retrying(path, access);
	return fd < 0 ? tmt_fail_errno(err, "cannot open%s",
				       access == O_RDWR ? " for writing" : "") :
			fd;
}

uint64_t tmt_file_stamp(const struct stat *status)
{
	/* Without the device, whose number may differ after a reboot or on another machine. */
	const uint64_t words[] = {
		htole64(status->st_ino),	 htole64(status->st_size),
		htole64(status->st_ctim.tv_sec), htole64(status->st_ctim.tv_nsec),
		htole64(status->st_mtim.tv_sec), htole64(status->st_mtim.tv_nsec),
	};
	return tmt_hash(words, sizeof(words), 0);
}

/* Takes `*fd` if it succeeds. */
static int wrap(const char *path, int *fd, enum opened_as how, struct tmt_source **out,
		struct tmt_error *err)
{
	struct stat status;
	if (fstat(*fd, &status) < 0)
		return tmt_fail_errno(err, "cannot examine the file");
	size_t path_size = strlen(path) + 1;
	TMT_AUTOFREE struct file *file = calloc(1, sizeof(*file) + path_size);
	if (!file)
		return tmt_fail_memory(err);
	file->monitor = tmt_monitor_new(&file->source, *fd, &status, how == LOCKED);
	if (!file->monitor)
		return tmt_fail_memory(err);
	memcpy(file->path, path, path_size);
	tmt_source_init(&file->source, &file_ops, file->path, (uint64_t)status.st_size);
	/* A temporary copy must not make a container look new, private or changed. */
	file->source.stamp = how == TEMPORARY ? 1 : tmt_file_stamp(&status);
	if (how != TEMPORARY) {
		file->source.mtime = status.st_mtim;
		file->source.audience = tmt_audience_of_file(path, &status);
	}
	file->device = status.st_dev;
	file->inode = status.st_ino;
	pthread_mutex_init(&file->descriptor_lock, NULL);
	keep_descriptor(&file->source, tmt_take_fd(fd));

	*out = &TMT_TAKE(file)->source;
	return 0;
}

int tmt_file_open(const char *path, struct tmt_source **out, struct tmt_error *err)
{
	TMT_AUTOCLOSE int fd = open_regular(path, O_RDONLY, err);
	TMT_TRY(fd);
	TMT_TRY(wrap(path, &fd, SHARED, out, err));
	if (holds_too_many() && (as_file(*out)->real_path = realpath(path, NULL)))
		close_descriptor(*out);
	return 0;
}

int tmt_file_from_descriptor(int fd, const char *name, struct tmt_source **out,
			     struct tmt_error *err)
{
	TMT_AUTOCLOSE int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (copy < 0)
		return tmt_fail_errno(err, "cannot open");
	return wrap(name, &copy, TEMPORARY, out, err);
}

/* A record lock on the first byte, which is independent of flock(), says "closing". */
static const struct flock closing_mark = { .l_type = F_WRLCK, .l_whence = SEEK_SET, .l_len = 1 };

void tmt_file_announce_closing(struct tmt_source *source)
{
	fcntl(source->fd, F_OFD_SETLK, &closing_mark);
}

static bool holder_is_closing(int fd)
{
	struct flock found = closing_mark;
	return fcntl(fd, F_OFD_GETLK, &found) == 0 && found.l_type == F_WRLCK &&
	       found.l_len == closing_mark.l_len;
}

static int take_lock(int fd, struct tmt_error *err)
{
	uint64_t deadline = tmt_now_ms() + LOCK_WAIT_MS;
	while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return tmt_fail_errno(err, "cannot lock");
		if (holder_is_closing(fd))
			deadline = tmt_now_ms() + LOCK_WAIT_MS;
		if (tmt_now_ms() > deadline)
			return tmt_fail(err, EBUSY,
					"another process is writing it; unmount that one first");
		tmt_sleep_ms(POLL_MS);
	}
	return 0;
}

static bool path_names_file(const char *path, int fd)
{
	struct stat named, opened;
	return stat(path, &named) == 0 && fstat(fd, &opened) == 0 &&
	       named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

int tmt_file_open_locked(const char *path, struct tmt_source **out, struct tmt_error *err)
{
	/* The writer that we wait for may rename a new file over this one, as compact does. */
	for (int attempt = 0; attempt < 8; attempt++) {
		TMT_AUTOCLOSE int fd = open_regular(path, O_RDWR, err);
		TMT_TRY(fd);
		TMT_TRY(take_lock(fd, err));
		if (path_names_file(path, fd))
			return wrap(path, &fd, LOCKED, out, err);
	}
	return tmt_fail(err, EBUSY, "another process keeps replacing it");
}
