/* Opens the states of a file that -o follow watches. Each state is a container of its own. */
#pragma once

#include "format/zt/zt.h"
#include "open/container.h"

/* Gives what the states share: the options, the runtime, and the file's absolute path as the name
 * of an empty source. Its model is empty, and it keeps no file open. */
int tmt_followed_open(const char *path, const struct tmt_options *options,
		      struct tmt_container **out, struct tmt_error *err);

/* The end of the file, which each commit changes. Times are too coarse to tell commits apart. */
struct tmt_state_mark {
	uint64_t size;
	dev_t device;
	ino_t inode;
	char footer[TMT_ZT_FOOTER_MAX];
};

/* Opens the file's present state. `previous` is the state that it follows, or NULL for the first.
 * If the file has only been appended to since, the two sources get one `id`. `followed` must
 * outlive the result. A failure names the file. */
int tmt_followed_open_state(const struct tmt_container *followed,
			    const struct tmt_container *previous, struct tmt_container **out,
			    struct tmt_state_mark *mark, struct tmt_error *err);

/* Whether the path still leads to this state. It costs a few system calls. */
bool tmt_followed_state_is_current(const struct tmt_container *state,
				   const struct tmt_state_mark *mark);

/* A number that changes when the path leads to another file, or that is written. */
uint64_t tmt_followed_stamp(const struct tmt_container *followed);
