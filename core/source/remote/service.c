#include "source/remote/service.h"

#include "source/url.h"

#define MAX_DOCUMENT (64 * TMT_MIB)
enum { MAX_ENTRIES = 1000 * 1000 };

static const struct tmt_service_type *const types[] = {
	&tmt_service_http,
	&tmt_service_https,
	&tmt_service_s3,
	&tmt_service_hub,
};

static const struct tmt_service_type *type_of(const char *url)
{
	size_t len = strcspn(url, ":");
	for (size_t i = 0; i < TMT_COUNT(types); i++)
		if (strlen(types[i]->scheme) == len && strncasecmp(url, types[i]->scheme, len) == 0)
			return types[i];
	return NULL;
}

int tmt_service_new(const char *url, struct tmt_service **out, struct tmt_error *err)
{
	const struct tmt_service_type *type = type_of(url);
	if (!type)
		return tmt_fail(err, EINVAL,
				"a URL must start with http://, https://, s3:// or hf://");
	struct tmt_service *service = calloc(1, type->size);
	if (!service)
		return tmt_fail_memory(err);
	service->type = type;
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
	tmt_http_free(service->http);
	tmt_arena_free(&service->arena);
	free(service);
}

int tmt_service_get(struct tmt_service *service, const struct tmt_request *request,
		    struct tmt_reply *reply, struct tmt_error *err)
{
	int rc = tmt_http_get(service->http, &service->credentials, request, reply, err);
	if (rc == 0 || rc == -EINTR || reply->status < 300)
		return rc;
	if (!reply->is_from_elsewhere)
		return service->type->explain(service, reply, rc, err);
	/* A signed address may expire on its way to us, and the next attempt gets a new one. */
	return tmt_fail_in(err, rc == -EACCES ? -EAGAIN : rc, "after a redirect");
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
	int rc = tmt_http_add_origin(&text, given, err);
	text.len = 0;
	if (rc == -EINVAL)
		return tmt_fail_in(err, rc, "the endpoint '%s'", tmt_url_add_public(&text, given));
	TMT_TRY(rc);
	tmt_buffer_add_string(&text, given);
	while (tmt_span_ends(tmt_buffer_span(&text), "/"))
		text.len--;
	return tmt_service_keep(service, &text, out, err);
}

int tmt_service_connect(struct tmt_service *service, const char *url, const char *authorities,
			struct tmt_error *err)
{
	TMT_BUFFER(origin);
	if (!service->http)
		TMT_TRY(tmt_http_new(authorities, &service->http, err));
	TMT_TRY(tmt_http_add_origin(&origin, url, err));
	return tmt_service_keep(service, &origin, &service->credentials.origin, err);
}

int tmt_service_set_path(struct tmt_service *service, const char *path, struct tmt_error *err)
{
	struct tmt_span span = tmt_span_of(path);
	service->names_directory = span.len == 0 || tmt_span_ends(span, "/");
	span.len -= tmt_span_ends(span, "/");
	service->path = tmt_arena_copy(&service->arena, span).bytes;
	return service->path ? 0 : tmt_fail_memory(err);
}

int tmt_service_set_header(struct tmt_service *service, const char *start, struct tmt_span secret,
			   struct tmt_error *err)
{
	TMT_BUFFER(line);
	for (size_t i = 0; i < secret.len; i++)
		if ((uint8_t)secret.bytes[i] < ' ')
			return tmt_fail(err, EINVAL, "the token has a control character in it");
	tmt_buffer_add_string(&line, start);
	tmt_buffer_add_span(&line, secret);
	return tmt_service_keep(service, &line, &service->credentials.header, err);
}

static int take_document(void *body, struct tmt_span bytes, struct tmt_error *err)
{
	if (((struct tmt_buffer *)body)->len + bytes.len > MAX_DOCUMENT)
		return tmt_fail(err, EIO, "the server's answer is over 64 MiB long");
	tmt_buffer_add_span(body, bytes);
	return tmt_buffer_check(body, err);
}

int tmt_service_get_document(struct tmt_service *service, tmt_url_maker *add_url,
			     const void *context, struct tmt_buffer *body, struct tmt_reply *reply,
			     struct tmt_error *err)
{
	for (unsigned failures = 0;;) {
		TMT_BUFFER(url);
		add_url(context, &url);
		TMT_TRY(tmt_buffer_check(&url, err));
		struct tmt_request request = { .url = tmt_buffer_string(&url),
					       .take = take_document,
					       .context = body };
		body->len = 0;
		int rc = tmt_service_get(service, &request, reply, err);
		if (rc != -EAGAIN)
			return rc;
		TMT_TRY(tmt_http_back_off(service->http, &failures, &request, reply, err));
	}
}

struct timespec tmt_service_parse_time(struct tmt_span text)
{
	struct tm parts = { 0 };
	bool is_valid = text.bytes && strptime(TMT_SHOW(text), "%Y-%m-%dT%T", &parts);
	return (struct timespec){ .tv_sec = is_valid ? timegm(&parts) : 0 };
}

int tmt_listing_add(struct tmt_listing *listing, struct tmt_span name,
		    struct tmt_remote_entry entry, struct tmt_error *err)
{
	if (TMT_ITEM_COUNT(&listing->entries, struct tmt_remote_entry) == MAX_ENTRIES)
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
	*listing = (struct tmt_listing){ 0 };
}
