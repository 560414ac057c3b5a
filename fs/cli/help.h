/* The text of --help. */
#pragma once

#include "cli/command.h"

/* Adds what --help prints: of one command, or with NULL of the program. */
void help_add(struct tmt_buffer *out, const struct command *command);
