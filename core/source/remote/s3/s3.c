/* s3://BUCKET/KEY, at Amazon or at any endpoint with the same interface. */
#include "source/remote/s3/aws_keys.h"
#include "source/remote/s3/sigv4.h"
#include "source/remote/service.h"
#include "source/remote/text.h"
#include "source/url.h"

#include <arpa/inet.h>

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._"

/* Each move to another region leaves its strings in the arena. */
enum { MAX_MOVES = 100 };

struct s3 {
	struct tmt_service service;
	struct tmt_aws_profile profile;
	struct tmt_aws_settings settings;
	struct tmt_aws_keyring *keyring; /* NULL if requests go unsigned */
	const char *bucket;

	/* The server may send us to another region at any time. */
	pthread_mutex_t lock; /* for a move, and the arena */
	unsigned moves;
	const char *_Atomic region;
	const char *_Atomic bucket_url; /* with no slash at its end */
};

static bool consists_of(const char *text, const char *characters)
{
	return *text && text[strspn(text, characters)] == '\0';
}

/* An IP address has no names below it. */
static bool is_numeric_host(const char *authority)
{
	char host[INET_ADDRSTRLEN] = "";
	size_t len = strcspn(authority, ":");
	memcpy(host, authority, len < sizeof(host) ? len : 0);
	return *authority == '[' || inet_aton(host, &(struct in_addr){ 0 });
}

static void add_bucket_url(const struct s3 *s3, const char *region, struct tmt_buffer *out)
{
	const struct tmt_aws_settings *settings = &s3->settings;
	const char *endpoint = settings->endpoint, *host = endpoint ? tmt_url_host(endpoint) : NULL;
	const char *style = settings->addressing_style ?: "auto";
	/* Certificates do not cover a bucket with dots as part of the host's name. */
	bool is_in_host = consists_of(s3->bucket, HOST_CHARACTERS) &&
			  (endpoint ? strcmp(style, "virtual") == 0 && !is_numeric_host(host) :
				      strcmp(style, "path") != 0);
	tmt_buffer_add_span(out, endpoint ?
					 (struct tmt_span){ endpoint, (size_t)(host - endpoint) } :
					 TMT_SPAN("https://"));
	if (is_in_host)
		tmt_buffer_printf(out, "%s.", s3->bucket);
	if (endpoint)
		tmt_buffer_add_string(out, host);
	else
		tmt_buffer_printf(out, "s3%s%s.%s.amazonaws.com%s",
				  settings->uses_fips ? "-fips" : "",
				  settings->uses_dual_stack ? ".dualstack" : "", region,
				  strncmp(region, "cn-", 3) == 0 ? ".cn" : "");
	if (!is_in_host)
		tmt_buffer_printf(out, "/%s", s3->bucket);
}

static int move_to_region(struct s3 *s3, struct tmt_span name, struct tmt_error *err)
{
	struct tmt_service *service = &s3->service;
	TMT_LOCKED(&s3->lock);
	if (s3->region && tmt_span_is(name, s3->region))
		return 0;
	if (++s3->moves > MAX_MOVES)
		return tmt_fail(err, EIO, "the server keeps changing the bucket's region");
	const char *region = tmt_arena_copy(&service->arena, name).bytes, *bucket_url;
	if (!region)
		return tmt_fail_memory(err);
	if (!consists_of(region, NAME_CHARACTERS))
		return tmt_fail(err, EINVAL, "'%s' is not an AWS region", TMT_SHOW(name));
	TMT_BUFFER(url);
	add_bucket_url(s3, region, &url);
	TMT_TRY(tmt_service_keep(service, &url, &bucket_url, err));
	TMT_TRY(tmt_service_connect(service, bucket_url, s3->settings.ca_bundle, err));
	s3->bucket_url = bucket_url;
	s3->region = region;
	return 0;
}

static int s3_start(struct tmt_service *service, const char *url, struct tmt_error *err)
{
	struct s3 *s3 = (struct s3 *)service;
	struct tmt_aws_settings *settings = &s3->settings;
	pthread_mutex_init(&s3->lock, NULL);
	const char *rest = url + strlen("s3://");
	size_t len = strcspn(rest, "/");
	s3->bucket = tmt_arena_copy(&service->arena, (struct tmt_span){ rest, len }).bytes;
	service->prefix = tmt_arena_printf(&service->arena, "s3://%.*s/", (int)len, rest);
	if (!s3->bucket || !service->prefix)
		return tmt_fail_memory(err);
	if (!consists_of(s3->bucket, NAME_CHARACTERS))
		return tmt_fail(
			err, EINVAL,
			"write it as s3://BUCKET/KEY; keys come from AWS_ACCESS_KEY_ID or ~/.aws");
	TMT_TRY(tmt_service_set_path(service, rest + len + (rest[len] == '/'), err));

	TMT_TRY(tmt_aws_profile_find(&service->arena, &s3->profile, err));
	TMT_TRY(tmt_aws_settings_read(&s3->profile, settings, err));
	if (settings->endpoint)
		TMT_TRY(tmt_service_keep_endpoint(service, settings->endpoint, &settings->endpoint,
						  err));
	TMT_TRY(move_to_region(s3, tmt_span_of(settings->region), err));
	return tmt_aws_keyring_new(&s3->profile, settings, &s3->keyring, err);
}

static void s3_stop(struct tmt_service *service)
{
	struct s3 *s3 = (struct s3 *)service;
	tmt_aws_keyring_free(s3->keyring);
	tmt_aws_settings_free(&s3->settings);
}

static void s3_add_url(const struct tmt_service *service, const char *path, struct tmt_buffer *out)
{
	tmt_buffer_printf(out, "%s/", ((const struct s3 *)service)->bucket_url);
	tmt_url_add_encoded(out, path, "/");
}

/* A listing in progress. */
struct pages {
	const struct s3 *s3;
	struct tmt_listing *out;
	struct tmt_buffer prefix;
	struct tmt_buffer token; /* for the next page */
	bool exists;

	/* Of the page being read. */
	bool is_listing, is_encoded, is_truncated;
	struct tmt_buffer key;
	struct tmt_listing_entry entry;
};

static void add_page_url(void *context, struct tmt_buffer *out)
{
	struct pages *pages = context;
	tmt_buffer_printf(out, "%s/?", pages->s3->bucket_url);
	if (pages->token.len > 0) {
		tmt_buffer_add_string(out, "continuation-token=");
		tmt_url_add_encoded(out, tmt_buffer_string(&pages->token), "");
		tmt_buffer_add_byte(out, '&');
	}
	tmt_buffer_add_string(out, "delimiter=%2F&encoding-type=url&list-type=2");
	if (pages->prefix.len > 0) {
		tmt_buffer_add_string(out, "&prefix=");
		tmt_url_add_encoded(out, tmt_buffer_string(&pages->prefix), "");
	}
}

#define RESULT "/ListBucketResult"

/* Reads how the page is encoded and whether more follow. It is a separate pass over the XML, since
 * these elements may come after the keys. */
static int read_summary(void *context, const char *path, struct tmt_span text,
			struct tmt_error *err)
{
	struct pages *pages = context;
	if (strcmp(path, RESULT) == 0)
		pages->is_listing = true;
	else if (strcmp(path, RESULT "/EncodingType") == 0)
		pages->is_encoded = tmt_span_is(text, "url");
	else if (strcmp(path, RESULT "/IsTruncated") == 0)
		pages->is_truncated = tmt_span_is(tmt_span_trim(text), "true");
	else if (strcmp(path, RESULT "/NextContinuationToken") == 0)
		tmt_buffer_add_span(&pages->token, text);
	return tmt_buffer_check(&pages->token, err);
}

static int add_entry(struct pages *pages, bool is_directory, struct tmt_error *err)
{
	TMT_ARENA(arena);
	TMT_TRY(tmt_buffer_check(&pages->key, err));
	struct tmt_span key = tmt_buffer_span(&pages->key);
	if (pages->is_encoded) {
		for (size_t i = 0; i < key.len; i++)
			if (key.bytes[i] == '+')
				pages->key.bytes[i] = ' ';
		const char *decoded = tmt_url_decode(&arena, key);
		if (!decoded)
			return tmt_fail_memory(err);
		key = tmt_span_of(decoded);
	}
	if (!tmt_span_starts(key, tmt_buffer_string(&pages->prefix)))
		return tmt_fail(err, EIO, "the server lists '%s', which was not asked for",
				TMT_SHOW(key));
	struct tmt_span name = tmt_span_after(key, pages->prefix.len);
	struct tmt_listing_entry entry = pages->entry;
	pages->entry = (struct tmt_listing_entry){ 0 };
	pages->key.len = 0;
	pages->exists = true;
	/* Consoles mark a folder with an empty object of its name. */
	if (name.len == 0 && entry.size == 0)
		return 0;
	if (is_directory || (tmt_span_ends(name, "/") && entry.size == 0)) {
		name.len -= tmt_span_ends(name, "/");
		entry = (struct tmt_listing_entry){ .is_directory = true,
						    .mtime = pages->s3->service.mtime };
	}
	return tmt_listing_add(pages->out, name, entry, err);
}

static int read_entries(void *context, const char *path, struct tmt_span text,
			struct tmt_error *err)
{
	struct pages *pages = context;
	if (strcmp(path, RESULT "/Contents/Key") == 0 ||
	    strcmp(path, RESULT "/CommonPrefixes/Prefix") == 0)
		tmt_buffer_add_span(&pages->key, text);
	else if (strcmp(path, RESULT "/Contents/LastModified") == 0)
		pages->entry.mtime.tv_sec = tmt_parse_iso_time(text);
	else if (strcmp(path, RESULT "/Contents/Size") == 0 &&
		 !tmt_span_to_u64(text, &pages->entry.size))
		return tmt_fail(err, EIO, "the server lists a size of '%s'", TMT_SHOW(text));
	else if (strcmp(path, RESULT "/Contents") == 0)
		return add_entry(pages, false, err);
	else if (strcmp(path, RESULT "/CommonPrefixes") == 0)
		return add_entry(pages, true, err);
	return 0;
}

static int read_pages(struct tmt_service *service, struct pages *pages, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(&pages->prefix, err));
	for (int page = 0; page < TMT_MAX_LISTING_PAGES; page++) {
		TMT_BUFFER(body);
		TMT_REPLY(reply);
		TMT_TRY(tmt_service_get_document(service, add_page_url, pages, &body, &reply, err));
		pages->token.len = 0;
		pages->is_listing = pages->is_encoded = pages->is_truncated = false;
		TMT_TRY(tmt_xml_walk(tmt_buffer_span(&body), read_summary, pages, err));
		if (!pages->is_listing)
			return tmt_fail(err, EIO, "the server's answer is not a list of objects");
		TMT_TRY(tmt_xml_walk(tmt_buffer_span(&body), read_entries, pages, err));
		if (!pages->is_truncated)
			return pages->exists ? 0 :
					       tmt_fail(err, ENOENT, "no object has this prefix");
		if (pages->token.len == 0)
			return tmt_fail(err, EIO, "the server cuts its listing short");
	}
	return tmt_fail(err, EIO, "the server's listing does not end");
}

static int s3_list(struct tmt_service *service, const char *path, struct tmt_listing *out,
		   struct tmt_error *err)
{
	struct pages pages = { .s3 = (struct s3 *)service, .out = out, .exists = !*path };
	if (*path)
		tmt_buffer_printf(&pages.prefix, "%s/", path);
	int rc = read_pages(service, &pages, err);
	tmt_buffer_free(&pages.prefix);
	tmt_buffer_free(&pages.token);
	tmt_buffer_free(&pages.key);
	return rc;
}

struct refusal {
	char code[TMT_SHOW_MAX], region[TMT_SHOW_MAX];
};

/* Takes only the code and region: the rest of an error body may repeat the credentials. */
static int read_refusal(void *context, const char *path, struct tmt_span text,
			struct tmt_error *err)
{
	struct refusal *refusal = context;
	if (strcmp(path, "/Error/Code") == 0)
		tmt_span_show(text, refusal->code);
	else if (strcmp(path, "/Error/Region") == 0)
		tmt_span_show(text, refusal->region);
	return 0;
}

/* The error codes for keys that have expired or been replaced. */
#define KEY_ERRORS                                                                                 \
	TMT_WORDS("ExpiredToken", "ExpiredTokenException", "InvalidAccessKeyId", "InvalidToken",   \
		  "InvalidTokenId", "SignatureDoesNotMatch", "TokenRefreshRequired")

static const char *advice_for(const struct s3 *s3, const char *code, int rc)
{
	if (strcmp(code, "InvalidObjectState") == 0)
		return "; the object is archived, and must be restored first";
	if (strcmp(code, "RequestTimeTooSkewed") == 0)
		return "; check this machine's clock";
	if (strncmp(code, "ExpiredToken", strlen("ExpiredToken")) == 0)
		return "; the keys have expired, and their source has no newer ones";
	return rc == -EACCES && !s3->keyring ?
		       " to an unsigned request; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE" :
		       "";
}

static int explain(const struct s3 *s3, const char *code, long status, int rc,
		   struct tmt_error *err)
{
	if (strcmp(code, "NoSuchBucket") == 0)
		return tmt_fail(err, ENOENT, "there is no such bucket");
	if (rc == -ENOENT)
		return tmt_fail(err, ENOENT, "there is no such object");
	if (*code && rc < 0)
		tmt_error_set(err, "the server answers %s (HTTP %ld)%s", code, status,
			      advice_for(s3, code, rc));
	return strcmp(code, "RequestTimeout") == 0 ? -EAGAIN : rc;
}

static int s3_get(struct tmt_service *service, const struct tmt_request *request,
		  struct tmt_reply *reply, struct tmt_error *err)
{
	struct s3 *s3 = (struct s3 *)service;
	TMT_ARENA(arena);
	TMT_BUFFER(headers);
	struct tmt_aws_keys keys = { 0 };
	const char *region = s3->region;
	if (s3->keyring) {
		TMT_TRY(tmt_aws_keyring_get(s3->keyring, request->cancelled, &arena, &keys, err));
		TMT_TRY(tmt_sigv4_add_headers(&headers, request->url, &keys, region, err));
	}
	struct tmt_credentials credentials = { .headers = tmt_buffer_string(&headers) };
	int rc = tmt_http_get(service->http, &credentials, request, reply, err);
	if (rc == -EINTR || reply->status < 300 || (rc == 0 && reply->location.len == 0))
		return rc;

	struct refusal refusal = { "", "" };
	struct tmt_error ignored;
	tmt_xml_walk(tmt_buffer_span(&reply->error_body), read_refusal, &refusal, &ignored);
	/* A redirect to another region is not followed, but the request signed anew for it. */
	struct tmt_span named = tmt_reply_header(reply, "x-amz-bucket-region");
	named = named.len ? named : tmt_span_of(refusal.region);
	if (named.len > 0 && !tmt_span_is(named, region) && reply->status <= 400) {
		TMT_TRY(move_to_region(s3, named, err));
		reply->is_corrected = true;
		return tmt_fail(err, EAGAIN, "the bucket is in the region %s", TMT_SHOW(named));
	}
	rc = explain(s3, refusal.code, reply->status, rc, err);
	/* Some stores answer only AccessDenied to keys that have expired. */
	bool is_blamed = tmt_find_word(tmt_span_of(refusal.code), KEY_ERRORS);
	if (rc == 0 || !s3->keyring || (!is_blamed && rc != -EACCES))
		return rc;
	int replaced =
		tmt_aws_keyring_replace(s3->keyring, &keys, is_blamed, request->cancelled, err);
	reply->is_corrected = replaced > 0;
	return replaced > 0 ? -EAGAIN : replaced < 0 ? replaced : rc;
}

const struct tmt_service_type tmt_service_s3 = {
	.scheme = "s3",
	.size = sizeof(struct s3),
	.start = s3_start,
	.add_url = s3_add_url,
	.list = s3_list,
	.get = s3_get,
	.stop = s3_stop,
};
