/* Shared mappings of files that are opened for direct I/O, which Linux 6.6 and later allow if the
 * filesystem asks. Without them np.memmap would fail, so direct I/O is then not used. */
#pragma once

#include <fuse_lowlevel.h>
#include <stdbool.h>

/* Call it between mounting and serving. */
void direct_mmap_prepare(struct fuse_session *session);

/* Call it while answering INIT. Returns whether such mappings will work. */
bool direct_mmap_request(struct fuse_conn_info *connection);
