/* The request handlers. Each decodes its request, calls the tree, and replies exactly once. */
#include "control.h"
#include "daemon/background.h"
#include "daemon/caching.h"
#include "daemon/compat/protocol.h"
#include "daemon/invalidation.h"
#include "daemon/passthrough.h"
#include "daemon/reply.h"
#include "daemon/service.h"
#include "tree/copy.h"
#include "tree/logs.h"

#include <fcntl.h>
#include <stdio.h>

#define NEW_FILE_TIMEOUT 0.1

static void request_init(void *user_data, struct fuse_conn_info *connection)
{
	struct filesystem *filesystem = user_data;
	connection->max_read = MAX_READ;
	connection->max_write = MAX_WRITE;
	connection->want |= connection->capable & (FUSE_CAP_SPLICE_WRITE | FUSE_CAP_IOCTL_DIR);
	/* Written bytes are hashed, so they have to pass through memory anyway. */
	connection->want &= ~(unsigned)(FUSE_CAP_SPLICE_READ | FUSE_CAP_AUTO_INVAL_DATA |
					FUSE_CAP_HANDLE_KILLPRIV);
	/* Always list with attributes: a listing is usually followed by a stat of each entry, and
	 * one lookup costs as much as ten listed entries. */
	connection->want &= ~(unsigned)FUSE_CAP_READDIRPLUS_AUTO;
	filesystem->can_splice = connection->want & FUSE_CAP_SPLICE_WRITE;
	if (!protocol_want_direct_mmap(connection))
		filesystem->io = TMT_IO_CACHED;
	if (filesystem->passthrough && !protocol_want_passthrough())
		passthrough_free(TMT_TAKE(filesystem->passthrough));
	tmt_tree_observe(filesystem->tree, invalidation_notify, filesystem);
	background_ready();
	service_notify("READY=1");
}

static void request_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct tmt_entry entry;
	int rc = INTERRUPTIBLE(req, tmt_tree_lookup(node_of(req, parent), name, &entry));
	/* An entry without a node lets the kernel remember that the name is missing. */
	reply_entry(req, parent, rc == -ENOENT ? 0 : rc, &entry, &(struct tmt_error){ "" });
}

static void request_forget(fuse_req_t req, fuse_ino_t ino, uint64_t count)
{
	tmt_tree_forget(node_of(req, ino), count);
	fuse_reply_none(req);
}

static void request_getattr(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct tmt_entry entry;
	tmt_tree_stat(node_of(req, ino), &entry);
	fuse_reply_attr(req, &entry.status, timeout_of(&entry));
}

static void request_readlink(fuse_req_t req, fuse_ino_t ino)
{
	const char *target = tmt_tree_link_target(node_of(req, ino));
	if (target)
		fuse_reply_readlink(req, target);
	else
		fuse_reply_err(req, EINVAL);
}

static void request_setattr(fuse_req_t req, fuse_ino_t ino, struct stat *status, int which,
			    struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	int rc = 0;
	if (which & FUSE_SET_ATTR_SIZE)
		rc = INTERRUPTIBLE(req, tmt_tree_truncate(node_of(req, ino),
							  info ? handle_of(info) : NULL,
							  (uint64_t)status->st_size, &err));
	if (rc < 0) {
		reply_change(req, ino, rc, &err);
		return;
	}
	/* For "now", the kernel has filled in the time too. */
	struct tmt_status_change change = {
		.mode = which & FUSE_SET_ATTR_MODE ? &status->st_mode : NULL,
		.uid = which & FUSE_SET_ATTR_UID ? &status->st_uid : NULL,
		.gid = which & FUSE_SET_ATTR_GID ? &status->st_gid : NULL,
		.atime = which & FUSE_SET_ATTR_ATIME ? &status->st_atim : NULL,
		.mtime = which & FUSE_SET_ATTR_MTIME ? &status->st_mtim : NULL,
	};
	rc = tmt_tree_set_status(node_of(req, ino), &change);
	if (rc < 0)
		fuse_reply_err(req, -rc);
	else
		request_getattr(req, ino, info);
}

/* tar makes files this way when it restores xattrs. */
static void request_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
			  dev_t device)
{
	struct tmt_error err = { "" };
	struct tmt_entry entry;
	struct tmt_handle *handle;
	int rc = !S_ISREG(mode) ?
			 -EPERM :
			 tmt_tree_create(place_of(req, parent, name), permissions_of(req, mode),
					 O_WRONLY, &entry, &handle, &err);
	if (rc == 0) {
		rc = tmt_handle_flush(handle, &err);
		tmt_handle_release(handle);
		if (rc < 0)
			tmt_tree_forget(entry.node, 1);
	}
	reply_entry(req, parent, rc, &entry, &err);
}

static void request_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	struct tmt_error err = { "" };
	struct tmt_entry entry;
	int rc = tmt_tree_mkdir(place_of(req, parent, name), permissions_of(req, mode), &entry,
				&err);
	reply_entry(req, parent, rc, &entry, &err);
}

static void request_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
	struct tmt_error err = { "" };
	struct tmt_entry entry;
	int rc = INTERRUPTIBLE(
		req, tmt_tree_link(node_of(req, ino), place_of(req, parent, name), &entry, &err));
	reply_entry(req, parent, rc, &entry, &err);
}

static void request_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	fuse_reply_err(req, EPERM);
}

static void remove_name(fuse_req_t req, fuse_ino_t parent, const char *name, bool is_directory)
{
	struct tmt_error err = { "" };
	int rc = INTERRUPTIBLE(req,
			       tmt_tree_remove(place_of(req, parent, name), is_directory, &err));
	reply_result(req, parent, rc, &err);
}

static void request_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	remove_name(req, parent, name, false);
}

static void request_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	remove_name(req, parent, name, true);
}

static void request_rename(fuse_req_t req, fuse_ino_t parent, const char *name,
			   fuse_ino_t new_parent, const char *new_name, unsigned flags)
{
	struct tmt_error err = { "" };
	int rc = INTERRUPTIBLE(req,
			       tmt_tree_rename(place_of(req, parent, name),
					       place_of(req, new_parent, new_name), flags, &err));
	reply_result(req, parent, rc, &err);
}

/* For direct writes and O_TRUNC, the kernel leaves clearing setuid and setgid to us. */
static void clear_setid_bits(fuse_req_t req, fuse_ino_t ino, struct tmt_handle *handle)
{
	if (fuse_req_ctx(req)->uid != 0 && tmt_handle_clear_setid(handle))
		invalidation_drop_status(filesystem_of(req), ino);
}

static void request_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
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
	struct passthrough *passthrough = filesystem_of(req)->passthrough;
	int backing_id = passthrough_open(passthrough, req, ino, info);
	if (backing_id < 0) {
		tmt_handle_abandon(handle);
		fuse_reply_err(req, -backing_id);
		return;
	}
	if (backing_id == 0)
		caching_preload(req, ino, info);
	rc = backing_id ? protocol_reply_passthrough(req, info, backing_id) :
			  fuse_reply_open(req, info);
	if (rc != 0) {
		passthrough_release(passthrough, ino);
		tmt_handle_abandon(handle);
	}
}

static void request_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
			   struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	struct tmt_entry entry;
	struct tmt_handle *handle;
	int rc = tmt_tree_create(place_of(req, parent, name), permissions_of(req, mode),
				 info->flags, &entry, &handle, &err);
	if (rc < 0) {
		reply_result(req, parent, rc, &err);
		return;
	}
	caching_choose(req, handle, info);
	struct fuse_entry_param param = entry_param_of(&entry);
	/* Or opening the new file, and its first fstat, would each ask for its status. A write or a
	 * failure drops that, and a volatile name still gets it afresh with each use. */
	if (entry.is_volatile)
		param.attr_timeout = NEW_FILE_TIMEOUT;
	if (fuse_reply_create(req, &param, info) != 0) {
		tmt_handle_abandon(handle);
		tmt_tree_forget(entry.node, 1);
	}
}

static void request_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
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
		invalidation_notify(filesystem, node, NULL);
}

static uint64_t thread_of(fuse_req_t req)
{
	return (uint64_t)fuse_req_ctx(req)->pid;
}

static void request_write(fuse_req_t req, fuse_ino_t ino, const char *bytes, size_t size,
			  off_t offset, struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	if (info->writepage)
		tmt_handle_note_mapped(handle_of(info));
	else
		tmt_handle_note_writer(handle_of(info), thread_of(req));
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
	/* A mapping's pages are often written back when no caller can be told of a failure. */
	if (info->writepage)
		tmt_tree_count_loss(tree_of(req));
	reply_change(req, ino, rc, &err);
}

static void request_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t length,
			      struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	int rc = INTERRUPTIBLE(req, tmt_handle_allocate(handle_of(info), mode, (uint64_t)offset,
							(uint64_t)length, &err));
	if (rc == 0)
		clear_setid_bits(req, ino, handle_of(info));
	reply_change(req, ino, rc, &err);
}

/* After EOPNOTSUPP the kernel reads and writes the bytes itself. */
static void request_copy_file_range(fuse_req_t req, fuse_ino_t from, off_t from_offset,
				    struct fuse_file_info *from_info, fuse_ino_t to,
				    off_t to_offset, struct fuse_file_info *to_info, size_t len,
				    int flags)
{
	struct tmt_error err = { "" };
	struct tmt_copy copy = { handle_of(from_info), handle_of(to_info), (uint64_t)from_offset,
				 (uint64_t)to_offset, len };
	uint64_t copied;
	int rc = INTERRUPTIBLE(req, tmt_tree_copy(copy, &copied, &err));
	if (rc < 0) {
		reply_result(req, from, rc, &err);
		return;
	}
	tmt_handle_note_writer(copy.to, thread_of(req));
	clear_setid_bits(req, to, copy.to);
	protocol_reply_copied(req, copied);
}

static void request_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	reply_change(req, ino,
		     INTERRUPTIBLE(req, tmt_handle_flush_by(handle_of(info), thread_of(req), &err)),
		     &err);
}

static void request_fsync(fuse_req_t req, fuse_ino_t ino, int data_only,
			  struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	reply_change(req, ino, INTERRUPTIBLE(req, tmt_handle_sync(handle_of(info), &err)), &err);
}

static void request_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	passthrough_release(filesystem_of(req)->passthrough, ino);
	int rc = tmt_handle_release(handle_of(info));
	reply_change(req, ino, rc, &(struct tmt_error){ "" });
}

static void request_opendir(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	info->cache_readdir = info->keep_cache = tmt_tree_listing_is_fixed(node_of(req, ino));
	fuse_reply_open(req, info);
}

struct listing {
	fuse_req_t req;
	bool with_status;
	char *bytes;
	size_t used, size;
	struct tmt_buffer referenced; /* the nodes that the kernel is given a reference to */
};

static bool add_to_listing(void *context, const char *name, const struct tmt_entry *entry,
			   uint64_t cookie)
{
	struct listing *listing = context;
	struct fuse_entry_param param = entry_param_of(entry);
	char *room = listing->bytes + listing->used;
	size_t left = listing->size - listing->used;
	size_t needed = listing->with_status ? fuse_add_direntry_plus(listing->req, room, left,
								      name, &param, (off_t)cookie) :
					       fuse_add_direntry(listing->req, room, left, name,
								 &param.attr, (off_t)cookie);
	if (needed > left)
		return false;
	listing->used += needed;
	if (listing->with_status && entry->node)
		tmt_buffer_add(&listing->referenced, &entry->node, sizeof(struct tmt_node *));
	return true;
}

static void reply_listing(fuse_req_t req, fuse_ino_t ino, size_t size, off_t cookie,
			  bool with_status)
{
	TMT_AUTOFREE char *bytes = malloc(size);
	struct listing listing = { req, with_status, bytes, 0, size, { 0 } };
	if (!bytes) {
		fuse_reply_err(req, ENOMEM);
		return;
	}
	int rc = INTERRUPTIBLE(req, tmt_tree_list(node_of(req, ino), (uint64_t)cookie, with_status,
						  add_to_listing, &listing));
	if (rc < 0)
		fuse_reply_err(req, -rc);
	else
		rc = fuse_reply_buf(req, bytes, listing.used);
	/* The kernel will never forget entries that it did not get. */
	if (rc < 0)
		TMT_FOR_ITEMS(struct tmt_node *, node, &listing.referenced)
			tmt_tree_forget(*node, 1);
	tmt_buffer_free(&listing.referenced);
}

static void request_readdir(fuse_req_t req, fuse_ino_t ino, size_t size, off_t cookie,
			    struct fuse_file_info *info)
{
	reply_listing(req, ino, size, cookie, false);
}

static void request_readdirplus(fuse_req_t req, fuse_ino_t ino, size_t size, off_t cookie,
				struct fuse_file_info *info)
{
	reply_listing(req, ino, size, cookie, true);
}

static void request_fsyncdir(fuse_req_t req, fuse_ino_t ino, int data_only,
			     struct fuse_file_info *info)
{
	struct tmt_error err = { "" };
	reply_result(req, ino, tmt_tree_sync(tree_of(req), &err), &err);
}

static void request_statfs(fuse_req_t req, fuse_ino_t ino)
{
	struct statvfs status;
	int rc = tmt_tree_statfs(tree_of(req), &status);
	if (rc < 0)
		fuse_reply_err(req, -rc);
	else
		fuse_reply_statfs(req, &status);
}

static void reply_xattr(fuse_req_t req, int rc, const struct tmt_buffer *value, size_t room)
{
	if (rc < 0)
		fuse_reply_err(req, -rc);
	else if (room == 0)
		fuse_reply_xattr(req, value->len);
	else if (room < value->len)
		fuse_reply_err(req, ERANGE);
	else
		fuse_reply_buf(req, value->bytes, value->len);
}

static void request_getxattr(fuse_req_t req, fuse_ino_t ino, const char *name, size_t room)
{
	TMT_BUFFER(value);
	reply_xattr(req, tmt_xattr_get(node_of(req, ino), name, &value), &value, room);
}

static void request_listxattr(fuse_req_t req, fuse_ino_t ino, size_t room)
{
	TMT_BUFFER(names);
	reply_xattr(req, tmt_xattr_list(node_of(req, ino), &names), &names, room);
}

static void change_xattr(fuse_req_t req, fuse_ino_t ino, const char *name, struct tmt_span value,
			 int flags)
{
	struct tmt_error err = { "" };
	reply_change(req, ino,
		     INTERRUPTIBLE(req, tmt_xattr_set(node_of(req, ino), name, value, flags, &err)),
		     &err);
}

static void request_setxattr(fuse_req_t req, fuse_ino_t ino, const char *name, const char *value,
			     size_t size, int flags)
{
	change_xattr(req, ino, name, (struct tmt_span){ value, size }, flags);
}

static void request_removexattr(fuse_req_t req, fuse_ino_t ino, const char *name)
{
	change_xattr(req, ino, name, TMT_NO_SPAN, 0);
}

static void request_ioctl(fuse_req_t req, fuse_ino_t ino, unsigned command, void *argument,
			  struct fuse_file_info *info, unsigned flags, const void *input,
			  size_t input_size, size_t output_size)
{
	if (ino != FUSE_ROOT_ID || command != (unsigned)CONTROL_PREPARE_UNMOUNT) {
		fuse_reply_err(req, ENOTTY);
		return;
	}
	TMT_BUFFER(warnings);
	struct tmt_error err = { "" };
	struct unmount_reply reply = { .pid_namespace = control_pid_namespace(), .pid = getpid() };
	int rc = INTERRUPTIBLE(req, tmt_tree_prepare_finish(tree_of(req), &warnings, &err));
	if (rc < 0)
		reply.failed = rc == -EDOM ? CONTROL_TYPE_MISMATCH : CONTROL_NOT_SAVED;
	snprintf(reply.failure, sizeof(reply.failure), "%s", err.text);
	const char *more = "...\nand more, which are in the log";
	size_t room = sizeof(reply.warnings) - strlen(more) - 1;
	snprintf(reply.warnings, sizeof(reply.warnings), "%.*s%s", (int)room,
		 tmt_buffer_string(&warnings), warnings.len > room ? more : "");
	fuse_reply_ioctl(req, 0, &reply, sizeof(reply));
}

const struct fuse_lowlevel_ops requests = {
	.init = request_init,
	.lookup = request_lookup,
	.forget = request_forget,
	.getattr = request_getattr,
	.readlink = request_readlink,
	.setattr = request_setattr,
	.mknod = request_mknod,
	.mkdir = request_mkdir,
	.unlink = request_unlink,
	.rmdir = request_rmdir,
	.symlink = request_symlink,
	.rename = request_rename,
	.link = request_link,
	.open = request_open,
	.create = request_create,
	.read = request_read,
	.write = request_write,
	.fallocate = request_fallocate,
	.copy_file_range = request_copy_file_range,
	.flush = request_flush,
	.fsync = request_fsync,
	.release = request_release,
	.opendir = request_opendir,
	.readdir = request_readdir,
	.readdirplus = request_readdirplus,
	.fsyncdir = request_fsyncdir,
	.statfs = request_statfs,
	.getxattr = request_getxattr,
	.listxattr = request_listxattr,
	.setxattr = request_setxattr,
	.removexattr = request_removexattr,
	.ioctl = request_ioctl,
};
