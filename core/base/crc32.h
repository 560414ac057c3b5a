/* The CRC-32 of zip and gzip. */
#pragma once

#include "base/util.h"

/* Continues `crc`, which is 0 at the start, over more bytes. */
uint32_t tmt_crc32(uint32_t crc, const void *bytes, size_t len);
