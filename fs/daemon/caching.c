/* Direct I/O is much faster on a first read and keeps the model out of memory a second time. But
 * each small read then costs a request, and each new mapping reads everything again. The choice is
 * made at open, so io=auto reads large files directly until it has seen either of those. */
#include "daemon/caching.h"
#include "daemon/proc.h"

#include <fcntl.h>

#define MIN_DIRECT_SIZE TMT_MIB
#define SMALL_READ (32 * TMT_KIB)
/* What the kernel would read ahead anyway. */
#define MAX_PRELOADED (128 * TMT_KIB)
enum { SMALL_READS_TO_CACHE = 8, SMALL_READ_STREAK = 64 };
/* The same program may read in other ways later, and only direct reads show how. */
enum { PROGRAM_REMEMBERED_MS = 60000 };

/* The thread that made the latest small direct read, and how many it has made in a row. A race
 * can only make for a slower choice. */
static struct {
	_Atomic pid_t thread;
	atomic_uint reads;
} small_reader;

/* The program of the latest streak, so that a loop that runs it for each file pays only once. */
static struct {
	_Atomic uint64_t id, until_ms;
} small_program;

void caching_note_read(fuse_req_t req, size_t size, const struct fuse_file_info *info)
{
	/* Reads that fill the page cache have no lock owner; direct reads have one. */
	bool is_direct = info->lock_owner != 0;
	if (size < SMALL_READ || !is_direct)
		tmt_handle_note_small_read(handle_of(info));
	if (!is_direct)
		return;
	pid_t thread = fuse_req_ctx(req)->pid;
	if (size >= SMALL_READ) {
		if (small_reader.thread == thread)
			small_reader.reads = 0;
	} else if (atomic_exchange(&small_reader.thread, thread) == thread) {
		if (++small_reader.reads == SMALL_READ_STREAK) {
			small_program.id = proc_program_of(thread);
			small_program.until_ms = tmt_now_ms() + PROGRAM_REMEMBERED_MS;
		}
	} else {
		small_reader.reads = 1;
	}
}

static bool is_small_reader(pid_t thread)
{
	/* All threads of another PID namespace are 0. */
	if (thread == 0)
		return false;
	if (small_reader.thread == thread && small_reader.reads >= SMALL_READ_STREAK)
		return true;
	return small_program.id && tmt_now_ms() < small_program.until_ms &&
	       proc_program_of(thread) == small_program.id;
}

void caching_choose(fuse_req_t req, struct tmt_handle *handle, struct fuse_file_info *info)
{
	enum tmt_io_mode io = filesystem_of(req)->io;
	struct tmt_file_traits traits = tmt_handle_traits(handle);
	bool writes = (info->flags & O_ACCMODE) != O_RDONLY;
	bool suits_direct = writes || (traits.size >= MIN_DIRECT_SIZE &&
				       traits.small_reads < SMALL_READS_TO_CACHE &&
				       !is_small_reader(fuse_req_ctx(req)->pid));
	info->fh = (uintptr_t)handle;
	info->direct_io =
		traits.is_generated || io == TMT_IO_DIRECT || (io == TMT_IO_AUTO && suits_direct);
	/* A failed write is rolled back without telling the kernel, and the start of a tensor may
	 * have been cached before its checksum failed. */
	info->keep_cache = !traits.is_generated && !traits.was_changed &&
			   !filesystem_of(req)->runtime->has_found_damage;
#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 11)
	info->noflush = !writes && !(info->flags & (O_TRUNC | O_CREAT));
#endif
}

/* Storing into the page cache locks pages, and could deadlock with a read of them that is in
 * flight. A file is preloaded only at its first open, and these locks, chosen by inode, delay the
 * reply to a second open until then, so there is no such read. */
enum { PRELOAD_LOCK_BITS = 6 };
static pthread_mutex_t preload_locks[1 << PRELOAD_LOCK_BITS] = {
	[0 ...(1 << PRELOAD_LOCK_BITS) - 1] = PTHREAD_MUTEX_INITIALIZER,
};

void caching_preload(fuse_req_t req, fuse_ino_t ino, const struct fuse_file_info *info)
{
	if (info->direct_io)
		return;
	TMT_LOCKED(&preload_locks[ino * 0x9e3779b97f4a7c15 >> (64 - PRELOAD_LOCK_BITS)]);
	TMT_READ_RESULT(reading);
	if (!tmt_handle_preload(handle_of(info), MAX_PRELOADED, &reading) || reading.count != 1)
		return;
	struct fuse_bufvec data = FUSE_BUFVEC_INIT(reading.len);
	data.buf[0].mem = (void *)reading.slices[0].bytes;
	fuse_lowlevel_notify_store(filesystem_of(req)->session, ino, 0, &data, FUSE_BUF_NO_SPLICE);
}
