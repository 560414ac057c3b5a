/* Whole reads and writes on a descriptor, and temporary files. Every change that core makes to a
 * file goes through here. Failures are negative errno values. */
#pragma once

#include "base/buffer.h"

/* -EIO if the file ends before `len` bytes. */
int tmt_disk_read(int fd, void *out, size_t len, uint64_t offset, struct tmt_error *err);

int tmt_disk_write(int fd, const void *bytes, size_t len, uint64_t offset, struct tmt_error *err);

/* Writes `first` and `second` back to back, and returns once they and the file's size would
 * survive power loss. Other data that is waiting to be written is not waited for. */
int tmt_disk_write_durably(int fd, const void *first, size_t first_len, const void *second,
			   size_t second_len, uint64_t offset, struct tmt_error *err);

int tmt_disk_sync(int fd, struct tmt_error *err);
int tmt_disk_truncate(int fd, uint64_t size, struct tmt_error *err);

/* Claims disk space for a range without changing the file's size, where the filesystem can. */
int tmt_disk_allocate(int fd, uint64_t offset, uint64_t len, struct tmt_error *err);

/* Gives the disk space of a range back. False if the filesystem cannot; then nothing changed. */
bool tmt_disk_punch(int fd, uint64_t offset, uint64_t len);

/* Makes a range inside the file read as zeros. */
int tmt_disk_zero(int fd, uint64_t offset, uint64_t len, struct tmt_error *err);

/* Copies a range into a file that holds only zeros there, leaving holes as holes. Ranges in
 * one file must not overlap. */
int tmt_disk_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, uint64_t len,
		  struct tmt_error *err);

/* Has the kernel copy up to `len` bytes between two files, and returns how many it copied. That is
 * 0 after any failure, which reading and writing will then explain. */
size_t tmt_disk_try_copy(int from, uint64_t from_offset, int to, uint64_t to_offset, size_t len);

/* Does nothing if we do not own the file. */
void tmt_disk_set_mtime(int fd, struct timespec mtime);

/* Rises with each change that this process makes to any file; 0 while one is under way. It tells
 * other programs' writes from ours, so no change to a container may bypass this file. */
uint64_t tmt_disk_change_count(void);

/* Makes the name `path` survive power loss. */
int tmt_disk_sync_name(const char *path, struct tmt_error *err);

/* open(2) with O_TMPFILE, in `directory` relative to `at`; and linkat(2) to give such a file a
 * name. They return -1 and set errno, as those calls do. */
int tmt_disk_open_unnamed(int at, const char *directory, mode_t mode);
int tmt_disk_link(int fd, int at, const char *path);

/* Gives the unnamed file `fd` an unused hidden name in the directory of `path`, and puts the path
 * with that name in `out`. If `fd` is -1 it creates a file of that name instead, for filesystems
 * without O_TMPFILE such as NFS. Returns the descriptor, or -1 and sets errno. */
int tmt_disk_name_temporarily(int fd, int at, const char *path, mode_t mode,
			      struct tmt_buffer *out);

/* $TMPDIR, or /var/tmp if that is unset or empty. */
const char *tmt_disk_temporary_directory(void);

/* Returns the descriptor of a new private file without a name, in that directory. Without
 * O_TMPFILE, the file has a name for a moment. */
int tmt_disk_open_temporary(struct tmt_error *err);
