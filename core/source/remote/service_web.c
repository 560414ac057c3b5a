/* http:// and https://. The files beside the URL are asked for with its query, which may be what
 * grants access to them. */
#include "source/remote/service.h"
#include "source/url.h"

struct web {
	struct tmt_service service;
	const char *directory, *file, *query; /* the URL in three, without user and password */
};

static int keep_decoded(struct tmt_service *service, struct tmt_span text, const char **out,
			struct tmt_error *err)
{
	TMT_BUFFER(decoded);
	tmt_url_add_decoded(&decoded, text);
	return tmt_service_keep(service, &decoded, out, err);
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

static int read_user(struct tmt_service *service, struct tmt_span user, struct tmt_error *err)
{
	const char *colon = memchr(user.bytes, ':', user.len);
	size_t len = colon ? (size_t)(colon - user.bytes) : user.len;
	TMT_TRY(keep_decoded(service, tmt_span_after(user, len + (colon != NULL)),
			     &service->credentials.password, err));
	return keep_decoded(service, (struct tmt_span){ user.bytes, len },
			    &service->credentials.user, err);
}

static int web_start(struct tmt_service *service, const char *url, struct tmt_error *err)
{
	struct web *web = (struct web *)service;
	const char *authority = strstr(url, "://") + 3, *host = tmt_url_host(url);
	if (host > authority)
		TMT_TRY(read_user(service,
				  (struct tmt_span){ authority, (size_t)(host - 1 - authority) },
				  err));
	service->credentials.may_use_netrc = host == authority;

	const char *path = host + strcspn(host, "/?#"), *query = path + strcspn(path, "?#");
	const char *slash = memrchr(path, '/', (size_t)(query - path));
	const char *file = slash ? slash + 1 : query, *folders;
	if (file == query && *query != '?')
		return tmt_fail(err, EISDIR,
				"HTTP has no directories; name a file or a shard index");
	TMT_TRY(keep_tidied(service, path, (size_t)(file - path), &folders, err));
	TMT_TRY(keep_tidied(service, file, (size_t)(query - file), &web->file, err));
	TMT_TRY(keep_tidied(service, query, strcspn(query, "#"), &web->query, err));
	web->directory = tmt_arena_printf(&service->arena, "%.*s%.*s%s", (int)(authority - url),
					  url, (int)(path - host), host, slash ? folders : "/");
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
	/* A signature may cover the very spelling. */
	if (strcmp(path, service->path) == 0)
		tmt_buffer_add_string(out, web->file);
	else
		tmt_url_add_encoded(out, path, "/");
	tmt_buffer_add_string(out, web->query);
}

static int web_explain(struct tmt_service *service, const struct tmt_reply *reply, int rc,
		       struct tmt_error *err)
{
	if (reply->status == 401 && !service->credentials.user)
		tmt_error_set(err,
			      "it needs a user and a password (HTTP 401); put them in ~/.netrc");
	else if (rc == -EACCES && *((struct web *)service)->query)
		tmt_error_set(err, "access is denied (HTTP %ld); a signed address may have expired",
			      reply->status);
	return rc;
}

#define WEB(name)                                                                                  \
	{                                                                                          \
		.scheme = (name), .size = sizeof(struct web), .start = web_start,                  \
		.add_url = web_add_url, .explain = web_explain                                     \
	}

const struct tmt_service_type tmt_service_http = WEB("http"), tmt_service_https = WEB("https");
