/* The handlers of requests about open files. */
#pragma once

#include "daemon/libfuse.h"

void request_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info);
void request_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
		    struct fuse_file_info *info);
void request_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		  struct fuse_file_info *info);
void request_write(fuse_req_t req, fuse_ino_t ino, const char *bytes, size_t size, off_t offset,
		   struct fuse_file_info *info);
void request_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t length,
		       struct fuse_file_info *info);
void request_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info);
void request_fsync(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *info);
void request_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info);
