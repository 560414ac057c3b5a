/* A small process that runs one fixed command whenever it is asked to.
 *
 * The daemon cannot run programs once it is confined, so a runner is forked before that. It takes
 * nothing from us but the signal to run, holds none of our descriptors, and ends when we do. The
 * first run may prompt on the terminal; later ones have none. Not thread-safe. */
#pragma once

#include "base/buffer.h"

struct tmt_runner;

/* `arguments` and `environment` end in NULL. The program is looked for in PATH, and runs in the
 * present working directory. */
int tmt_runner_new(char *const *arguments, char *const *environment, struct tmt_runner **out,
		   struct tmt_error *err);

/* Kills a run that is under way. Takes NULL too. */
void tmt_runner_free(struct tmt_runner *runner);

/* Starts a run unless one is under way, and never waits. Returns -EINPROGRESS until the run has
 * ended, and then 0 with its standard output added to `out`, -ENOENT if there is no such program,
 * or another error that quotes a line of its standard error. */
int tmt_runner_poll(struct tmt_runner *runner, struct tmt_buffer *out, struct tmt_error *err);
