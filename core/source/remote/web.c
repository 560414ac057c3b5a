/* http:// and https://. The files beside the URL are asked for with its query, which may be what
 * grants access to them. */
#include "source/remote/service.h"
#include "source/url.h"

struct web {
	struct tmt_service service;
	struct tmt_credentials credentials;
	const char *directory, *file, *query; /* the URL in three, without user and password */
};

static int keep_decoded(struct tmt_service *service, struct tmt_span text, const char **out,
			struct tmt_error *err)
{
	return (*out = tmt_url_decode(&service->arena, text)) ? 0 : tmt_fail_memory(err);
}

/* Browsers take spaces and letters outside ASCII as they are typed, and libcurl does not. */
static int keep_tidied(struct tmt_service *service, const char *text, size_t len, const char **out,
		       struct tmt_error *err)
{
	TMT_BUFFER(tidied);
	TMT_AUTOFREE char *copy = strndup(text, len);
	if (!copy)
		return tmt_fail_memory(err);
	tmt_url_add_encoded(&tidied, copy, "%!$&'()*+,/:;=?@[]");
	return tmt_service_keep(service, &tidied, out, err);
}

/* Adds the URL without its user and password. libcurl would refuse a password that is typed with a
 * slash in it, and this way a password is exactly what messages leave out. */
static int take_credentials(struct web *web, const char *url, struct tmt_buffer *rest,
			    struct tmt_error *err)
{
	struct tmt_service *service = &web->service;
	const char *start = strstr(url, "://") + strlen("://"), *host = tmt_url_host(url);
	tmt_buffer_printf(rest, "%.*s%s", (int)(start - url), url, host);
	TMT_TRY(tmt_buffer_check(rest, err));
	web->credentials.may_use_netrc = host == start;
	if (host == start)
		return 0;
	struct tmt_span both = { start, (size_t)(host - 1 - start) };
	struct tmt_span user = { start, tmt_min(strcspn(start, ":"), both.len) };
	TMT_TRY(keep_decoded(service, user, &service->user, err));
	web->credentials.user = service->user;
	return keep_decoded(service, tmt_span_after(both, tmt_min(user.len + 1, both.len)),
			    &web->credentials.password, err);
}

static int web_start(struct tmt_service *service, const char *url, struct tmt_error *err)
{
	struct web *web = (struct web *)service;
	TMT_BUFFER(bare);
	TMT_URL_PARTS(parts);
	TMT_TRY(take_credentials(web, url, &bare, err));
	TMT_TRY(tmt_url_parse(tmt_buffer_string(&bare), &parts, err));
	const char *file = strrchr(parts.path, '/') + 1, *folders, *query = parts.query ?: "";
	if (!*file && !*query)
		return tmt_fail(err, EISDIR,
				"HTTP has no directories; name a file or a shard index");
	TMT_TRY(keep_tidied(service, parts.path, (size_t)(file - parts.path), &folders, err));
	TMT_TRY(keep_tidied(service, file, strlen(file), &web->file, err));
	TMT_TRY(keep_tidied(service, query, strlen(query), &web->query, err));
	web->directory = tmt_arena_printf(&service->arena, "%s%s", parts.origin, folders);
	if (!web->directory)
		return tmt_fail_memory(err);
	TMT_TRY(keep_decoded(service, tmt_span_of(web->directory), &service->prefix, err));
	TMT_TRY(keep_decoded(service, tmt_span_of(web->file), &service->path, err));
	return tmt_service_connect(service, web->directory, NULL, err);
}

static void web_add_url(const struct tmt_service *service, const char *path, struct tmt_buffer *out)
{
	const struct web *web = (const struct web *)service;
	tmt_buffer_add_string(out, web->directory);
	/* Keep the spelling that was given, since a signature may cover it. */
	if (strcmp(path, service->path) == 0)
		tmt_buffer_add_string(out, web->file);
	else
		tmt_url_add_encoded(out, path, "/");
	if (*web->query)
		tmt_buffer_printf(out, "?%s", web->query);
}

static int web_get(struct tmt_service *service, const struct tmt_request *request,
		   struct tmt_reply *reply, struct tmt_error *err)
{
	const struct web *web = (const struct web *)service;
	int rc = tmt_http_get(service->http, &web->credentials, request, reply, err);
	if (rc == -EACCES && reply->status == 401 && !service->user)
		tmt_error_set(err,
			      "it needs a user and a password (HTTP 401); put them in ~/.netrc");
	else if (rc == -EACCES && *web->query)
		tmt_error_set(err, "access is denied (HTTP %ld); a signed address may have expired",
			      reply->status);
	return rc;
}

#define WEB(name)                                                                                  \
	{                                                                                          \
		.scheme = (name), .size = sizeof(struct web), .start = web_start,                  \
		.add_url = web_add_url, .get = web_get                                             \
	}

const struct tmt_service_type tmt_service_http = WEB("http"), tmt_service_https = WEB("https");
