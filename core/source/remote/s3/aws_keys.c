#include "source/remote/s3/aws_keys.h"

#include "base/json.h"
#include "base/log.h"
#include "source/environment.h"
#include "source/remote/http/http.h"
#include "source/remote/s3/runner.h"
#include "source/remote/text.h"

#include <stdio.h>

#define CLI_COMMAND "aws configure export-credentials"
#define NEVER ((time_t)INT64_MAX)

enum {
	/* Before the expiry. For short-lived keys, a half and a quarter of their life instead. */
	RENEW_AHEAD_S = 10 * 60,
	RETIRE_AHEAD_S = 60,
	/* The least time between runs of the program that are unlikely to help. */
	RUN_INTERVAL_S = 10,
	POLL_MS = 5,
};

struct tmt_aws_keyring {
	const struct tmt_aws_profile *profile;
	struct tmt_runner *runner;	/* NULL unless the keys come from a program */
	char program[3 * TMT_SHOW_MAX]; /* names it in messages */
	bool is_cli;
	enum tmt_aws_place place;

	pthread_mutex_t lock; /* for the rest, and the runner; never held during a wait */
	struct tmt_aws_keys keys;
	struct tmt_arena arena; /* of the keys */
	time_t adopted_at, renew_at, retire_at;
	unsigned runs;		  /* how many have ended */
	struct tmt_error failure; /* of the last run; empty if it succeeded */
};

static bool are_same(const struct tmt_aws_keys *a, const struct tmt_aws_keys *b)
{
	return strcmp(a->id, b->id) == 0 && strcmp(a->secret, b->secret) == 0 &&
	       strcmp(a->token ?: "", b->token ?: "") == 0;
}

static int copy_keys(const struct tmt_aws_keys *keys, struct tmt_arena *arena,
		     struct tmt_aws_keys *out, struct tmt_error *err)
{
	out->id = tmt_arena_printf(arena, "%s", keys->id);
	out->secret = tmt_arena_printf(arena, "%s", keys->secret);
	out->token = keys->token ? tmt_arena_printf(arena, "%s", keys->token) : NULL;
	return out->id && out->secret && !out->token == !keys->token ? 0 : tmt_fail_memory(err);
}

static int adopt(struct tmt_aws_keyring *keyring, const struct tmt_aws_keys *keys, time_t expiry,
		 struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_aws_keys copy;
	const char *parts[] = { keys->id, keys->secret, keys->token ?: "" };
	for (size_t i = 0; i < TMT_COUNT(parts); i++)
		if (tmt_has_control_character(tmt_span_of(parts[i])))
			return tmt_fail(
				err, EINVAL,
				"the AWS keys have a line break or a control character in them");
	TMT_TRY(copy_keys(keys, &arena, &copy, err));
	keyring->keys = copy;
	TMT_SWAP(keyring->arena, arena);

	time_t now = keyring->adopted_at = time(NULL);
	uint64_t life = expiry > now ? (uint64_t)(expiry - now) : 0;
	keyring->renew_at = expiry - (time_t)tmt_min(life / 2, RENEW_AHEAD_S);
	keyring->retire_at = expiry - (time_t)tmt_min(life / 4, RETIRE_AHEAD_S);
	return 0;
}

/* NULL if the field is missing or empty. */
static const char *text_field(struct tmt_span object, const char *name, struct tmt_arena *arena,
			      bool *lacks_memory)
{
	struct tmt_span text;
	if (!tmt_cbor_text(tmt_cbor_get(object, name), &text) || text.len == 0)
		return NULL;
	const char *copy = tmt_arena_copy(arena, text).bytes;
	*lacks_memory |= !copy;
	return copy;
}

/* No message may quote the output, since it holds the keys. */
static int adopt_output(struct tmt_aws_keyring *keyring, struct tmt_span output,
			struct tmt_error *err)
{
	TMT_BUFFER(item);
	TMT_ARENA(arena);
	if (tmt_json_parse(tmt_span_trim_text(output), &item, err) < 0)
		return tmt_fail(err, EIO, "what it prints is not JSON");
	struct tmt_span object = tmt_buffer_span(&item);
	uint64_t version;
	if (!tmt_cbor_uint(tmt_cbor_get(object, "Version"), &version) || version != 1)
		return tmt_fail(err, EIO, "what it prints lacks \"Version\": 1");
	bool lacks_memory = false;
	struct tmt_aws_keys keys = { text_field(object, "AccessKeyId", &arena, &lacks_memory),
				     text_field(object, "SecretAccessKey", &arena, &lacks_memory),
				     text_field(object, "SessionToken", &arena, &lacks_memory) };
	const char *expiration = text_field(object, "Expiration", &arena, &lacks_memory);
	if (lacks_memory)
		return tmt_fail_memory(err);
	if (!keys.id || !keys.secret)
		return tmt_fail(err, EIO, "what it prints lacks AccessKeyId or SecretAccessKey");
	time_t expiry = expiration ? tmt_parse_iso_time(tmt_span_of(expiration)) : NEVER;
	if (expiry == 0)
		return tmt_fail(err, EIO, "the Expiration that it prints is not an ISO 8601 time");
	return adopt(keyring, &keys, expiry, err);
}

/* Starts a run of the program, or takes the result of one. Called with the lock. */
static void advance_run(struct tmt_aws_keyring *keyring)
{
	TMT_BUFFER(output);
	struct tmt_error *failure = &keyring->failure, why;
	int rc = tmt_runner_poll(keyring->runner, &output, &why);
	if (rc == -EINPROGRESS)
		return;
	keyring->runs++;
	*failure->text = '\0';
	if (rc == 0 && adopt_output(keyring, tmt_buffer_span(&output), &why) == 0)
		return;
	tmt_error_set(failure, "%s: %s", keyring->program,
		      rc == -ENOENT && keyring->is_cli ? "the AWS CLI is not installed" : why.text);
	time_t now = time(NULL);
	keyring->renew_at = now + RUN_INTERVAL_S;
	if (now < keyring->retire_at)
		tmt_log(TMT_WARNING, "the AWS keys expire soon, and cannot be renewed: %s",
			failure->text);
}

/* Called with the lock, which it lets go meanwhile. All who wait share one run. */
static int await_run(struct tmt_aws_keyring *keyring, const atomic_bool *cancelled,
		     struct tmt_error *err)
{
	for (unsigned runs = keyring->runs; keyring->runs == runs;) {
		advance_run(keyring);
		pthread_mutex_unlock(&keyring->lock);
		int rc = tmt_pause(POLL_MS, cancelled, err);
		pthread_mutex_lock(&keyring->lock);
		TMT_TRY(rc);
	}
	/* If fresh keys seem expired, our clock may be wrong, so let the server judge them. */
	if (!*keyring->failure.text && time(NULL) >= keyring->retire_at)
		keyring->renew_at = keyring->retire_at = time(NULL) + RUN_INTERVAL_S;
	return *keyring->failure.text ? tmt_fail(err, EIO, "%s", keyring->failure.text) : 0;
}

int tmt_aws_keyring_get(struct tmt_aws_keyring *keyring, const atomic_bool *cancelled,
			struct tmt_arena *arena, struct tmt_aws_keys *out, struct tmt_error *err)
{
	TMT_LOCKED(&keyring->lock);
	/* This may take the result of a run from long ago, so the expiry is checked afterwards. */
	if (time(NULL) >= keyring->renew_at)
		advance_run(keyring);
	if (time(NULL) >= keyring->retire_at)
		TMT_TRY(await_run(keyring, cancelled, err));
	return copy_keys(&keyring->keys, arena, out, err);
}

static int read_again(struct tmt_aws_keyring *keyring, struct tmt_error *err)
{
	TMT_AWS_SETTINGS(settings);
	/* The file may be half written, so the request is worth repeating. */
	if (tmt_aws_settings_read(keyring->profile, &settings, err) < 0)
		return tmt_fail_in(err, -EAGAIN, "the server refuses the AWS keys");
	if (settings.keys_place != keyring->place)
		return tmt_fail(
			err, EAGAIN,
			"the server refuses the AWS keys, and the profile '%s' no longer has them",
			keyring->profile->name);
	return adopt(keyring, &settings.keys, NEVER, err);
}

int tmt_aws_keyring_replace(struct tmt_aws_keyring *keyring, const struct tmt_aws_keys *refused,
			    bool is_blamed, const atomic_bool *cancelled, struct tmt_error *err)
{
	TMT_LOCKED(&keyring->lock);
	if (!are_same(&keyring->keys, refused))
		return 1;
	/* A program may give new keys at every run, and those would be denied just the same. */
	if (!keyring->runner)
		TMT_TRY(read_again(keyring, err));
	else if (is_blamed || time(NULL) >= keyring->adopted_at + RUN_INTERVAL_S)
		TMT_TRY(await_run(keyring, cancelled, err));
	return !are_same(&keyring->keys, refused);
}

/* The CLI gets our environment, less all that would send it to a metadata service. */
static void add_cli_environment(struct tmt_buffer *out)
{
	for (char **variable = environ; *variable; variable++)
		if (!tmt_span_starts(tmt_span_of(*variable), "AWS_CONTAINER_") &&
		    !tmt_span_starts(tmt_span_of(*variable), "AWS_EC2_METADATA_DISABLED="))
			tmt_buffer_add(out, variable, sizeof(*variable));
	const char *last[] = { "AWS_EC2_METADATA_DISABLED=true", NULL };
	tmt_buffer_add(out, last, sizeof(last));
}

static int start_runner(struct tmt_aws_keyring *keyring, const struct tmt_aws_settings *settings,
			struct tmt_error *err)
{
	TMT_ARENA(arena);
	TMT_BUFFER(words);
	TMT_BUFFER(environment);
	const char *profile = TMT_SHOW(tmt_span_of(keyring->profile->name));
	keyring->is_cli = settings->needs_cli_for;
	/* The arguments of a credential_process may be secret. */
	if (keyring->is_cli)
		snprintf(keyring->program, sizeof(keyring->program),
			 "the AWS profile '%s' uses %s, which needs '" CLI_COMMAND
			 "' (AWS CLI version 2)",
			 profile, settings->needs_cli_for);
	else
		snprintf(keyring->program, sizeof(keyring->program),
			 "the credential_process of the AWS profile '%s'", profile);
	const char *command = settings->credential_process ?: CLI_COMMAND " --format process";
	int rc = tmt_aws_split_words(tmt_span_of(command), &arena, &words, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", keyring->program);
	add_cli_environment(&environment);
	TMT_TRY(tmt_buffer_check(&environment, err));
	return tmt_runner_new(TMT_ITEMS(&words, char *),
			      keyring->is_cli ? TMT_ITEMS(&environment, char *) : environ,
			      &keyring->runner, err);
}

int tmt_aws_keyring_new(const struct tmt_aws_profile *profile,
			const struct tmt_aws_settings *settings, struct tmt_aws_keyring **out,
			struct tmt_error *err)
{
	if (!settings->keys.id && !settings->credential_process && !settings->needs_cli_for)
		return 0;
	struct tmt_aws_keyring *keyring = calloc(1, sizeof(*keyring));
	if (!keyring)
		return tmt_fail_memory(err);
	keyring->profile = profile;
	keyring->place = settings->keys_place;
	pthread_mutex_init(&keyring->lock, NULL);
	int rc = settings->keys.id ? adopt(keyring, &settings->keys, NEVER, err) :
				     start_runner(keyring, settings, err);
	if (rc < 0)
		tmt_aws_keyring_free(keyring);
	else
		*out = keyring;
	return rc;
}

void tmt_aws_keyring_free(struct tmt_aws_keyring *keyring)
{
	if (!keyring)
		return;
	tmt_runner_free(keyring->runner);
	tmt_arena_free(&keyring->arena);
	free(keyring);
}
