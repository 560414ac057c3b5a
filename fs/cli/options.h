/* The table of flags and -o options. Parsing, --help and the check that a command takes an option
 * all read it, so a new option is one row. */
#pragma once

#include "cli/command.h"

struct cli_option {
	const char *name; /* "--json" or "-f" for a flag, "tree" for an option of -o */
	/* What follows the name in --help, such as "=FILE". A flag that has this takes a value. */
	const char *argument;
	const char *help; /* NULL if only the manual lists it */
	/* Stores `value`, which is NULL if there is none, in the invocation's field at `offset`.
	 * False for a bad value. */
	bool (*parse)(void *field, const char *value);
	size_t offset;
	const char *expects; /* ends the message "NAME takes ..."; NULL for "no value" */
	/* The names of the commands that take it, or NULL for all that read a source. */
	const char *commands;
	/* If set, these take it too, and alone show it in --help; the rest ignore it. */
	const char *listed_for;
	bool is_for_libfuse; /* it is passed on, and libfuse checks its value */
	bool is_read_only;   /* a mount with it cannot be written */
};

/* In the order of --help. The last has no name. */
extern const struct cli_option cli_options[];

/* NULL if there is none of that name. */
const struct cli_option *cli_option_find(const char *name);

bool cli_option_is_taken_by(const struct cli_option *option, const struct command *command);

/* Adds the lines of --help for the options of a command. */
void cli_options_add_help(struct tmt_buffer *out, const struct command *command);
