#include "daemon/reflinks.h"

#include "base/disk.h"
#include "base/timer.h"
#include "source/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/vfs.h>

enum { MAX_KEPT = 1024, KEEP_MS = 60000, SWEEP_MS = 1000 };

struct reflink {
	uint64_t source_id, offset, size;
	int fd, original;
	uint64_t stamp; /* of the original, when it was cloned */
	uint64_t used_ms;
};

struct reflinks {
	int directory;
	uint64_t block_size;
	size_t limit;

	pthread_mutex_t lock;	  /* for the rest */
	struct tmt_timer sweeper; /* started at first use, so that it is confined from the start */
	struct reflink kept[MAX_KEPT];
	size_t count;
};

static bool is_on(const char *path, dev_t device)
{
	struct stat status;
	return stat(path, &status) == 0 && status.st_dev == device;
}

/* Landlock cannot allow unnamed files in a directory without allowing writes to all that is in it.
 * So unless TMPDIR will do, they are made in a directory of our own, which is removed at once and
 * can then hold no others. It is made at the top of the filesystem, to leave the model's alone. */
static int open_directory(const char *path, dev_t device)
{
	const int flags = O_PATH | O_DIRECTORY | O_CLOEXEC;
	if (is_on(tmt_disk_temporary_directory(), device))
		return open(tmt_disk_temporary_directory(), flags);
	TMT_AUTOFREE char *top = realpath(path, NULL);
	for (char *slash; top && (slash = strrchr(top, '/'));) {
		*slash = '\0';
		if (!is_on(*top ? top : "/", device)) {
			*slash = '/';
			break;
		}
	}
	char name[PATH_MAX];
	if (!top || snprintf(name, sizeof(name), "%s/.tensormount-XXXXXX", top) >= PATH_MAX ||
	    !mkdtemp(name))
		return -1;
	int directory = open(name, flags | O_NOFOLLOW);
	rmdir(name);
	return directory;
}

struct reflinks *reflinks_new(const char *path)
{
	struct statfs filesystem;
	struct stat status;
	struct rlimit descriptors;
	if (statfs(path, &filesystem) < 0 || stat(path, &status) < 0 ||
	    getrlimit(RLIMIT_NOFILE, &descriptors) < 0)
		return NULL;
	uint32_t type = (uint32_t)filesystem.f_type;
	if (type != XFS_SUPER_MAGIC && type != BTRFS_SUPER_MAGIC)
		return NULL;
	TMT_AUTOFREE struct reflinks *reflinks = calloc(1, sizeof(*reflinks));
	if (!reflinks || (reflinks->directory = open_directory(path, status.st_dev)) < 0)
		return NULL;
	reflinks->block_size = (uint64_t)filesystem.f_bsize;
	/* Each takes two descriptors, and together they get an eighth of all. */
	reflinks->limit = tmt_min(descriptors.rlim_cur / 16, MAX_KEPT);
	pthread_mutex_init(&reflinks->lock, NULL);
	return TMT_TAKE(reflinks);
}

static void drop(struct reflinks *reflinks, size_t index)
{
	close(reflinks->kept[index].fd);
	close(reflinks->kept[index].original);
	reflinks->kept[index] = reflinks->kept[--reflinks->count];
}

void reflinks_free(struct reflinks *reflinks)
{
	if (!reflinks)
		return;
	tmt_timer_stop(&reflinks->sweeper);
	while (reflinks->count > 0)
		drop(reflinks, 0);
	close(reflinks->directory);
	free(reflinks);
}

int reflinks_directory(const struct reflinks *reflinks)
{
	return reflinks ? reflinks->directory : -1;
}

static uint64_t stamp_of(int fd)
{
	struct stat status;
	return fstat(fd, &status) == 0 && status.st_nlink > 0 ? tmt_file_stamp(&status) : 0;
}

/* Once its original is deleted or written, a reflink alone may hold the blocks, and has to go. */
static bool sweep(void *context)
{
	struct reflinks *reflinks = context;
	TMT_LOCKED(&reflinks->lock);
	uint64_t now = tmt_now_ms();
	for (size_t i = reflinks->count; i-- > 0;) {
		const struct reflink *reflink = &reflinks->kept[i];
		if (now - reflink->used_ms > KEEP_MS ||
		    stamp_of(reflink->original) != reflink->stamp)
			drop(reflinks, i);
	}
	return reflinks->count == 0;
}

/* Gives a read-only descriptor, so that nothing can write the reflink any more. */
static int clone_range(int directory, int original, struct tmt_source_range range)
{
	struct file_clone_range request = { original, range.offset, range.size, 0 };
	TMT_AUTOCLOSE int writable =
		openat(directory, ".", O_TMPFILE | O_EXCL | O_WRONLY | O_CLOEXEC, 0400);
	if (writable < 0 || ioctl(writable, FICLONERANGE, &request) < 0)
		return -1;
	char link[32];
	snprintf(link, sizeof(link), "/proc/self/fd/%d", writable);
	return open(link, O_RDONLY | O_CLOEXEC);
}

static int open_kept(struct reflinks *reflinks, struct tmt_source_range range)
{
	TMT_LOCKED(&reflinks->lock);
	TMT_FOR_EACH(reflink, reflinks->kept, reflinks->count)
		if (reflink->source_id == range.source->id && reflink->offset == range.offset &&
		    reflink->size == range.size) {
			reflink->used_ms = tmt_now_ms();
			return fcntl(reflink->fd, F_DUPFD_CLOEXEC, 0);
		}
	return -1;
}

/* Takes the reflink's descriptors if it returns true. */
static bool keep(struct reflinks *reflinks, struct reflink reflink)
{
	struct tmt_error ignored;
	TMT_LOCKED(&reflinks->lock);
	if (reflinks->count == reflinks->limit ||
	    (!reflinks->sweeper.is_running &&
	     tmt_timer_start(&reflinks->sweeper, sweep, reflinks, &ignored) < 0))
		return false;
	reflinks->kept[reflinks->count++] = reflink;
	tmt_timer_arm(&reflinks->sweeper, SWEEP_MS);
	return true;
}

static int open_new(struct reflinks *reflinks, struct tmt_source_range range)
{
	struct tmt_error ignored;
	TMT_AUTOCLOSE int original = tmt_file_duplicate(range.source, &ignored);
	uint64_t stamp = stamp_of(original);
	TMT_AUTOCLOSE int fd = stamp ? clone_range(reflinks->directory, original, range) : -1;
	if (fd < 0)
		return -1;
	struct reflink made = { range.source->id, range.offset, range.size,  fd,
				original,	  stamp,	tmt_now_ms() };
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
	if (keep(reflinks, made)) {
		tmt_take_fd(&fd);
		tmt_take_fd(&original);
	}
	return copy;
}

int reflinks_open(struct reflinks *reflinks, struct tmt_source_range range)
{
	/* To cut a last block short, the filesystem would have to copy it. */
	if (!reflinks || (range.offset | range.size) % reflinks->block_size != 0)
		return -1;
	struct tmt_error ignored;
	TMT_AUTOCLOSE int fd = open_kept(reflinks, range);
	if (fd < 0)
		fd = open_new(reflinks, range);
	/* Afterwards, since only then is it known that the old bytes were cloned. */
	return fd >= 0 && tmt_source_check(range.source, &ignored) == 0 ? tmt_take_fd(&fd) : -1;
}
