/* The commands, and the command line that they get. */
#pragma once

#include "base/arena.h"
#include "open/options.h"

/* What a command accepts beyond its operands. */
enum {
	TAKES_SOURCE_OPTIONS = 1 << 0,
	TAKES_WRITE_OPTIONS = 1 << 1, /* only for --help: the others accept and ignore them */
	TAKES_MOUNT_OPTIONS = 1 << 2,
	TAKES_JSON = 1 << 3,
	TAKES_TREE = 1 << 4,
	TAKES_NPY = 1 << 5,
	TAKES_ALIGN = 1 << 6,
	TAKES_FORCE = 1 << 7,
	TAKES_ATOL = 1 << 8,
	TAKES_SKIP_UNREADABLE = 1 << 9,
	TAKES_TENSORS_ONLY = 1 << 10,
	TAKES_KINDS = 11,
};

struct invocation {
	char **operands;
	size_t operand_count;
	struct tmt_options options;

	bool foreground;
	bool is_for_others; /* allow_other or allow_root */
	bool is_unconfined;
	const char *log_path;
	char *fuse_options; /* the list for libfuse; NULL if it is empty */

	bool as_json;
	uint64_t alignment; /* 0 if none was given */
	double tolerance;
	bool wants_help, wants_version;

	unsigned given;			  /* TAKES_* */
	const char *example[TAKES_KINDS]; /* one of each kind, for messages */
	struct tmt_arena arena;
};

/* Fails with -EINVAL for wrong usage. Reorders `argv`, and borrows from it. */
int invocation_parse(struct invocation *invocation, int argc, char **argv, struct tmt_error *err);
void invocation_free(struct invocation *invocation);

/* The option that was given though a command does not take it, or NULL. */
const char *invocation_surplus(const struct invocation *invocation, unsigned takes);

struct command {
	const char *name;
	const char *operands;
	size_t least, most; /* operands */
	unsigned takes;
	int (*run)(struct invocation *invocation); /* returns an exit status */
	const char *summary;
	const char *description; /* lines */
};

/* The first is mount. The last has no name. */
extern const struct command commands[];

int command_mount(struct invocation *invocation);
int command_unmount(struct invocation *invocation);
int command_ls(struct invocation *invocation);
int command_cat(struct invocation *invocation);
int command_extract(struct invocation *invocation);
int command_convert(struct invocation *invocation);
int command_verify(struct invocation *invocation);
int command_stats(struct invocation *invocation);
int command_diff(struct invocation *invocation);
int command_compact(struct invocation *invocation);
int command_repair(struct invocation *invocation);
