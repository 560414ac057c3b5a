/* The settings that the AWS tools take from the environment and from ~/.aws. No program is run for
 * them and no server is asked. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* All but the region may be NULL. */
struct tmt_aws_settings {
	const char *key_id, *secret, *session_token;
	const char *region;
	const char *endpoint;
	const char *authorities;
};

/* The strings belong to the environment or to `arena`. */
int tmt_aws_settings_read(struct tmt_arena *arena, struct tmt_aws_settings *out,
			  struct tmt_error *err);
