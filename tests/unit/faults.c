#include "faults.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/uio.h>

static atomic_int armed_kind = -1;
static atomic_uint calls, failing_call;
static atomic_bool fails_onwards, is_paused, hit_a_sync;

/* The store's timer may sync at any moment, and a history without that would be a false one. */
static _Thread_local bool has_paused;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tmt_buffer *recording;

void faults_arm(enum fault_kind kind, unsigned nth, bool onwards)
{
	calls = 0;
	hit_a_sync = false;
	failing_call = nth;
	fails_onwards = onwards;
	armed_kind = (int)kind;
}

void faults_disarm(void)
{
	armed_kind = -1;
}

bool faults_fired(void)
{
	return calls >= failing_call;
}

bool faults_hit_a_sync(void)
{
	return hit_a_sync;
}

void faults_pause(bool paused)
{
	is_paused = paused;
	has_paused = paused;
}

static bool fails(enum fault_kind kind)
{
	if (is_paused || armed_kind != (int)kind)
		return false;
	unsigned call = ++calls;
	if (call != failing_call && !(fails_onwards && call > failing_call))
		return false;
	hit_a_sync |= kind == FAULT_SYNC;
	errno = kind == FAULT_ALLOCATION ? ENOMEM : call % 2 ? EIO : ENOSPC;
	return true;
}

void faults_record(struct tmt_buffer *events)
{
	TMT_LOCKED(&lock);
	recording = events;
}

size_t faults_recorded(void)
{
	TMT_LOCKED(&lock);
	return recording ? TMT_ITEM_COUNT(recording, struct disk_event) : 0;
}

void faults_free_events(struct tmt_buffer *events)
{
	for (size_t i = 0; i < TMT_ITEM_COUNT(events, struct disk_event); i++)
		free(TMT_ITEMS(events, struct disk_event)[i].bytes);
	tmt_buffer_free(events);
}

/* A file without a name, such as an import while it is written, is gone after a crash. */
static void record(int fd, struct disk_event event, const struct iovec *pieces, int count)
{
	struct stat status;
	TMT_LOCKED(&lock);
	if (!recording || has_paused || (fstat(fd, &status) == 0 && status.st_nlink == 0))
		return;
	struct tmt_buffer bytes = { 0 };
	for (int i = 0; i < count; i++)
		tmt_buffer_add(&bytes, pieces[i].iov_base, pieces[i].iov_len);
	event.bytes = bytes.bytes;
	tmt_buffer_add(recording, &event, sizeof(event));
}

#define WRAP(type, name, parameters)                                                               \
	type __real_##name parameters;                                                             \
	type __wrap_##name parameters;                                                             \
	type __wrap_##name parameters

WRAP(ssize_t, pwritev64v2, (int fd, const struct iovec *pieces, int count, off_t offset, int flags))
{
	bool is_durable = flags & RWF_DSYNC;
	if (fails(FAULT_WRITE)) {
		int code = errno;
		hit_a_sync |= is_durable;
		struct iovec half = { pieces[0].iov_base, pieces[0].iov_len / 1024 * 512 };
		__real_pwritev64v2(fd, &half, 1, offset, 0);
		errno = code;
		return -1;
	}
	ssize_t wrote = __real_pwritev64v2(fd, pieces, count, offset, 0);
	record(fd,
	       (struct disk_event){ is_durable ? EVENT_DURABLE_WRITE : EVENT_WRITE,
				    (uint64_t)offset, (uint64_t)wrote, NULL },
	       pieces, count);
	return is_durable && fails(FAULT_SYNC) ? -1 : wrote;
}

/* Takes the place of libc's, so that a copy is recorded, and fails, as the writes it amounts to. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): glibc's are reserved */
ssize_t copy_file_range(int from, off_t *from_offset, int to, off_t *to_offset, size_t len,
			unsigned flags)
{
	static _Thread_local char chunk[256 * TMT_KIB];
	ssize_t got = pread(from, chunk, tmt_min(len, sizeof(chunk)), *from_offset);
	struct iovec piece = { chunk, (size_t)got };
	return got <= 0 ? got : __wrap_pwritev64v2(to, &piece, 1, *to_offset, 0);
}

WRAP(int, fallocate64, (int fd, int mode, off_t offset, off_t len))
{
	if (fails(FAULT_WRITE))
		return -1;
	if (mode & FALLOC_FL_PUNCH_HOLE)
		record(fd,
		       (struct disk_event){ EVENT_PUNCH, (uint64_t)offset, (uint64_t)len, NULL },
		       NULL, 0);
	return __real_fallocate64(fd, mode, offset, len);
}

WRAP(int, ftruncate64, (int fd, off_t size))
{
	if (fails(FAULT_WRITE))
		return -1;
	record(fd, (struct disk_event){ EVENT_TRUNCATE, (uint64_t)size, 0, NULL }, NULL, 0);
	return __real_ftruncate64(fd, size);
}

WRAP(int, fdatasync, (int fd))
{
	record(fd, (struct disk_event){ .kind = EVENT_SYNC }, NULL, 0);
	return fails(FAULT_SYNC) ? -1 : 0;
}

WRAP(int, fsync, (int fd))
{
	return __wrap_fdatasync(fd);
}

WRAP(void *, malloc, (size_t size))
{
	return fails(FAULT_ALLOCATION) ? NULL : __real_malloc(size);
}

WRAP(void *, calloc, (size_t count, size_t size))
{
	return fails(FAULT_ALLOCATION) ? NULL : __real_calloc(count, size);
}

WRAP(void *, realloc, (void *old, size_t size))
{
	return fails(FAULT_ALLOCATION) ? NULL : __real_realloc(old, size);
}

WRAP(void *, aligned_alloc, (size_t alignment, size_t size))
{
	return fails(FAULT_ALLOCATION) ? NULL : __real_aligned_alloc(alignment, size);
}

WRAP(char *, strdup, (const char *text))
{
	return fails(FAULT_ALLOCATION) ? NULL : __real_strdup(text);
}

WRAP(void *, tsearch, (const void *key, void **root, int (*compare)(const void *, const void *)))
{
	return fails(FAULT_ALLOCATION) ? NULL : __real_tsearch(key, root, compare);
}
