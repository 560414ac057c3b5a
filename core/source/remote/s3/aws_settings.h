/* The settings that the AWS tools take from the environment and from ~/.aws. No program is run for
 * them and no server is asked. */
#pragma once

#include "source/remote/s3/aws_file.h"

/* Which profile to read, and from where. The paths stay valid in any working directory. */
struct tmt_aws_profile {
	const char *name;
	const char *config_path, *credentials_path;
};

/* The strings belong to the environment or to `arena`. */
int tmt_aws_profile_find(struct tmt_arena *arena, struct tmt_aws_profile *out,
			 struct tmt_error *err);

struct tmt_aws_keys {
	const char *id, *secret;
	const char *token; /* NULL unless they are temporary */
};

enum tmt_aws_place {
	TMT_AWS_NOWHERE,
	TMT_AWS_IN_ENVIRONMENT,
	TMT_AWS_IN_CREDENTIALS,
	TMT_AWS_IN_CONFIG
};

/* The strings but the region may be NULL. They belong to the environment or to the files. */
struct tmt_aws_settings {
	const char *region;
	const char *endpoint;
	const char *ca_bundle;
	const char *addressing_style;
	bool uses_fips, uses_dual_stack;

	/* At most one of these three is set; with none, requests go unsigned. */
	struct tmt_aws_keys keys;
	const char *credential_process;
	const char *needs_cli_for; /* the setting, such as "role_arn" */
	enum tmt_aws_place keys_place;

	struct tmt_aws_file config, credentials;
};

/* `out` must be zeroed, and freed whatever the outcome. */
int tmt_aws_settings_read(const struct tmt_aws_profile *profile, struct tmt_aws_settings *out,
			  struct tmt_error *err);
void tmt_aws_settings_free(struct tmt_aws_settings *settings);
#define TMT_AWS_SETTINGS(name)                                                                     \
	TMT_CLEANUP(tmt_aws_settings_free) struct tmt_aws_settings name = { 0 }
