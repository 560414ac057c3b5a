/* Keeping passwords and signed queries out of the command line, which every user can read. */
#pragma once

#include "base/arena.h"

/* Returns a copy of `argv` in the arena, and cuts each URL in the original to its public part. NULL
 * without memory. */
char **secrets_hide_arguments(int argc, char **argv, struct tmt_arena *arena);
