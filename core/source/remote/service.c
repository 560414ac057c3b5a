#include "source/remote/service.h"

#include "source/url.h"

#define MAX_DOCUMENT (64 * TMT_MIB)
enum { MAX_ENTRIES = 1000 * 1000, MAX_REDIRECTS = 10 };

/* The first that takes a URL gets it. */
static const struct tmt_service_type *const types[] = {
	&tmt_service_hub,
	&tmt_service_http,
	&tmt_service_https,
	&tmt_service_s3,
};

static const struct tmt_service_type *type_of(const char *url)
{
	size_t len = strcspn(url, ":");
	TMT_FOR_ARRAY(type, types)
		if ((strlen((*type)->scheme) == len &&
		     strncasecmp(url, (*type)->scheme, len) == 0) ||
		    ((*type)->claims && (*type)->claims(url)))
			return *type;
	return NULL;
}

int tmt_service_new(const char *url, struct tmt_disk_cache *cache, struct tmt_service **out,
		    struct tmt_error *err)
{
	const struct tmt_service_type *type = type_of(url);
	if (!type)
		return tmt_fail(err, EINVAL,
				"a URL must start with http://, https://, s3:// or hf://");
	struct tmt_service *service = calloc(1, type->size);
	if (!service)
		return tmt_fail_memory(err);
	service->type = type;
	service->cache = cache;
	service->mtime.tv_sec = time(NULL);
	int rc = type->start(service, url, err);
	if (rc < 0)
		tmt_service_free(service);
	else
		*out = service;
	return rc;
}

void tmt_service_free(struct tmt_service *service)
{
	if (!service)
		return;
	if (service->type->stop)
		service->type->stop(service);
	tmt_http_free(service->http);
	tmt_arena_free(&service->arena);
	free(service);
}

/* One step of a chain of redirects. `*is_secure` says whether the step before used https. */
static int get_once(struct tmt_service *service, const struct tmt_request *request, bool *is_secure,
		    struct tmt_reply *reply, struct tmt_error *err)
{
	TMT_URL_PARTS(url);
	if (tmt_url_parse(request->url, &url, err) < 0)
		return tmt_fail_in(err, -EIO, "a redirect or link");
	if (*is_secure && !tmt_span_starts(tmt_span_of(url.origin), "https:"))
		return tmt_fail(err, EIO, "it redirects from https to %s, which is not secure",
				url.origin);
	*is_secure = tmt_span_starts(tmt_span_of(url.origin), "https:");
	reply->is_cross_origin = strcasecmp(url.origin, service->origin) != 0;
	if (!reply->is_cross_origin)
		return service->type->get(service, request, reply, err);
	int rc = tmt_http_get(service->http, &(struct tmt_credentials){ 0 }, request, reply, err);
	if (rc == 0 || rc == -EINTR || reply->status < 300)
		return rc;
	/* A signed address may expire on its way to us, and the next attempt gets a new one. */
	return tmt_fail_in(err, rc == -EACCES ? -EAGAIN : rc, "after a redirect");
}

int tmt_service_get(struct tmt_service *service, const struct tmt_request *request,
		    struct tmt_reply *reply, struct tmt_error *err)
{
	TMT_BUFFER(url);
	struct tmt_request step = *request;
	bool is_secure = false;
	tmt_reply_free(reply);
	*reply = (struct tmt_reply){ 0 };
	if (service->is_offline)
		return tmt_fail(err, EIO, "it is not cached, and HF_HUB_OFFLINE forbids requests");
	TMT_TRY(tmt_http_await_retry_after(service->http, request, err));
	for (int redirects = 0; redirects <= MAX_REDIRECTS; redirects++) {
		TMT_TRY(get_once(service, &step, &is_secure, reply, err));
		if (reply->location.len == 0)
			return 0;
		TMT_SWAP(url, reply->location);
		step.url = tmt_buffer_string(&url);
		step.is_resolved = false;
	}
	return tmt_fail(err, EIO, "it redirects more than %d times", MAX_REDIRECTS);
}

int tmt_service_get_with_retries(struct tmt_service *service, tmt_url_maker *add_url, void *context,
				 struct tmt_request *request, struct tmt_reply *reply,
				 struct tmt_error *err)
{
	for (struct tmt_retries retries = { 0 };;) {
		TMT_BUFFER(url);
		add_url(context, &url);
		request->url = tmt_buffer_string(&url);
		TMT_TRY(tmt_buffer_check(&url, err));
		int rc = tmt_service_get(service, request, reply, err);
		if (rc != -EAGAIN)
			return rc;
		TMT_TRY(tmt_http_back_off(service->http, &retries, request, reply, err));
	}
}

int tmt_service_keep(struct tmt_service *service, const struct tmt_buffer *text, const char **out,
		     struct tmt_error *err)
{
	*out = tmt_arena_copy(&service->arena, tmt_buffer_span(text)).bytes;
	return text->failed || !*out ? tmt_fail_memory(err) : 0;
}

int tmt_service_keep_endpoint(struct tmt_service *service, const char *given, const char **out,
			      struct tmt_error *err)
{
	TMT_BUFFER(text);
	TMT_URL_PARTS(parts);
	int rc = tmt_url_parse(given, &parts, err);
	if (rc == 0 && strpbrk(given, "?#"))
		rc = tmt_fail(err, EINVAL, "it cannot have a query");
	if (rc == -EINVAL)
		return tmt_fail_in(err, rc, "the endpoint '%s'", tmt_url_add_public(&text, given));
	TMT_TRY(rc);
	tmt_buffer_add_string(&text, given);
	while (tmt_span_ends(tmt_buffer_span(&text), "/"))
		text.len--;
	return tmt_service_keep(service, &text, out, err);
}

int tmt_service_connect(struct tmt_service *service, const char *url, const char *ca_bundle,
			struct tmt_error *err)
{
	TMT_URL_PARTS(parts);
	if (!service->http)
		TMT_TRY(tmt_http_new(ca_bundle, &service->http, err));
	TMT_TRY(tmt_url_parse(url, &parts, err));
	const char *origin = tmt_arena_printf(&service->arena, "%s", parts.origin);
	if (!origin)
		return tmt_fail_memory(err);
	service->origin = origin;
	return 0;
}

int tmt_service_set_path(struct tmt_service *service, const char *path, struct tmt_error *err)
{
	struct tmt_span span = tmt_span_of(path);
	service->names_directory = span.len == 0 || tmt_span_ends(span, "/");
	span.len -= tmt_span_ends(span, "/");
	service->path = tmt_arena_copy(&service->arena, span).bytes;
	return service->path ? 0 : tmt_fail_memory(err);
}

static int take_document(void *body, struct tmt_span bytes, struct tmt_error *err)
{
	if (((struct tmt_buffer *)body)->len + bytes.len > MAX_DOCUMENT)
		return tmt_fail(err, EIO, "the server's answer is over 64 MiB long");
	tmt_buffer_add_span(body, bytes);
	return tmt_buffer_check(body, err);
}

static int begin_document(void *body, const struct tmt_reply *reply, struct tmt_error *err)
{
	((struct tmt_buffer *)body)->len = 0;
	return 0;
}

int tmt_service_get_document(struct tmt_service *service, tmt_url_maker *add_url, void *context,
			     struct tmt_buffer *body, struct tmt_reply *reply,
			     struct tmt_error *err)
{
	struct tmt_request request = { .begin = begin_document,
				       .take = take_document,
				       .context = body };
	return tmt_service_get_with_retries(service, add_url, context, &request, reply, err);
}

int tmt_listing_add(struct tmt_listing *listing, struct tmt_span name,
		    struct tmt_listing_entry entry, struct tmt_error *err)
{
	if (TMT_ITEM_COUNT(&listing->entries, struct tmt_listing_entry) == MAX_ENTRIES)
		return tmt_fail(err, EFBIG, "it has over a million entries");
	if (tmt_span_has(name, '\0') || entry.size > INT64_MAX)
		return tmt_fail(err, EIO, "the server lists '%s', which cannot be", TMT_SHOW(name));
	entry.name = tmt_arena_copy(&listing->arena, name).bytes;
	tmt_buffer_add(&listing->entries, &entry, sizeof(entry));
	return entry.name ? tmt_buffer_check(&listing->entries, err) : tmt_fail_memory(err);
}

void tmt_listing_free(struct tmt_listing *listing)
{
	tmt_buffer_free(&listing->entries);
	tmt_arena_free(&listing->arena);
}
