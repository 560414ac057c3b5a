/* What /proc says about this process, and about those that make requests. */
#pragma once

#include "base/buffer.h"

/* Adds, each as a uint64_t, the numbers that name the entries of a directory of /proc. */
void proc_list_numbers(const char *path, struct tmt_buffer *numbers);

/* A number that stands for a thread's name and its process's parent, so that each run of a program
 * in a loop has the same. 0 if they cannot be read. */
uint64_t proc_program_of(pid_t thread);
