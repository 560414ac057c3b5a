/* Blocks of remote files on the local disk, shared by all of a user's processes. Thread-safe.
 *
 * A key stands for one version of one file, so nothing here can go stale. Each block has a
 * checksum that is bound to its key and place and checked at every read, so nothing is synced and
 * readers take no lock: what a crash or a race has torn is simply missing. Failing to store a block
 * costs a warning and nothing else. */
#pragma once

#include "base/buffer.h"

#define TMT_REMOTE_BLOCK (64 * TMT_KIB)

struct tmt_disk_cache;

struct tmt_cached_file {
	char key[sizeof("0123456789abcdef0123456789abcdef")];
	uint64_t size;
};

/* Derives the key by hashing `key_material`, which must tell this version of this file from any
 * other, and may hold secrets. */
int tmt_cached_file_init(struct tmt_cached_file *file, const struct tmt_buffer *key_material,
			 uint64_t size, struct tmt_error *err);

/* `directory` is NULL and `limit` 0 for the defaults. If the default directory cannot be used, or
 * the disk is full, gives a cache that keeps nothing, with a warning. */
int tmt_disk_cache_new(const char *directory, uint64_t limit, struct tmt_disk_cache **out,
		       struct tmt_error *err);
void tmt_disk_cache_free(struct tmt_disk_cache *cache); /* takes NULL too */

/* NULL if it keeps nothing. */
const char *tmt_disk_cache_path(const struct tmt_disk_cache *cache);

/* Reads as much of the start of a range as is cached and intact, and returns how much that is. */
size_t tmt_disk_cache_read(struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			   void *out, size_t len, uint64_t offset);

/* The start of the first block in [from, to) that is `present` or absent, judging by the table of
 * checksums alone; or `to` if there is none. `from` is the start of a block. */
uint64_t tmt_disk_cache_seek(struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			     uint64_t from, uint64_t to, bool present);

/* Stores whole blocks, of which the file's last may be short. Returns whether all went in. */
bool tmt_disk_cache_write(struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			  struct tmt_span bytes, uint64_t offset);

/* Small values stored under a name, such as a listing; storing replaces the earlier value. The name
 * may hold secrets. Loading fills an empty buffer, and returns whether the value was there. */
void tmt_disk_cache_store_value(struct tmt_disk_cache *cache, const char *name,
				struct tmt_span value);
bool tmt_disk_cache_load_value(struct tmt_disk_cache *cache, const char *name,
			       struct tmt_buffer *value);

/* Deletes the blocks of a file that nobody will ask for again. */
void tmt_disk_cache_drop(struct tmt_disk_cache *cache, const struct tmt_cached_file *file);

/* For a file that can only be downloaded whole. The download goes into a file without a name, which
 * is synced before it is linked into the cache. It stays readable while its descriptor is open. */
int tmt_disk_cache_open_whole(struct tmt_disk_cache *cache, const struct tmt_cached_file *file);
int tmt_disk_cache_begin_whole(struct tmt_disk_cache *cache, uint64_t size, struct tmt_error *err);
int tmt_disk_cache_check_fits(const struct tmt_disk_cache *cache, uint64_t size,
			      struct tmt_error *err);
void tmt_disk_cache_keep_whole(struct tmt_disk_cache *cache, const struct tmt_cached_file *file,
			       int fd);
