/* The table of commands. */
#pragma once

#include "cli/invocation.h"

struct command {
	const char *name;
	const char *operands;
	size_t least, most; /* operands */
	bool reads_source;  /* and so takes the options for that */
	/* Returns an exit status, or a negative errno for the caller to report. */
	int (*run)(struct invocation *invocation, struct tmt_error *err);
	const char *summary;
	const char *description; /* lines */
	const char *heading;	 /* in --help, of the group that starts with it; or NULL */
};

/* The first is mount. The last has no name. */
extern const struct command commands[];

int command_mount(struct invocation *invocation, struct tmt_error *err);
int command_unmount(struct invocation *invocation, struct tmt_error *err);
int command_info(struct invocation *invocation, struct tmt_error *err);
int command_ls(struct invocation *invocation, struct tmt_error *err);
int command_show(struct invocation *invocation, struct tmt_error *err);
int command_cat(struct invocation *invocation, struct tmt_error *err);
int command_put(struct invocation *invocation, struct tmt_error *err);
int command_extract(struct invocation *invocation, struct tmt_error *err);
int command_convert(struct invocation *invocation, struct tmt_error *err);
int command_verify(struct invocation *invocation, struct tmt_error *err);
int command_stats(struct invocation *invocation, struct tmt_error *err);
int command_diff(struct invocation *invocation, struct tmt_error *err);
int command_log(struct invocation *invocation, struct tmt_error *err);
int command_revert(struct invocation *invocation, struct tmt_error *err);
int command_commit(struct invocation *invocation, struct tmt_error *err);
int command_compact(struct invocation *invocation, struct tmt_error *err);
int command_repair(struct invocation *invocation, struct tmt_error *err);

/* Adds what --help prints: of one command, or with NULL of the program. */
void help_add(struct tmt_buffer *out, const struct command *command);
