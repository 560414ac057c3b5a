/* The table of commands. */
#pragma once

#include "cli/invocation.h"

struct command {
	const char *name;
	const char *operands;
	size_t least, most;			   /* operands */
	bool reads_source;			   /* and so takes the options for that */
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
