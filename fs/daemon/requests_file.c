#include "daemon/requests_file.h"

#include "daemon/caching.h"
#include "daemon/invalidation.h"
#include "daemon/reply.h"

#include <fcntl.h>

/* For direct writes and O_TRUNC, the kernel leaves clearing setuid and setgid to us. */
static void clear_setid_bits(fuse_req_t req, fuse_ino_t ino, struct tmt_handle *handle)
{
	if (fuse_req_ctx(req)->uid != 0 && tmt_handle_clear_setid(handle))
		invalidation_drop_status(filesystem_of(req), ino);
}

void request_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	struct tmt_handle *handle;
	int rc = INTERRUPTIBLE(req, tmt_tree_open(node_of(req, ino), info->flags, &handle, &err));
	if (rc < 0) {
		reply_result(req, ino, rc, &err);
		return;
	}
	if (info->flags & O_TRUNC)
		clear_setid_bits(req, ino, handle);
	caching_choose(req, handle, info);
	caching_preload(req, ino, info);
	if (fuse_reply_open(req, info) != 0)
		tmt_handle_abandon(handle);
}

void request_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
		    struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	struct tmt_entry entry;
	struct tmt_handle *handle;
	int rc = tmt_tree_create((struct tmt_place){ node_of(req, parent), name },
				 permissions_of(req, mode), info->flags, &entry, &handle, &err);
	if (rc < 0) {
		reply_result(req, parent, rc, &err);
		return;
	}
	caching_choose(req, handle, info);
	struct fuse_entry_param param = entry_param_of(&entry);
	if (fuse_reply_create(req, &param, info) != 0) {
		tmt_handle_abandon(handle);
		tmt_tree_forget(entry.node, 1);
	}
}

void request_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		  struct fuse_file_info *info)
{
	struct tmt_error err;
	err.text[0] = '\0';
	caching_note_read(req, size, info);
	TMT_READ_RESULT(reading);
	int rc = INTERRUPTIBLE(
		req, tmt_handle_read(handle_of(info), size, (uint64_t)offset, &reading, &err));
	if (rc == 0)
		rc = reply_reading(req, &reading, &err);
	if (rc == 0)
		return;
	struct filesystem *filesystem = filesystem_of(req);
	bool is_damaged = rc == -EBADMSG && filesystem->runtime->has_found_damage;
	const struct tmt_node *node = node_of(req, ino);
	reply_result(req, ino, rc, &err);
	/* Otherwise open descriptors could still read pages cached before the checksum failed. */
	if (is_damaged)
		invalidation_drop_pages(filesystem, node);
}

void request_write(fuse_req_t req, fuse_ino_t ino, const char *bytes, size_t size, off_t offset,
		   struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	if (info->writepage)
		tmt_handle_note_mapped(handle_of(info));
	/* The kernel's file size is stale if a failed write has been rolled back. */
	bool appends = info->flags & O_APPEND && !info->writepage;
	int rc = INTERRUPTIBLE(req,
			       tmt_handle_write(handle_of(info), (struct tmt_span){ bytes, size },
						appends ? TMT_APPEND : (uint64_t)offset, &err));
	if (rc == 0) {
		if (!info->writepage)
			clear_setid_bits(req, ino, handle_of(info));
		fuse_reply_write(req, size);
		return;
	}
	/* Dirty pages of a mapping are often written back when no caller can be told of a failure.
	 */
	if (info->writepage)
		tmt_tree_count_loss(tree_of(req));
	reply_change(req, ino, rc, &err);
}

void request_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t length,
		       struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	int rc = INTERRUPTIBLE(req, tmt_handle_allocate(handle_of(info), mode, (uint64_t)offset,
							(uint64_t)length, &err));
	if (rc == 0)
		clear_setid_bits(req, ino, handle_of(info));
	reply_change(req, ino, rc, &err);
}

void request_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	reply_change(req, ino, INTERRUPTIBLE(req, tmt_handle_flush(handle_of(info), &err)), &err);
}

void request_fsync(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	reply_change(req, ino, INTERRUPTIBLE(req, tmt_handle_sync(handle_of(info), &err)), &err);
}

void request_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	int rc = tmt_handle_release(handle_of(info));
	reply_change(req, ino, rc, &(struct tmt_error){ "" });
}
