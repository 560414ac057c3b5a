#pragma once

#include "base/util.h"

/* Continues a CRC-32C (Castagnoli), which starts at 0. */
uint32_t tmt_crc32c(uint32_t crc, const void *bytes, size_t len);
