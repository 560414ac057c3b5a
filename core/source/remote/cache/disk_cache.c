/* The blocks of a file are spread over sparse segments, KEY.NUMBER, which are what is evicted. A
 * segment starts with a page that has a checksum for each block, or zero. */
#include "source/remote/cache/disk_cache.h"

#include "base/digest.h"
#include "base/disk.h"
#include "base/log.h"
#include "base/units.h"
#include "source/environment.h"
#include "source/remote/cache/cache_space.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#define DEFAULT_LIMIT ((uint64_t)10 * TMT_GIB)
#define BLOCK TMT_REMOTE_BLOCK
#define SEGMENT (SEGMENT_BLOCKS * BLOCK)
enum { SEGMENT_BLOCKS = 64, PAGE = 4096, NAME_SIZE = 64, TOUCH_EVERY_S = 10 };

_Static_assert(sizeof(((struct tmt_cached_file *)0)->key) == TMT_CACHE_KEY_DIGITS + 1, "key");

struct tmt_disk_cache {
	struct tmt_cache_space space;
};

int tmt_cached_file_init(struct tmt_cached_file *file, const struct tmt_buffer *key_material,
			 uint64_t size, struct tmt_error *err)
{
	static const char layout[] = "segments of 64 blocks of 64 KiB";
	char text[TMT_DIGEST_TEXT_MAX];
	TMT_AUTOFREE struct tmt_digest *digest = tmt_digest_new(TMT_DIGEST_SHA256);
	if (!digest || key_material->failed)
		return tmt_fail_memory(err);
	tmt_digest_add(digest, layout, sizeof(layout));
	tmt_digest_add(digest, &size, sizeof(size));
	tmt_digest_add(digest, key_material->bytes, key_material->len);
	tmt_digest_text(digest, text);
	*file = (struct tmt_cached_file){ .size = size };
	memcpy(file->key, text + strlen("sha256:"), TMT_CACHE_KEY_DIGITS);
	return 0;
}

int tmt_disk_cache_new(const char *directory, uint64_t limit, struct tmt_disk_cache **out,
		       struct tmt_error *err)
{
	TMT_BUFFER(path);
	if (directory)
		tmt_add_user_path(&path, directory);
	else
		tmt_add_cache_path(&path, "tensormount");
	TMT_TRY(tmt_buffer_check(&path, err));
	struct tmt_disk_cache *cache = malloc(sizeof(*cache));
	if (!cache)
		return tmt_fail_memory(err);
	int rc = tmt_cache_space_open(&cache->space, tmt_buffer_string(&path),
				      limit ?: DEFAULT_LIMIT, err);
	if (rc < 0 && directory && rc != -ENOSPC && rc != -EDQUOT) {
		tmt_disk_cache_free(cache);
		return tmt_fail_in(err, rc, "cache_dir");
	}
	if (rc < 0)
		tmt_log(TMT_WARNING, "nothing that is fetched can be cached: %s", err->text);
	*out = cache;
	return 0;
}

void tmt_disk_cache_free(struct tmt_disk_cache *cache)
{
	if (cache)
		tmt_cache_space_close(&cache->space);
	free(cache);
}

const char *tmt_disk_cache_path(const struct tmt_disk_cache *cache)
{
	return cache->space.path;
}

#define SEGMENT_NAME(file, offset) segment_name((file), (offset), (char[NAME_SIZE]){ 0 })
static const char *segment_name(const struct tmt_cached_file *file, uint64_t offset,
				char out[static NAME_SIZE])
{
	snprintf(out, NAME_SIZE, "%s.%" PRIu64, file->key, offset / SEGMENT);
	return out;
}

static int open_in(const struct tmt_disk_cache *cache, const char *name, int flags)
{
	return openat(cache->space.directory, name, flags | O_NOFOLLOW | O_CLOEXEC, 0600);
}

/* Returns the descriptor, or -1. Leaves `checksums` alone if the segment is missing. */
static int open_segment(const struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			uint64_t offset, uint64_t checksums[static SEGMENT_BLOCKS])
{
	int fd = open_in(cache, SEGMENT_NAME(file, offset), O_RDONLY);
	struct tmt_error ignored;
	if (fd >= 0)
		tmt_disk_read(fd, checksums, SEGMENT_BLOCKS * sizeof(*checksums), 0, &ignored);
	return fd;
}

static uint64_t checksum(const struct tmt_cached_file *file, const void *block, uint64_t offset)
{
	uint64_t seed = tmt_hash(file->key, TMT_CACHE_KEY_DIGITS, offset);
	return tmt_hash(block, tmt_min(BLOCK, file->size - offset), seed) | 1;
}

static bool read_block(int fd, const uint64_t *checksums, const struct tmt_cached_file *file,
		       void *out, uint64_t offset)
{
	struct tmt_error ignored;
	uint64_t expected = checksums[offset % SEGMENT / BLOCK];
	return expected &&
	       tmt_disk_read(fd, out, tmt_min(BLOCK, file->size - offset), PAGE + offset % SEGMENT,
			     &ignored) == 0 &&
	       checksum(file, out, offset) == expected;
}

/* Marks a file as recently used, so that it is evicted late. */
static void touch(int fd)
{
	struct stat status;
	if (fstat(fd, &status) == 0 && time(NULL) - status.st_mtime >= TOUCH_EVERY_S)
		futimens(fd, NULL);
}

/* Like tmt_disk_cache_read(), within one segment. */
static size_t read_segment(const struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			   char *out, size_t len, uint64_t offset)
{
	uint64_t checksums[SEGMENT_BLOCKS] = { 0 };
	TMT_AUTOCLOSE int fd = open_segment(cache, file, offset, checksums);
	TMT_AUTOFREE char *spare = NULL;
	size_t done = 0;
	for (size_t part; done < len; done += part) {
		size_t skip = (offset + done) % BLOCK;
		part = tmt_min(BLOCK - skip, len - done);
		if (part < BLOCK && !spare && !(spare = malloc(BLOCK)))
			break;
		if (!read_block(fd, checksums, file, part < BLOCK ? spare : out + done,
				offset + done - skip))
			break;
		if (part < BLOCK)
			memcpy(out + done, spare + skip, part);
	}
	if (done > 0)
		touch(fd);
	return done;
}

static size_t part_in_segment(uint64_t offset, uint64_t len)
{
	return tmt_min(len, SEGMENT - offset % SEGMENT);
}

size_t tmt_disk_cache_read(struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			   void *out, size_t len, uint64_t offset)
{
	size_t done = 0;
	for (size_t wanted = 0, got = 0; done < len && got == wanted; done += got) {
		wanted = part_in_segment(offset + done, len - done);
		got = read_segment(cache, file, (char *)out + done, wanted, offset + done);
	}
	return done;
}

uint64_t tmt_disk_cache_seek(struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			     uint64_t from, uint64_t to, bool present)
{
	while (from < to) {
		uint64_t checksums[SEGMENT_BLOCKS] = { 0 };
		int fd = open_segment(cache, file, from, checksums);
		tmt_close_at(&fd);
		for (uint64_t end = from + part_in_segment(from, to - from); from < end;
		     from += BLOCK)
			if ((checksums[from % SEGMENT / BLOCK] != 0) == present)
				return from;
	}
	return to;
}

struct addition {
	const struct tmt_disk_cache *cache;
	const struct tmt_cached_file *file;
	struct tmt_span bytes;
	uint64_t offset;
	uint64_t checksums[SEGMENT_BLOCKS];
	int whole_fd;
};

static int write_segment(const void *context, struct tmt_error *err)
{
	const struct addition *addition = context;
	uint64_t within = addition->offset % SEGMENT;
	TMT_AUTOCLOSE int fd =
		open_in(addition->cache, SEGMENT_NAME(addition->file, addition->offset),
			O_WRONLY | O_CREAT);
	if (fd < 0)
		return tmt_fail_errno(err, "cannot make a file");
	TMT_TRY(tmt_disk_write(fd, addition->bytes.bytes, addition->bytes.len, PAGE + within, err));
	return tmt_disk_write(fd, addition->checksums,
			      tmt_divide_up(addition->bytes.len, BLOCK) * sizeof(uint64_t),
			      within / BLOCK * sizeof(uint64_t), err);
}

/* The disk space for `len` bytes, with the page of checksums and a page for the filesystem's own
 * block map. */
static uint64_t room_for(uint64_t len)
{
	return tmt_round_up(len, PAGE) + 2 * PAGE;
}

bool tmt_disk_cache_write(struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			  struct tmt_span bytes, uint64_t offset)
{
	assert(offset % BLOCK == 0 && (bytes.len % BLOCK == 0 || offset + bytes.len == file->size));
	while (bytes.len > 0) {
		size_t len = part_in_segment(offset, bytes.len);
		struct addition addition = { .cache = cache,
					     .file = file,
					     .bytes = { bytes.bytes, len },
					     .offset = offset };
		for (size_t at = 0; at < len; at += BLOCK)
			addition.checksums[at / BLOCK] =
				checksum(file, bytes.bytes + at, offset + at);
		if (!tmt_cache_space_use(&cache->space, room_for(len), write_segment, &addition))
			return false;
		bytes = tmt_span_after(bytes, len);
		offset += len;
	}
	return true;
}

/* A value takes two cached files: its name is the key of this header, and the name and header
 * together are the key of its bytes. So a reader never mixes two values. */
struct value_head {
	uint64_t len, hash;
};

/* The file of a value's header, or if `head` is given, of its bytes. */
static bool find_value(const char *name, const struct value_head *head, struct tmt_cached_file *out)
{
	TMT_BUFFER(key_material);
	struct tmt_error ignored;
	tmt_buffer_printf(&key_material, "note\n%s\n", name);
	if (head)
		tmt_buffer_add(&key_material, head, sizeof(*head));
	return tmt_cached_file_init(out, &key_material, head ? head->len : sizeof(*head),
				    &ignored) == 0;
}

void tmt_disk_cache_store_value(struct tmt_disk_cache *cache, const char *name,
				struct tmt_span value)
{
	struct tmt_cached_file file;
	struct value_head head = { value.len, tmt_hash(value.bytes, value.len, 0) };
	if (find_value(name, &head, &file) && tmt_disk_cache_write(cache, &file, value, 0) &&
	    find_value(name, NULL, &file))
		tmt_disk_cache_write(cache, &file,
				     (struct tmt_span){ (const char *)&head, sizeof(head) }, 0);
}

bool tmt_disk_cache_load_value(struct tmt_disk_cache *cache, const char *name,
			       struct tmt_buffer *value)
{
	struct tmt_cached_file file;
	struct value_head head = { 0 };
	if (!find_value(name, NULL, &file) ||
	    tmt_disk_cache_read(cache, &file, &head, sizeof(head), 0) < sizeof(head) ||
	    !find_value(name, &head, &file))
		return false;
	tmt_buffer_resize(value, head.len);
	return !value->failed &&
	       tmt_disk_cache_read(cache, &file, value->bytes, head.len, 0) == head.len;
}

void tmt_disk_cache_drop(struct tmt_disk_cache *cache, const struct tmt_cached_file *file)
{
	/* The size is a server's claim. Beyond this, segments are left to be evicted. */
	uint64_t end = tmt_min(file->size, (uint64_t)1024 * TMT_GIB);
	for (uint64_t offset = 0; offset < end; offset += SEGMENT)
		unlinkat(cache->space.directory, SEGMENT_NAME(file, offset), 0);
}

#define WHOLE_NAME(file) whole_name((file), (char[NAME_SIZE]){ 0 })
static const char *whole_name(const struct tmt_cached_file *file, char out[static NAME_SIZE])
{
	snprintf(out, NAME_SIZE, "%s.whole", file->key);
	return out;
}

int tmt_disk_cache_open_whole(struct tmt_disk_cache *cache, const struct tmt_cached_file *file)
{
	struct stat status;
	TMT_AUTOCLOSE int fd = open_in(cache, WHOLE_NAME(file), O_RDONLY);
	if (fd < 0 || fstat(fd, &status) < 0 || (uint64_t)status.st_size != file->size)
		return -ENOENT;
	touch(fd);
	return tmt_take_fd(&fd);
}

int tmt_disk_cache_check_fits(const struct tmt_disk_cache *cache, uint64_t size,
			      struct tmt_error *err)
{
	if (size <= cache->space.limit)
		return 0;
	return tmt_fail(err, EFBIG,
			"it can only be downloaded whole, and does not fit in the cache of %s; "
			"raise -o cache_dir_size, or download it",
			TMT_SHOW_SIZE(cache->space.limit));
}

int tmt_disk_cache_begin_whole(struct tmt_disk_cache *cache, uint64_t size, struct tmt_error *err)
{
	TMT_TRY(tmt_disk_cache_check_fits(cache, size, err));
	tmt_cache_space_use(&cache->space, room_for(size), NULL, NULL);
	int fd = tmt_disk_open_unnamed(cache->space.directory, ".", 0600);
	return fd >= 0 ? fd : tmt_disk_open_temporary(err);
}

static int link_whole(const void *context, struct tmt_error *err)
{
	const struct addition *addition = context;
	int directory = addition->cache->space.directory;
	unlinkat(directory, WHOLE_NAME(addition->file), 0);
	if (tmt_disk_link(addition->whole_fd, directory, WHOLE_NAME(addition->file)) < 0)
		return tmt_fail_errno(err, "cannot keep a download");
	return 0;
}

void tmt_disk_cache_keep_whole(struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			       int fd)
{
	struct tmt_error ignored;
	struct addition addition = { .cache = cache, .file = file, .whole_fd = fd };
	if (tmt_disk_sync(fd, &ignored) == 0)
		tmt_cache_space_use(&cache->space, room_for(file->size), link_whole, &addition);
}
