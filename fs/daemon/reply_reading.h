#pragma once

#include "edit/reading.h"

#include <fuse_lowlevel.h>

/* Answers a read, without copying where that pays. If it fails, nothing has been replied. */
int reply_reading(fuse_req_t req, struct tmt_reading *reading, bool can_splice,
		  struct tmt_error *err);
