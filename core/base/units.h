/* Sizes as people read and write them. */
#pragma once

#include "base/util.h"

/* "512 B", "4.9 GB". The result lives until the end of the enclosing block. */
#define TMT_SHOW_SIZE(bytes) tmt_size_show((bytes), (char[TMT_SIZE_TEXT_MAX]){ 0 })
enum { TMT_SIZE_TEXT_MAX = 24 };
const char *tmt_size_show(uint64_t bytes, char out[static TMT_SIZE_TEXT_MAX]);

/* "999", "124.4M", "7.2B", as the sizes of models are given. The result lives equally long. */
#define TMT_SHOW_COUNT(count) tmt_count_show((count), (char[TMT_SIZE_TEXT_MAX]){ 0 })
const char *tmt_count_show(uint64_t count, char out[static TMT_SIZE_TEXT_MAX]);

/* Reads "4096", "64K", "256M", "2GiB" and the like, in powers of 1024. */
bool tmt_size_parse(const char *text, uint64_t *out);
