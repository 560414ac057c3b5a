/* Wipes what a mount has written and dropped again, so that a file hides nothing. */
#pragma once

#include "store/store.h"

/* Punches out the bytes that were added since `file` was read and belong to no state. Call it when
 * the store's last commit is made and synced. A program that has the file open may still be reading
 * those bytes, so then it does nothing; nor after any failure, which loses nothing. */
void tmt_store_punch_dropped(struct tmt_store *store, const struct tmt_zt_file *file);
