/* The commands, and the command line that they get. */
#pragma once

#include "base/arena.h"
#include "open/options.h"

enum { EXIT_USAGE = 2 }; /* beside EXIT_SUCCESS and EXIT_FAILURE */

/* What a command accepts beyond its operands. */
enum {
	TAKES_SOURCE_OPTIONS = 1 << 0,
	TAKES_MOUNT_OPTIONS = 1 << 1,
	TAKES_LIST_FLAGS = 1 << 2,
};

struct invocation {
	char **operands;
	size_t operand_count;
	struct tmt_options options;

	bool foreground;
	const char *log_path;
	struct tmt_buffer fuse_options; /* for libfuse: each escaped, and followed by a comma */

	bool as_json, as_tree;
	bool wants_help, wants_version;

	unsigned used;		/* TAKES_*: the kinds of options that were given */
	const char *example[3]; /* one of each kind, for messages */
	struct tmt_arena arena;
};

/* Fails with -EINVAL for wrong usage. Reorders `argv`, and borrows from it. */
int invocation_parse(struct invocation *invocation, int argc, char **argv, struct tmt_error *err);
void invocation_free(struct invocation *invocation);

/* The option that was given though a command does not take it, or NULL. */
const char *invocation_surplus(const struct invocation *invocation, unsigned takes);

/* Adds NAME or NAME=VALUE to the options for libfuse. */
void invocation_add_fuse_option(struct invocation *invocation, const char *name, const char *value);

/* Each returns an exit status. */
int command_mount(struct invocation *invocation);
int command_unmount(struct invocation *invocation);
int command_ls(struct invocation *invocation);
int command_cat(struct invocation *invocation);
int command_compact(struct invocation *invocation);
int command_repair(struct invocation *invocation);
