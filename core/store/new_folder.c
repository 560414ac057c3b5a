#include "store/new_folder.h"

#include "base/disk.h"
#include "base/path.h"

#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

/* A step of publishing into a folder that exists. The paths are whole. */
struct move {
	const char *from, *to;
};

static _Thread_local const struct tmt_new_folder *volatile being_made;

/* Makes only system calls, for a signal handler. */
static void empty_directory(int fd)
{
	char records[2048] __attribute__((aligned(8)));
	lseek(fd, 0, SEEK_SET);
	for (ssize_t len; (len = getdents64(fd, records, sizeof(records))) > 0;)
		for (struct dirent64 *entry = (void *)records; (char *)entry < records + len;
		     entry = (void *)((char *)entry + entry->d_reclen)) {
			const char *name = entry->d_name;
			if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0 ||
			    unlinkat(fd, name, 0) == 0)
				continue;
			TMT_AUTOCLOSE int below =
				openat(fd, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
			if (below >= 0)
				empty_directory(below);
			unlinkat(fd, name, AT_REMOVEDIR);
		}
}

static void remove_staging(const struct tmt_new_folder *folder)
{
	if (!folder || folder->staging_fd < 0)
		return;
	empty_directory(folder->staging_fd);
	rmdir(folder->staging);
}

void tmt_new_folder_abandon(void)
{
	remove_staging(being_made);
}

void tmt_new_folder_close(struct tmt_new_folder *folder)
{
	remove_staging(folder);
	being_made = NULL;
	tmt_close_at(&folder->staging_fd);
	tmt_buffer_free(&folder->moves);
	tmt_arena_free(&folder->arena);
}

static int make_directory(const struct tmt_new_folder *folder, const char *path,
			  struct tmt_error *err)
{
	if (mkdir(path, tmt_audience_first_mode(folder->audience, 0777)) < 0 && errno != EEXIST)
		return tmt_fail_errno(err, "cannot make a directory for it");
	int fd = open(path, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd < 0)
		return tmt_fail_errno(err, "cannot open %s", path);
	tmt_audience_share(folder->audience, fd, 0777);
	return fd;
}

int tmt_new_folder_open(struct tmt_new_folder *folder, const char *path,
			struct tmt_audience audience, struct tmt_error *err)
{
	struct stat status;
	size_t len = strlen(path);
	while (len > 1 && path[len - 1] == '/')
		len--;
	folder->audience = audience;
	folder->path = path = tmt_arena_copy(&folder->arena, (struct tmt_span){ path, len }).bytes;
	if (!path)
		return tmt_fail_memory(err);
	folder->exists = stat(path, &status) == 0;
	const char *name = tmt_path_file_name(path);
	TMT_BUFFER(staging);
	tmt_buffer_add(&staging, path, folder->exists ? len : (size_t)(name - path));
	tmt_buffer_printf(&staging, "%s%.200s" TMT_STAGING_NAME, folder->exists ? "/" : ".",
			  folder->exists ? "" : name);
	folder->staging = tmt_arena_copy(&folder->arena, tmt_buffer_span(&staging)).bytes;
	if (staging.failed || !folder->staging)
		return tmt_fail_memory(err);
	/* One that is left over may have another owner or mode, so it is made anew. */
	for (bool is_new = false; !is_new;) {
		is_new = lstat(folder->staging, &status) < 0;
		TMT_AUTOCLOSE int fd = make_directory(folder, folder->staging, err);
		TMT_TRY(fd);
		if (flock(fd, LOCK_EX | LOCK_NB) < 0 && errno == EWOULDBLOCK)
			return tmt_fail(err, EBUSY, "another process is writing it");
		if (is_new) {
			folder->staging_fd = tmt_take_fd(&fd);
			continue;
		}
		empty_directory(fd);
		if (rmdir(folder->staging) < 0)
			return tmt_fail_errno(err, "cannot remove %s", folder->staging);
	}
	being_made = folder;
	return 0;
}

static int add_move(struct tmt_new_folder *folder, const char *from, const char *to,
		    struct tmt_error *err)
{
	if (!from || !to)
		return tmt_fail_memory(err);
	tmt_buffer_add(&folder->moves, &(struct move){ from, to }, sizeof(struct move));
	return tmt_buffer_check(&folder->moves, err);
}

static const char *path_in(struct tmt_new_folder *folder, const char *top, const char *relative,
			   size_t len)
{
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s/", top);
	tmt_buffer_add(&path, relative, len);
	return path.failed ? NULL : tmt_arena_copy(&folder->arena, tmt_buffer_span(&path)).bytes;
}

int tmt_new_folder_remove(struct tmt_new_folder *folder, const char *relative,
			  struct tmt_error *err)
{
	struct stat status;
	const char *path = path_in(folder, folder->path, relative, strlen(relative));
	if (path && lstat(path, &status) < 0)
		return 0;
	if (path && S_ISDIR(status.st_mode))
		return tmt_fail(err, EISDIR, "%s is a directory", path);
	return add_move(folder, path,
			tmt_arena_printf(&folder->arena, "%s/" TMT_STAGING_NAME "-%zu",
					 folder->staging, folder->moves.len),
			err);
}

/* Plans to move a staged file or directory into the folder that exists, if that has the directory
 * above it and no directory of its name. */
static int plan_move(struct tmt_new_folder *folder, const char *relative, size_t len,
		     struct tmt_error *err)
{
	struct stat status;
	TMT_BUFFER(above);
	const char *to = path_in(folder, folder->path, relative, len);
	if (!to)
		return tmt_fail_memory(err);
	if (stat(tmt_path_beside(&above, to, "."), &status) < 0)
		return 0;
	if (!relative[len])
		TMT_TRY(tmt_new_folder_remove(folder, relative, err));
	else if (lstat(to, &status) == 0)
		return S_ISDIR(status.st_mode) ?
			       0 :
			       tmt_fail(err, ENOTDIR, "%s is not a directory", to);
	return add_move(folder, path_in(folder, folder->staging, relative, len), to, err);
}

int tmt_new_folder_add(struct tmt_new_folder *folder, const char *relative,
		       struct tmt_new_file *file, const char **staged, struct tmt_error *err)
{
	for (const char *slash = relative; (slash = strchr(slash + 1, '/'));) {
		const char *directory =
			path_in(folder, folder->staging, relative, (size_t)(slash - relative));
		if (directory && access(directory, F_OK) == 0)
			continue;
		TMT_AUTOCLOSE int fd =
			directory ? make_directory(folder, directory, err) : tmt_fail_memory(err);
		TMT_TRY(fd);
		TMT_TRY(tmt_disk_sync_name(directory, err));
		if (folder->exists)
			TMT_TRY(plan_move(folder, relative, (size_t)(slash - relative), err));
	}
	struct stat status;
	const char *replaced = path_in(folder, folder->path, relative, strlen(relative));
	if (!replaced || !(*staged = path_in(folder, folder->staging, relative, strlen(relative))))
		return tmt_fail_memory(err);
	file->audience = tmt_audience_common(file->audience, folder->audience);
	if (stat(replaced, &status) == 0)
		file->audience = tmt_audience_common(file->audience,
						     tmt_audience_of_file(replaced, &status));
	if (folder->exists)
		TMT_TRY(plan_move(folder, relative, strlen(relative), err));
	return tmt_new_file_open(file, *staged, err);
}

static int move_all(struct tmt_new_folder *folder, struct tmt_error *err)
{
	struct move *moves = TMT_ITEMS(&folder->moves, struct move);
	size_t count = TMT_ITEM_COUNT(&folder->moves, struct move), done = 0;
	while (done < count && rename(moves[done].from, moves[done].to) == 0)
		done++;
	if (done == count)
		return 0;
	int rc = tmt_fail_errno(err, "cannot create %s", moves[done].to);
	bool is_undone = true;
	while (done-- > 0)
		is_undone &= rename(moves[done].to, moves[done].from) == 0;
	if (is_undone)
		return rc;
	close(tmt_take_fd(&folder->staging_fd));
	return tmt_fail_in(err, rc, "the old files are in %s", folder->staging);
}

static int rename_staging(struct tmt_new_folder *folder, struct tmt_error *err)
{
	if (rename(folder->staging, folder->path) < 0)
		return tmt_fail_errno(err, "cannot create it");
	close(tmt_take_fd(&folder->staging_fd));
	return tmt_disk_sync_name(folder->path, err);
}

int tmt_new_folder_publish(struct tmt_new_folder *folder, struct tmt_error *err)
{
	sigset_t all, before;
	sigfillset(&all);
	pthread_sigmask(SIG_BLOCK, &all, &before);
	int rc = folder->exists ? move_all(folder, err) : rename_staging(folder, err);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	TMT_FOR_ITEMS(struct move, move, &folder->moves)
		rc = rc ?: tmt_disk_sync_name(move->to, err);
	return rc;
}
