/* The command line, parsed. */
#pragma once

#include "daemon/daemon.h"

/* options.c says which flag or option sets each field. */
struct invocation {
	char **operands;
	size_t operand_count;
	struct tmt_options options;
	struct daemon_settings daemon;

	bool as_json, as_tree, as_npy, force, skip_unreadable, tensors_only;
	bool no_files;
	uint64_t shard_size;	   /* of --shard-size; 0 if none was given */
	uint64_t alignment;	   /* 0 if none was given */
	const char *dtype, *shape; /* as they were typed; NULL if not given */
	bool appends;
	bool has_tolerance;
	double tolerance;
	const char *state_name; /* of --name; NULL if none was given */
	bool folds, only_bad, sorts, pairs_gguf;
	/* For A and B of diff: `options`, and then --a-options or --b-options. */
	struct tmt_options side_options[2];
	struct tmt_buffer option_lists, side_lists[2]; /* const char *: as typed */
	bool wants_help, wants_version;

	struct tmt_buffer given; /* struct cli_option: those that were given */
	struct tmt_arena arena;
};

/* Fails with -EINVAL for wrong usage. Reorders `argv`, and borrows from it. */
int invocation_parse(struct invocation *invocation, int argc, char **argv, struct tmt_error *err);
/* Fills in `side_options`, settled. Fails with -EINVAL for wrong usage. */
int invocation_take_sides(struct invocation *invocation, struct tmt_error *err);

void invocation_free(struct invocation *invocation);
