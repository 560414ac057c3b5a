/* The kernel's requests. Each handler decodes, calls the tree, and replies exactly once. */
#pragma once

#include "daemon/libfuse.h"
#include "tree/tree.h"

/* The session's user data. */
struct filesystem {
	struct tmt_tree *tree;
	const struct tmt_runtime *runtime;
	enum tmt_io_mode io;
	struct fuse_session *session;
	bool can_splice;
	atomic_bool is_stopping;
	atomic_uint pending_notices; /* see invalidation.h */
};

extern const struct fuse_lowlevel_ops requests;

/* The rest is for the handlers. */

static inline struct filesystem *filesystem_of(fuse_req_t req)
{
	return fuse_req_userdata(req);
}

static inline struct tmt_tree *tree_of(fuse_req_t req)
{
	return filesystem_of(req)->tree;
}

/* The kernel knows a node by its address. */
static inline struct tmt_node *node_of(fuse_req_t req, fuse_ino_t ino)
{
	return ino == FUSE_ROOT_ID ? tmt_tree_root(tree_of(req)) :
				     (struct tmt_node *)(uintptr_t)ino;
}

/* Gives the value of a call into the tree, which gives up waiting if the request is interrupted. */
#define INTERRUPTIBLE(req, call) (watch_request(req), stop_watching(call))
void watch_request(fuse_req_t req);
int stop_watching(int rc);

struct fuse_entry_param entry_param_of(const struct tmt_entry *entry);
struct tmt_permissions permissions_of(fuse_req_t req, mode_t mode);

/* Replies with `rc`, which may be 0, and logs the explanation of a failure that has one. */
void reply_result(fuse_req_t req, fuse_ino_t ino, int rc, const struct tmt_error *err);

/* The same after a change to a file's bytes, whose failure may have changed its size back. */
void reply_change(fuse_req_t req, fuse_ino_t ino, int rc, const struct tmt_error *err);

/* requests_file.c */
struct tmt_handle *handle_of(const struct fuse_file_info *info);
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
