/* The state that all requests share, and how to get from a request's arguments to the tree. */
#pragma once

#include "base/interrupt.h"
#include "daemon/libfuse.h"
#include "tree/tree.h"

/* The session's user data. */
struct filesystem {
	struct tmt_tree *tree;
	struct tmt_runtime *runtime;
	enum tmt_io_mode io;
	struct fuse_session *session;
	struct passthrough *passthrough; /* NULL if there is none */
	bool can_splice;
	atomic_bool is_stopping;
	atomic_uint pending_notices; /* that invalidation.c has yet to send */
};

extern const struct fuse_lowlevel_ops requests;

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

static inline struct tmt_place place_of(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	return (struct tmt_place){ node_of(req, parent), name };
}

static inline struct tmt_handle *handle_of(const struct fuse_file_info *info)
{
	return (struct tmt_handle *)(uintptr_t)info->fh;
}

/* Of a node that the request creates. */
static inline struct tmt_permissions permissions_of(fuse_req_t req, mode_t mode)
{
	return (struct tmt_permissions){ fuse_req_ctx(req)->uid, fuse_req_ctx(req)->gid, mode };
}

static inline bool has_given_up(void *req)
{
	const struct filesystem *filesystem = filesystem_of(req);
	return fuse_req_interrupted(req) || filesystem->is_stopping ||
	       fuse_session_exited(filesystem->session);
}

static inline int stop_watching(int rc)
{
	tmt_interrupt_watch(NULL, NULL);
	return rc;
}

/* Gives the value of a call into the tree, which gives up waiting if the request is interrupted. */
#define INTERRUPTIBLE(req, call) (tmt_interrupt_watch(has_given_up, (req)), stop_watching(call))
