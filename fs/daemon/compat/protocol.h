/* Features of the kernel's FUSE protocol that libfuse 3.14 does not know. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>

/* Call it between mounting and serving. */
void protocol_prepare(struct fuse_session *session);

/* Asks for shared mappings of files that are opened for direct I/O (Linux 6.6), without which
 * np.memmap of such a file fails. Call it while answering INIT. Returns whether they will work. */
bool protocol_want_direct_mmap(struct fuse_conn_info *connection);

/* The same for passthrough (Linux 6.9). */
bool protocol_want_passthrough(void);

/* Registers a file as a backing file of a connection, which takes CAP_SYS_ADMIN. Returns its id, or
 * 0 after any failure. Files that are open through it keep it after it has been unregistered. */
int protocol_register_backing(int connection, int fd);
void protocol_unregister_backing(int connection, int id);

/* fuse_reply_open() for a file that is passed through. */
int protocol_reply_passthrough(fuse_req_t req, const struct fuse_file_info *info, int backing_id);

/* Answers copy_file_range. From Linux 6.18 on, the request may have been for 4 GiB or more. */
void protocol_reply_copied(fuse_req_t req, uint64_t count);
