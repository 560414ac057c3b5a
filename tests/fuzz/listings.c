/* What S3 and the hub answer, and the user's settings files. The linker puts the input in the place
 * of both, so nothing is sent, no file is read and no program is run. A credential program's
 * output is the next answer.
 *
 * The input is the settings, and then each answer behind the word <ANSWER>: three digits of status,
 * header lines, an empty line, and the body. */
#include "fuzz.h"
#include "source/remote/cache/cache_space.h"
#include "source/remote/http/version.h"
#include "source/remote/s3/runner.h"
#include "source/remote/service.h"

#define NEXT "<ANSWER>"

static struct tmt_span settings, answers;

int __wrap_tmt_read_settings(const char *path, struct tmt_buffer *out, struct tmt_error *err);
int __wrap_tmt_http_get(struct tmt_http *http, const struct tmt_credentials *credentials,
			const struct tmt_request *request, struct tmt_reply *reply,
			struct tmt_error *err);
int __wrap_tmt_http_back_off(struct tmt_http *http, struct tmt_retries *retries,
			     const struct tmt_request *request, const struct tmt_reply *reply,
			     struct tmt_error *err);
int __wrap_tmt_runner_new(char *const *arguments, char *const *environment, struct tmt_runner **out,
			  struct tmt_error *err);
int __wrap_tmt_runner_poll(struct tmt_runner *runner, struct tmt_buffer *out,
			   struct tmt_error *err);
void __wrap_tmt_runner_free(struct tmt_runner *runner);
int __wrap_tmt_cache_space_open(struct tmt_cache_space *space, const char *parent, uint64_t limit,
				struct tmt_error *err);

/* Takes all up to the word and the word too, and returns the former. */
static struct tmt_span take_until(struct tmt_span *text, const char *word)
{
	const char *found = memmem(text->bytes, text->len, word, strlen(word));
	struct tmt_span before = { text->bytes, found ? (size_t)(found - text->bytes) : text->len };
	*text = tmt_span_after(*text, found ? before.len + strlen(word) : text->len);
	return before;
}

int __wrap_tmt_read_settings(const char *path, struct tmt_buffer *out, struct tmt_error *err)
{
	tmt_buffer_add_span(out, settings);
	return 0;
}

int __wrap_tmt_runner_new(char *const *arguments, char *const *environment, struct tmt_runner **out,
			  struct tmt_error *err)
{
	PROMISE(arguments[0]);
	*out = (struct tmt_runner *)&settings;
	return 0;
}

int __wrap_tmt_runner_poll(struct tmt_runner *runner, struct tmt_buffer *out, struct tmt_error *err)
{
	tmt_buffer_add_span(out, take_until(&answers, NEXT));
	return 0;
}

void __wrap_tmt_runner_free(struct tmt_runner *runner)
{
}

static void read_as_range(const struct tmt_reply *reply)
{
	struct tmt_error err;
	struct tmt_served_range answer;
	tmt_reply_quota_reset(reply);
	tmt_reply_retry_after(reply);
	if (tmt_served_range_read(reply, 5, &answer, &err) < 0)
		return;
	PROMISE(answer.is_whole || tmt_within(answer.offset, answer.len, answer.version.size));
	PROMISE(!tmt_version_is_unique(&answer.version, reply) || answer.version.etag[0] ||
		answer.version.modified);
}

int __wrap_tmt_http_get(struct tmt_http *http, const struct tmt_credentials *credentials,
			const struct tmt_request *request, struct tmt_reply *reply,
			struct tmt_error *err)
{
	struct tmt_span body = take_until(&answers, NEXT);
	uint64_t status;
	reply->status = 0;
	reply->headers.len = reply->error_body.len = 0;
	if (body.len < 3 || !tmt_span_to_u64((struct tmt_span){ body.bytes, 3 }, &status))
		return tmt_fail(err, EIO, "no answer came");
	reply->status = (long)status;
	tmt_buffer_add_span(&reply->headers, take_until(&body, "\n\n"));
	tmt_buffer_add_byte(&reply->headers, '\n');
	read_as_range(reply);
	if (status < 300)
		return request->take(request->context, body, err);
	tmt_buffer_add_span(&reply->error_body, body);
	return tmt_fail(err, status == 404 ? ENOENT : EACCES, "it was refused");
}

int __wrap_tmt_http_back_off(struct tmt_http *http, struct tmt_retries *retries,
			     const struct tmt_request *request, const struct tmt_reply *reply,
			     struct tmt_error *err)
{
	return 0;
}

int __wrap_tmt_cache_space_open(struct tmt_cache_space *space, const char *parent, uint64_t limit,
				struct tmt_error *err)
{
	*space = (struct tmt_cache_space){ .directory = -1, .usage_fd = -1 };
	return 0;
}

bool fuzz_listings(struct tmt_span input)
{
	struct tmt_error err = { "" };
	struct tmt_service *service;
	static struct tmt_disk_cache *cache; /* keeps nothing */
	PROMISE(cache || tmt_disk_cache_new(NULL, 0, &cache, &err) == 0);
	answers = input;
	settings = take_until(&answers, NEXT);
	if (tmt_service_new(tmt_span_starts(settings, "hf") ? "hf://owner/model" : "s3://bucket",
			    cache, &service, &err) < 0)
		return true;
	TMT_CLEANUP(tmt_listing_free) struct tmt_listing listing = { 0 };
	int rc = service->type->list(service, input.len % 4 ? "d" : "", &listing, &err);
	PROMISE(rc == 0 || err.text[0]);
	for (size_t i = 0; i < TMT_ITEM_COUNT(&listing.entries, struct tmt_listing_entry); i++)
		PROMISE(TMT_ITEMS(&listing.entries, struct tmt_listing_entry)[i].size <= INT64_MAX);
	tmt_service_free(service);
	return true;
}
