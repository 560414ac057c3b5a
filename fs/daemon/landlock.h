/* A wrapper for Landlock rulesets, which uses the features that the running kernel has. */
#pragma once

#include "base/util.h"

enum landlock_use {
	LANDLOCK_READ,
	LANDLOCK_RUN,
	LANDLOCK_REWRITE, /* read and write files, but make or remove no names */
	LANDLOCK_MANAGE,  /* also make, rename and remove files and directories */
};

struct landlock {
	int ruleset; /* -1 if the kernel has no Landlock */
	uint64_t handled;
};

/* Rules that allow nothing: no file, and no TCP but, if `may_connect`, outgoing connections. */
struct landlock landlock_new(bool may_connect);

/* Allows a file, or all below a directory. A path that is NULL or missing is passed over. */
void landlock_allow(const struct landlock *landlock, const char *path, enum landlock_use use);

/* Restricts the calling thread and its future children. Safe in a signal handler. */
bool landlock_enter(const struct landlock *landlock);
