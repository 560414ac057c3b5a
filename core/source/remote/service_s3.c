/* s3://BUCKET/KEY, at Amazon or at any endpoint with the same interface. libcurl signs a URL as it
 * is spelled, so paths and queries are built in the canonical form of Signature Version 4. */
#include "source/remote/aws_settings.h"
#include "source/remote/service.h"
#include "source/remote/xml.h"
#include "source/url.h"

#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-"
#define NAME_CHARACTERS HOST_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ._"

struct s3 {
	struct tmt_service service;
	struct tmt_aws_settings settings;
	const char *bucket;
	const char *bucket_url; /* with no slash at its end */
};

static bool consists_of(const char *text, const char *characters)
{
	return *text && text[strspn(text, characters)] == '\0';
}

static int aim_at_region(struct s3 *s3, const char *region, struct tmt_error *err)
{
	struct tmt_service *service = &s3->service;
	if (!consists_of(region, NAME_CHARACTERS))
		return tmt_fail(err, EINVAL, "'%s' is not an AWS region",
				TMT_SHOW(tmt_span_of(region)));
	s3->settings.region = region;
	if (s3->settings.key_id)
		service->credentials.signing_region = region;

	TMT_BUFFER(url);
	const char *domain = strncmp(region, "cn-", 3) == 0 ? "amazonaws.com.cn" : "amazonaws.com";
	if (s3->settings.endpoint)
		tmt_buffer_printf(&url, "%s/%s", s3->settings.endpoint, s3->bucket);
	else if (consists_of(s3->bucket, HOST_CHARACTERS))
		tmt_buffer_printf(&url, "https://%s.s3.%s.%s", s3->bucket, region, domain);
	else /* Amazon's certificates do not cover a name with dots. */
		tmt_buffer_printf(&url, "https://s3.%s.%s/%s", region, domain, s3->bucket);
	TMT_TRY(tmt_service_keep(service, &url, &s3->bucket_url, err));
	return tmt_service_connect(service, s3->bucket_url, s3->settings.authorities, err);
}

static int s3_start(struct tmt_service *service, const char *url, struct tmt_error *err)
{
	struct s3 *s3 = (struct s3 *)service;
	struct tmt_aws_settings *settings = &s3->settings;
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

	TMT_TRY(tmt_aws_settings_read(&service->arena, settings, err));
	if (settings->endpoint)
		TMT_TRY(tmt_service_keep_endpoint(service, settings->endpoint, &settings->endpoint,
						  err));
	service->credentials.user = settings->key_id;
	service->credentials.password = settings->secret;
	if (settings->session_token)
		TMT_TRY(tmt_service_set_header(service, "x-amz-security-token: ",
					       tmt_span_of(settings->session_token), err));
	return aim_at_region(s3, settings->region, err);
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
	struct tmt_remote_entry entry;
};

static void add_page_url(const void *context, struct tmt_buffer *out)
{
	struct pages *pages = (struct pages *)context;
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

/* A pass of its own, since these may come after the keys. */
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
	TMT_BUFFER(decoded);
	TMT_TRY(tmt_buffer_check(&pages->key, err));
	struct tmt_span key = tmt_buffer_span(&pages->key);
	if (pages->is_encoded) {
		for (size_t i = 0; i < key.len; i++)
			if (key.bytes[i] == '+')
				pages->key.bytes[i] = ' ';
		tmt_url_add_decoded(&decoded, key);
		TMT_TRY(tmt_buffer_check(&decoded, err));
		key = tmt_buffer_span(&decoded);
	}
	if (!tmt_span_starts(key, tmt_buffer_string(&pages->prefix)))
		return tmt_fail(err, EIO, "the server lists '%s', which was not asked for",
				TMT_SHOW(key));
	struct tmt_span name = tmt_span_after(key, pages->prefix.len);
	struct tmt_remote_entry entry = pages->entry;
	pages->entry = (struct tmt_remote_entry){ 0 };
	pages->key.len = 0;
	pages->exists = true;
	/* Consoles mark a folder with an empty object of its name. */
	if (name.len == 0 && entry.size == 0)
		return 0;
	if (is_directory || (tmt_span_ends(name, "/") && entry.size == 0)) {
		name.len -= tmt_span_ends(name, "/");
		entry = (struct tmt_remote_entry){ .is_directory = true,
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
		pages->entry.mtime = tmt_service_parse_time(text);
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

/* The rest of a refusal may repeat the credentials. */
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

static int s3_explain(struct tmt_service *service, const struct tmt_reply *reply, int rc,
		      struct tmt_error *err)
{
	struct s3 *s3 = (struct s3 *)service;
	struct refusal refusal = { "", "" };
	struct tmt_error ignored;
	tmt_xml_walk(tmt_buffer_span(&reply->excuse), read_refusal, &refusal, &ignored);
	struct tmt_span region = tmt_reply_header(reply, "x-amz-bucket-region");
	region = region.len ? region : tmt_span_of(refusal.region);
	if (!service->is_settled && region.len > 0 && !tmt_span_is(region, s3->settings.region) &&
	    (reply->status == 301 || reply->status == 400)) {
		const char *kept = tmt_arena_copy(&service->arena, region).bytes;
		TMT_TRY(kept ? aim_at_region(s3, kept, err) : tmt_fail_memory(err));
		return tmt_fail(err, EAGAIN, "the bucket is in the region %s", kept);
	}
	if (strcmp(refusal.code, "NoSuchBucket") == 0)
		return tmt_fail(err, ENOENT, "there is no such bucket");
	if (rc == -ENOENT)
		return tmt_fail(err, ENOENT, "there is no such object");
	if (*refusal.code)
		tmt_error_set(err, "the server answers %s (HTTP %ld)%s", refusal.code,
			      reply->status,
			      rc == -EACCES && !s3->settings.key_id ?
				      " to an unsigned request; set AWS_ACCESS_KEY_ID and "
				      "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE" :
				      "");
	return strcmp(refusal.code, "RequestTimeout") == 0 ? -EAGAIN : rc;
}

const struct tmt_service_type tmt_service_s3 = {
	.scheme = "s3",
	.size = sizeof(struct s3),
	.start = s3_start,
	.add_url = s3_add_url,
	.list = s3_list,
	.explain = s3_explain,
};
