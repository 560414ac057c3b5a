/* Chooses for each open file between direct I/O and the kernel's page cache. */
#pragma once

#include "daemon/filesystem.h"

/* Fills in the reply to an open or a create. */
void caching_choose(fuse_req_t req, struct tmt_handle *handle, struct fuse_file_info *info);

/* Puts a small file's bytes in the page cache, which saves the request for them. Every open must
 * call it before it replies. */
void caching_preload(fuse_req_t req, fuse_ino_t ino, const struct fuse_file_info *info);

/* Learns from a read, for later opens. */
void caching_note_read(fuse_req_t req, size_t size, const struct fuse_file_info *info);
