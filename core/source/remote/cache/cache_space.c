#include "source/remote/cache/cache_space.h"

#include "base/disk.h"
#include "base/log.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

enum { LOCK_WAIT_MS = 10 * 1000, NAME_SIZE = 64 };

struct entry {
	struct timespec used_at;
	uint64_t size;
	char name[NAME_SIZE];
};

static int make_directories(char *path, struct tmt_error *err)
{
	for (char *end = path; *end;) {
		end = strchrnul(end + 1, '/');
		char kept = *end;
		*end = '\0';
		if (mkdir(path, 0700) < 0 && errno != EEXIST)
			return tmt_fail_errno(err, "cannot make %s", path);
		*end = kept;
	}
	return 0;
}

/* Tells backup programs to pass the directory by. */
static void add_tag(int directory)
{
	static const char tag[] = "Signature: 8a477f597d28d172789f06886806bc55\n";
	struct tmt_error ignored;
	TMT_AUTOCLOSE int fd =
		openat(directory, "CACHEDIR.TAG", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	if (fd >= 0)
		tmt_disk_write(fd, tag, strlen(tag), 0, &ignored);
}

int tmt_cache_space_open(struct tmt_cache_space *space, const char *parent, uint64_t limit,
			 struct tmt_error *err)
{
	*space = (struct tmt_cache_space){ .directory = -1, .usage_fd = -1, .limit = limit };
	pthread_mutex_init(&space->lock, NULL);
	TMT_BUFFER(buffer);
	tmt_buffer_printf(&buffer, "%s/blocks-%u", parent, geteuid());
	TMT_TRY(tmt_buffer_check(&buffer, err));
	const char *path = tmt_buffer_string(&buffer);
	TMT_TRY(make_directories(buffer.bytes, err));

	/* Whoever can write here can choose the bytes that we serve. */
	struct stat status;
	TMT_AUTOCLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0)
		return tmt_fail_errno(err, "cannot open %s", path);
	if (status.st_uid != geteuid())
		return tmt_fail(err, EPERM, "%s belongs to another user", path);
	if (status.st_mode & 077 && fchmod(fd, 0700) < 0)
		return tmt_fail_errno(err, "cannot make %s private", path);
	space->usage_fd = openat(fd, "usage", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (space->usage_fd < 0 || !(space->path = realpath(path, NULL)))
		return tmt_fail_errno(err, "cannot write in %s", path);
	add_tag(fd);
	space->directory = tmt_take_fd(&fd);
	return 0;
}

void tmt_cache_space_close(struct tmt_cache_space *space)
{
	tmt_close_at(&space->directory);
	tmt_close_at(&space->usage_fd);
	free(space->path);
}

static bool is_ours(const char *name)
{
	return strspn(name, "0123456789abcdef") == TMT_CACHE_KEY_DIGITS &&
	       name[TMT_CACHE_KEY_DIGITS] == '.' && strlen(name) < NAME_SIZE;
}

static int list_files(const struct tmt_cache_space *space, struct tmt_buffer *entries,
		      struct tmt_error *err)
{
	TMT_AUTOCLOSE int fd = openat(space->directory, ".", O_RDONLY | O_CLOEXEC);
	DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	if (!directory)
		return tmt_fail_errno(err, "cannot list it");
	tmt_take_fd(&fd);
	for (const struct dirent *found; (found = readdir(directory));) {
		struct stat status;
		if (!is_ours(found->d_name) ||
		    fstatat(space->directory, found->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
			continue;
		struct entry entry = { status.st_mtim, (uint64_t)status.st_blocks * 512, "" };
		memcpy(entry.name, found->d_name, strlen(found->d_name));
		tmt_buffer_add(entries, &entry, sizeof(entry));
	}
	closedir(directory);
	return tmt_buffer_check(entries, err);
}

static int compare_use(const void *left, const void *right)
{
	const struct entry *a = left, *b = right;
	return tmt_order(a->used_at.tv_sec, b->used_at.tv_sec) ?:
		       tmt_order(a->used_at.tv_nsec, b->used_at.tv_nsec);
}

/* Counts the files, and if they take more than `most` deletes them down to 7/8 of that, so that
 * the next count is some way off. */
static int trim(struct tmt_cache_space *space, uint64_t most, uint64_t *usage,
		struct tmt_error *err)
{
	TMT_BUFFER(buffer);
	TMT_TRY(list_files(space, &buffer, err));
	tmt_buffer_sort(&buffer, sizeof(struct entry), compare_use);
	*usage = 0;
	TMT_FOR_ITEMS(const struct entry, entry, &buffer)
		*usage += entry->size;
	uint64_t goal = *usage > most ? most - most / 8 : most;
	TMT_FOR_ITEMS(const struct entry, entry, &buffer)
		if (*usage > goal && unlinkat(space->directory, entry->name, 0) == 0)
			*usage -= entry->size;
	space->has_counted = true;
	return 0;
}

/* A process that is stopped while it has the lock delays the others once. */
static int take_lock(struct tmt_cache_space *space, struct tmt_error *err)
{
	uint64_t deadline = space->lock_is_stuck ? 0 : tmt_now_ms() + LOCK_WAIT_MS;
	while (flock(space->usage_fd, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return tmt_fail_errno(err, "cannot lock");
		space->lock_is_stuck = tmt_now_ms() > deadline;
		if (space->lock_is_stuck)
			return tmt_fail(err, EBUSY, "another process keeps it locked");
		tmt_sleep_ms(1);
	}
	space->lock_is_stuck = false;
	return 0;
}

static int use_locked(struct tmt_cache_space *space, uint64_t size, tmt_cache_writer *write,
		      const void *context, struct tmt_error *err)
{
	/* After a power loss the estimate may be anything, so each process counts once. */
	uint64_t usage;
	if (!space->has_counted ||
	    tmt_disk_read(space->usage_fd, &usage, sizeof(usage), 0, err) < 0 ||
	    usage > space->limit - size)
		TMT_TRY(trim(space, space->limit - size, &usage, err));
	usage += size;
	int rc = tmt_disk_write(space->usage_fd, &usage, sizeof(usage), 0, err);
	if (rc == 0 && write)
		rc = write(context, err);
	/* On a full disk, old blocks make way for new ones, and for the user's own files. */
	if (rc == -ENOSPC || rc == -EDQUOT) {
		struct tmt_error ignored;
		if (trim(space, UINT64_MAX, &usage, &ignored) == 0)
			trim(space, usage - tmt_min(usage, size), &usage, &ignored);
	}
	return rc;
}

bool tmt_cache_space_use(struct tmt_cache_space *space, uint64_t size, tmt_cache_writer *write,
			 const void *context)
{
	if (space->directory < 0 || size > space->limit)
		return false;
	struct tmt_error err;
	TMT_LOCKED(&space->lock);
	int rc = take_lock(space, &err);
	if (rc == 0) {
		rc = use_locked(space, size, write, context, &err);
		flock(space->usage_fd, LOCK_UN);
	}
	if (rc < 0 && !space->has_warned) {
		space->has_warned = true;
		tmt_log(TMT_WARNING, "%s: not all that is fetched can be cached: %s", space->path,
			err.text);
	}
	return rc == 0;
}
