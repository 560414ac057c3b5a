/* The files are read by hand because they are not quite INI: an indented line belongs to the key
 * above it. */
#include "source/remote/aws_settings.h"

#include "base/log.h"
#include "source/remote/environment.h"

#include <ctype.h>

struct files {
	struct tmt_arena *arena;
	struct tmt_buffer config, credentials;
	const char *profile;
	bool lacks_memory;
};

static struct tmt_span take_line(struct tmt_span *text)
{
	const char *end = memchr(text->bytes, '\n', text->len);
	struct tmt_span line = { text->bytes, end ? (size_t)(end - text->bytes) : text->len };
	*text = tmt_span_after(*text, line.len + (end != NULL));
	return line;
}

static bool is_heading_of(struct tmt_span line, const char *kind, const char *name)
{
	const char *end = memchr(line.bytes, ']', line.len);
	if (!end)
		return false;
	line = tmt_span_trim((struct tmt_span){ line.bytes + 1, (size_t)(end - line.bytes - 1) });
	return tmt_span_starts(line, kind) &&
	       tmt_span_is(tmt_span_trim(tmt_span_after(line, strlen(kind))), name);
}

/* The lines under "[KIND NAME]", or an absent span. */
static struct tmt_span section(const struct tmt_buffer *file, const char *kind, const char *name)
{
	struct tmt_span found = TMT_NO_SPAN;
	for (struct tmt_span rest = tmt_span_trim_text(tmt_buffer_span(file)); rest.len > 0;) {
		struct tmt_span line = tmt_span_trim(take_line(&rest));
		if (!tmt_span_starts(line, "["))
			continue;
		if (found.bytes)
			return (struct tmt_span){ found.bytes, (size_t)(line.bytes - found.bytes) };
		if (is_heading_of(line, kind, name))
			found = rest;
	}
	return found;
}

/* The value of `key`, which is indented under "`parent` =" unless that is "". NULL for none. */
static const char *value_in(struct files *files, struct tmt_span lines, const char *parent,
			    const char *key)
{
	struct tmt_span above = TMT_SPAN("");
	while (lines.len > 0) {
		struct tmt_span line = take_line(&lines);
		const char *equals = memchr(line.bytes, '=', line.len);
		if (!equals)
			continue;
		size_t before = (size_t)(equals - line.bytes);
		struct tmt_span name = tmt_span_trim((struct tmt_span){ line.bytes, before });
		struct tmt_span value = tmt_span_trim(tmt_span_after(line, before + 1));
		if (tmt_span_starts(name, "#") || tmt_span_starts(name, ";"))
			continue;
		if (!isblank((uint8_t)*line.bytes))
			above = value.len == 0 ? name : TMT_SPAN("");
		if (value.len > 0 && tmt_span_is(above, parent) && tmt_span_is(name, key)) {
			const char *copy = tmt_arena_copy(files->arena, value).bytes;
			files->lacks_memory |= !copy;
			return copy;
		}
	}
	return NULL;
}

static struct tmt_span in_credentials(const struct files *files)
{
	return section(&files->credentials, "", files->profile);
}

static struct tmt_span in_config(const struct files *files)
{
	struct tmt_span found = section(&files->config, "profile ", files->profile);
	return found.bytes || strcmp(files->profile, "default") != 0 ?
		       found :
		       section(&files->config, "", "default");
}

static const char *setting(struct files *files, const char *key)
{
	return value_in(files, in_credentials(files), "", key) ?:
		       value_in(files, in_config(files), "", key);
}

static bool is_yes(const char *value)
{
	return value && (strcasecmp(value, "true") == 0 || strcasecmp(value, "yes") == 0 ||
			 strcmp(value, "1") == 0);
}

static const char *find_endpoint(struct files *files)
{
	if (is_yes(TMT_VARIABLE("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") ?:
			   setting(files, "ignore_configured_endpoint_urls")))
		return NULL;
	const char *found = TMT_VARIABLE("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL");
	const char *services = setting(files, "services");
	if (!found && services)
		found = value_in(files, section(&files->config, "services ", services), "s3",
				 "endpoint_url");
	return found ?: setting(files, "endpoint_url");
}

/* The three come from one place, or none. */
static void find_keys(struct files *files, struct tmt_aws_settings *out)
{
	static const char *const indirect[] = { "role_arn", "sso_session", "sso_start_url",
						"credential_process" };
	if ((out->key_id = TMT_VARIABLE("AWS_ACCESS_KEY_ID"))) {
		out->secret = TMT_VARIABLE("AWS_SECRET_ACCESS_KEY");
		out->session_token = TMT_VARIABLE("AWS_SESSION_TOKEN");
		return;
	}
	struct tmt_span places[] = { in_credentials(files), in_config(files) };
	for (size_t i = 0; i < TMT_COUNT(places); i++)
		if ((out->key_id = value_in(files, places[i], "", "aws_access_key_id"))) {
			out->secret = value_in(files, places[i], "", "aws_secret_access_key");
			out->session_token = value_in(files, places[i], "", "aws_session_token");
			return;
		}
	for (size_t i = 0; i < TMT_COUNT(indirect); i++)
		if (setting(files, indirect[i])) {
			tmt_log(TMT_WARNING,
				"the AWS profile '%s' has %s instead of keys, so requests go unsigned; "
				"'aws configure export-credentials --format env' gives keys",
				files->profile, indirect[i]);
			return;
		}
}

static int read_all(struct files *files, struct tmt_aws_settings *out, struct tmt_error *err)
{
	TMT_TRY(tmt_read_settings(TMT_VARIABLE("AWS_CONFIG_FILE") ?: "~/.aws/config",
				  &files->config, err));
	TMT_TRY(tmt_read_settings(TMT_VARIABLE("AWS_SHARED_CREDENTIALS_FILE") ?:
										"~/.aws/credentials",
				  &files->credentials, err));
	if (strcmp(files->profile, "default") != 0 && !in_credentials(files).bytes &&
	    !in_config(files).bytes)
		return tmt_fail(err, EINVAL, "there is no AWS profile '%s'", files->profile);

	*out = (struct tmt_aws_settings){
		.region = TMT_VARIABLE("AWS_REGION", "AWS_DEFAULT_REGION") ?:
									     setting(files, "region"),
		.endpoint = find_endpoint(files),
		.authorities = TMT_VARIABLE("AWS_CA_BUNDLE") ?: setting(files, "ca_bundle"),
	};
	out->region = out->region ?: "us-east-1";
	if (!is_yes(TMT_VARIABLE("AWS_NO_SIGN_REQUEST")))
		find_keys(files, out);
	if (files->lacks_memory)
		return tmt_fail_memory(err);
	if (out->key_id && !out->secret)
		return tmt_fail(err, EINVAL,
				"there is an AWS access key, but no secret key with it");
	return 0;
}

int tmt_aws_settings_read(struct tmt_arena *arena, struct tmt_aws_settings *out,
			  struct tmt_error *err)
{
	struct files files = {
		.arena = arena,
		.profile = TMT_VARIABLE("AWS_PROFILE", "AWS_DEFAULT_PROFILE") ?: "default",
	};
	int rc = read_all(&files, out, err);
	tmt_buffer_free(&files.config);
	tmt_buffer_free(&files.credentials);
	return rc;
}
