#include "source/remote/s3/aws_settings.h"

#include "source/environment.h"
#include "source/remote/text.h"

/* A profile's section in each of the two files. */
struct sections {
	struct tmt_aws_section credentials, config;
};

static const char *absolute_path(struct tmt_arena *arena, const char *path)
{
	bool is_relative = *path != '/' && strncmp(path, "~/", 2) != 0;
	TMT_AUTOFREE char *here = is_relative ? getcwd(NULL, 0) : NULL;
	return here ? tmt_arena_printf(arena, "%s/%s", here, path) : path;
}

int tmt_aws_profile_find(struct tmt_arena *arena, struct tmt_aws_profile *out,
			 struct tmt_error *err)
{
	const char *config = TMT_VARIABLE("AWS_CONFIG_FILE");
	const char *credentials = TMT_VARIABLE("AWS_SHARED_CREDENTIALS_FILE");
	out->name = TMT_VARIABLE("AWS_PROFILE", "AWS_DEFAULT_PROFILE") ?: "default";
	out->config_path = absolute_path(arena, config ?: "~/.aws/config");
	out->credentials_path = absolute_path(arena, credentials ?: "~/.aws/credentials");
	return out->config_path && out->credentials_path ? 0 : tmt_fail_memory(err);
}

static const char *setting(const struct sections *profile, const char *key)
{
	return tmt_aws_section_get(profile->credentials, key) ?:
		       tmt_aws_section_get(profile->config, key);
}

static const char *variable_or_setting(const char *name, const struct sections *profile,
				       const char *key)
{
	return TMT_VARIABLE(name) ?: setting(profile, key);
}

static const char *find_endpoint(const struct sections *profile)
{
	if (tmt_is_yes(variable_or_setting("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", profile,
					   "ignore_configured_endpoint_urls")))
		return NULL;
	const char *found = TMT_VARIABLE("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
	struct tmt_aws_section services = { profile->config.file, "services",
					    setting(profile, "services") };
	if (!found && services.name)
		found = tmt_aws_section_get(services, "s3.endpoint_url");
	return found ?: setting(profile, "endpoint_url");
}

static bool take_keys(struct tmt_aws_section section, enum tmt_aws_place place,
		      struct tmt_aws_settings *out)
{
	if (!(out->keys.id = tmt_aws_section_get(section, "aws_access_key_id")))
		return false;
	out->keys.secret = tmt_aws_section_get(section, "aws_secret_access_key");
	out->keys.token = tmt_aws_section_get(section, "aws_security_token") ?:
				  tmt_aws_section_get(section, "aws_session_token");
	out->keys_place = place;
	return true;
}

static const char *find_role_or_sso(const struct sections *profile)
{
	static const char *const keys[] = { "role_arn", "web_identity_token_file", "sso_account_id",
					    "sso_role_name" };
	for (size_t i = 0; i < TMT_COUNT(keys); i++)
		if (setting(profile, keys[i]))
			return keys[i];
	return TMT_VARIABLE("AWS_WEB_IDENTITY_TOKEN_FILE") ? "AWS_WEB_IDENTITY_TOKEN_FILE" : NULL;
}

/* The first source that is configured is the only one used, even if it then fails. */
static void find_keys(const struct sections *profile, struct tmt_aws_settings *out)
{
	if ((out->keys.id = TMT_VARIABLE("AWS_ACCESS_KEY_ID"))) {
		out->keys.secret = TMT_VARIABLE("AWS_SECRET_ACCESS_KEY");
		out->keys.token = TMT_VARIABLE("AWS_SECURITY_TOKEN", "AWS_SESSION_TOKEN");
		out->keys_place = TMT_AWS_IN_ENVIRONMENT;
		return;
	}
	if ((out->needs_cli_for = find_role_or_sso(profile)) ||
	    take_keys(profile->credentials, TMT_AWS_IN_CREDENTIALS, out))
		return;
	if (setting(profile, "login_session")) {
		out->needs_cli_for = "login_session";
		return;
	}
	if ((out->credential_process = setting(profile, "credential_process")) ||
	    take_keys(profile->config, TMT_AWS_IN_CONFIG, out))
		return;
	/* SSO without an account gives no keys, but the CLI explains that better than S3 would. */
	out->needs_cli_for = setting(profile, "sso_session")   ? "sso_session" :
			     setting(profile, "sso_start_url") ? "sso_start_url" :
								 NULL;
}

int tmt_aws_settings_read(const struct tmt_aws_profile *profile, struct tmt_aws_settings *out,
			  struct tmt_error *err)
{
	TMT_TRY(tmt_aws_file_read(profile->config_path, &out->config, err));
	TMT_TRY(tmt_aws_file_read(profile->credentials_path, &out->credentials, err));
	struct sections sections = { .credentials = { &out->credentials, NULL, profile->name },
				     .config = { &out->config, "profile", profile->name } };
	if (strcmp(profile->name, "default") != 0 &&
	    !tmt_aws_section_exists(sections.credentials) &&
	    !tmt_aws_section_exists(sections.config))
		return tmt_fail(err, EINVAL, "there is no AWS profile '%s'", profile->name);

	out->region =
		TMT_VARIABLE("AWS_REGION", "AWS_DEFAULT_REGION") ?: setting(&sections, "region");
	out->region = out->region ?: "us-east-1";
	out->endpoint = find_endpoint(&sections);
	out->ca_bundle = variable_or_setting("AWS_CA_BUNDLE", &sections, "ca_bundle");
	out->addressing_style = setting(&sections, "s3.addressing_style");
	out->uses_fips = tmt_is_yes(
		variable_or_setting("AWS_USE_FIPS_ENDPOINT", &sections, "use_fips_endpoint"));
	out->uses_dual_stack =
		tmt_is_yes(setting(&sections, "s3.use_dualstack_endpoint") ?:
				   variable_or_setting("AWS_USE_DUALSTACK_ENDPOINT", &sections,
						       "use_dualstack_endpoint"));
	if (!tmt_is_yes(TMT_VARIABLE("AWS_NO_SIGN_REQUEST")))
		find_keys(&sections, out);
	if (out->keys.id && !out->keys.secret)
		return tmt_fail(err, EINVAL,
				"there is an AWS access key, but no secret key with it");
	return 0;
}

void tmt_aws_settings_free(struct tmt_aws_settings *settings)
{
	tmt_aws_file_free(&settings->config);
	tmt_aws_file_free(&settings->credentials);
}
