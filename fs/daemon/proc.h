/* Listing this process's descriptors or threads. */
#pragma once

#include "base/buffer.h"

/* Adds, each as a uint64_t, the numbers that name the entries of a directory of /proc. */
void proc_list_numbers(const char *path, struct tmt_buffer *numbers);
