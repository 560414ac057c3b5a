/* hf://[datasets/|spaces/]OWNER/REPOSITORY[@REVISION][/PATH], on the Hugging Face hub. */
#include "base/json.h"
#include "source/remote/environment.h"
#include "source/remote/service.h"
#include "source/url.h"

enum { COMMIT_DIGITS = 40 };

struct hub {
	struct tmt_service service;
	const char *endpoint;
	const char *kind;	/* "models", "datasets" or "spaces" */
	const char *repository; /* encoded */
	const char *revision;	/* as it was given */
	const char *commit;
};

static const char *take_kind(const char **rest)
{
	static const char *const kinds[] = { "models", "datasets", "spaces" };
	for (size_t i = 0; i < TMT_COUNT(kinds); i++) {
		size_t len = strlen(kinds[i]);
		if (strncmp(*rest, kinds[i], len) == 0 && (*rest)[len] == '/') {
			*rest += len + 1;
			return kinds[i];
		}
	}
	return kinds[0];
}

/* A revision ends at a slash, but for the hub's own two that have slashes in them. */
static size_t revision_length(const char *text)
{
	struct tmt_span span = tmt_span_of(text);
	size_t start = tmt_span_starts(span, "refs/pr/")      ? strlen("refs/pr/") :
		       tmt_span_starts(span, "refs/convert/") ? strlen("refs/convert/") :
								0;
	return start + strcspn(text + start, "/");
}

static int parse_url(struct hub *hub, const char *url, struct tmt_error *err)
{
	struct tmt_service *service = &hub->service;
	const char *rest = url + strlen("hf://");
	hub->kind = take_kind(&rest);
	/* The oldest repositories also answer to a name without an owner. */
	size_t len = strcspn(rest, "/@");
	if (rest[len] == '/' && rest[len + 1])
		len += 1 + strcspn(rest + len + 1, "/@");
	TMT_BUFFER(name);
	TMT_BUFFER(encoded);
	tmt_buffer_add(&name, rest, len);
	tmt_url_add_encoded(&encoded, tmt_buffer_string(&name), "/");
	TMT_TRY(tmt_buffer_check(&name, err));
	if (len == 0 || encoded.len != len || *rest == '/' || rest[len - 1] == '/' ||
	    strstr(name.bytes, ".."))
		return tmt_fail(err, EINVAL, "write it as hf://OWNER/REPOSITORY[@REVISION][/FILE]");
	TMT_TRY(tmt_service_keep(service, &encoded, &hub->repository, err));
	rest += len;

	TMT_BUFFER(revision);
	if (*rest == '@') {
		len = revision_length(++rest);
		tmt_url_add_decoded(&revision, (struct tmt_span){ rest, len });
		rest += len;
		if (len == 0)
			return tmt_fail(err, EINVAL, "a revision must follow the '@'");
	} else {
		tmt_buffer_add_string(&revision, "main");
	}
	TMT_TRY(tmt_service_keep(service, &revision, &hub->revision, err));
	service->prefix = tmt_arena_printf(&service->arena, "%.*s/", (int)(rest - url), url);
	return service->prefix ? tmt_service_set_path(service, rest + (*rest == '/'), err) :
				 tmt_fail_memory(err);
}

static int find_token(struct tmt_service *service, struct tmt_error *err)
{
	TMT_BUFFER(path);
	TMT_BUFFER(token);
	const char *given = TMT_VARIABLE("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
	const char *file = TMT_VARIABLE("HF_TOKEN_PATH"), *home = TMT_VARIABLE("HF_HOME");
	if (file) {
		tmt_buffer_add_string(&path, file);
	} else if (home) {
		tmt_buffer_printf(&path, "%s/token", home);
	} else {
		tmt_add_cache_home(&path);
		tmt_buffer_add_string(&path, "/huggingface/token");
	}
	TMT_TRY(tmt_buffer_check(&path, err));
	if (!given)
		TMT_TRY(tmt_read_settings(tmt_buffer_string(&path), &token, err));
	struct tmt_span secret =
		tmt_span_trim(given ? tmt_span_of(given) : tmt_buffer_span(&token));
	return secret.len ? tmt_service_set_header(service, "Authorization: Bearer ", secret, err) :
			    0;
}

static void add_text(const void *text, struct tmt_buffer *out)
{
	tmt_buffer_add_string(out, text);
}

static int get_json(struct hub *hub, struct tmt_buffer *url, struct tmt_buffer *item,
		    struct tmt_reply *reply, struct tmt_error *err)
{
	TMT_BUFFER(body);
	TMT_TRY(tmt_buffer_check(url, err));
	TMT_TRY(tmt_service_get_document(&hub->service, add_text, tmt_buffer_string(url), &body,
					 reply, err));
	if (tmt_json_parse(tmt_span_trim_text(tmt_buffer_span(&body)), item, err) < 0)
		return tmt_fail_in(err, -EIO, "the hub's answer is not JSON");
	return 0;
}

static bool is_commit(const char *revision)
{
	return strlen(revision) == COMMIT_DIGITS &&
	       strspn(revision, "0123456789abcdef") == COMMIT_DIGITS;
}

static int pin_commit(struct hub *hub, struct tmt_error *err)
{
	hub->commit = hub->revision;
	if (is_commit(hub->commit))
		return 0;
	TMT_BUFFER(url);
	TMT_BUFFER(item);
	TMT_REPLY(reply);
	tmt_buffer_printf(&url, "%s/api/%s/%s/revision/", hub->endpoint, hub->kind,
			  hub->repository);
	tmt_url_add_encoded(&url, hub->revision, "");
	TMT_TRY(get_json(hub, &url, &item, &reply, err));

	struct tmt_span text = TMT_SPAN("");
	tmt_cbor_text(tmt_cbor_get(tmt_buffer_span(&item), "sha"), &text);
	if (!(hub->commit = tmt_arena_copy(&hub->service.arena, text).bytes))
		return tmt_fail_memory(err);
	if (tmt_cbor_text(tmt_cbor_get(tmt_buffer_span(&item), "lastModified"), &text))
		hub->service.mtime = tmt_service_parse_time(text);
	return is_commit(hub->commit) ? 0 : tmt_fail(err, EIO, "the hub does not name the commit");
}

static int hub_start(struct tmt_service *service, const char *url, struct tmt_error *err)
{
	struct hub *hub = (struct hub *)service;
	TMT_TRY(parse_url(hub, url, err));
	TMT_TRY(find_token(service, err));
	TMT_TRY(tmt_service_keep_endpoint(service,
					  TMT_VARIABLE("HF_ENDPOINT") ?: "https://huggingface.co",
					  &hub->endpoint, err));
	TMT_TRY(tmt_service_connect(service, hub->endpoint, NULL, err));
	service->is_immutable = true;
	return pin_commit(hub, err);
}

static void hub_add_url(const struct tmt_service *service, const char *path, struct tmt_buffer *out)
{
	const struct hub *hub = (const struct hub *)service;
	tmt_buffer_add_string(out, hub->endpoint);
	if (strcmp(hub->kind, "models") != 0)
		tmt_buffer_printf(out, "/%s", hub->kind);
	tmt_buffer_printf(out, "/%s/resolve/%s/", hub->repository, hub->commit);
	tmt_url_add_encoded(out, path, "/");
}

static int add_entry(struct hub *hub, struct tmt_span directory, struct tmt_span item,
		     struct tmt_listing *out, struct tmt_error *err)
{
	struct tmt_span path;
	struct tmt_remote_entry entry = {
		.is_directory = tmt_cbor_text_is(tmt_cbor_get(item, "type"), "directory"),
		.mtime = hub->service.mtime,
	};
	size_t skip = directory.len + (directory.len > 0);
	if (!tmt_cbor_text(tmt_cbor_get(item, "path"), &path) || path.len < skip ||
	    memcmp(path.bytes, directory.bytes, directory.len) != 0 ||
	    (!entry.is_directory && !tmt_cbor_uint(tmt_cbor_get(item, "size"), &entry.size)))
		return tmt_fail(err, EIO, "the hub lists an entry without its path or its size");
	return tmt_listing_add(out, tmt_span_after(path, skip), entry, err);
}

/* From a header like: <URL>; rel="prev", <URL>; rel="next" */
static void add_next_page(const struct hub *hub, const struct tmt_reply *reply,
			  struct tmt_buffer *out)
{
	struct tmt_span links = tmt_reply_header(reply, "Link");
	const char *next = links.bytes ? memmem(links.bytes, links.len, "rel=\"next\"", 10) : NULL;
	const char *end = next ? memrchr(links.bytes, '>', (size_t)(next - links.bytes)) : NULL;
	const char *start = end ? memrchr(links.bytes, '<', (size_t)(end - links.bytes)) : NULL;
	if (!start)
		return;
	start++;
	if (*start == '/')
		tmt_buffer_add_string(out, hub->service.credentials.origin);
	tmt_buffer_add(out, start, (size_t)(end - start));
}

static int hub_list(struct tmt_service *service, const char *path, struct tmt_listing *out,
		    struct tmt_error *err)
{
	struct hub *hub = (struct hub *)service;
	TMT_BUFFER(url);
	tmt_buffer_printf(&url, "%s/api/%s/%s/tree/%s%s", hub->endpoint, hub->kind, hub->repository,
			  hub->commit, *path ? "/" : "");
	tmt_url_add_encoded(&url, path, "/");
	for (int page = 0; page < TMT_MAX_LISTING_PAGES; page++) {
		TMT_BUFFER(item);
		TMT_REPLY(reply);
		TMT_TRY(get_json(hub, &url, &item, &reply, err));
		if (tmt_cbor_kind(tmt_buffer_span(&item)) != TMT_CBOR_ARRAY)
			return tmt_fail(err, EIO, "the hub's answer is not a list of files");
		struct tmt_cbor_cursor cursor = tmt_cbor_enter(tmt_buffer_span(&item));
		for (struct tmt_span entry; tmt_cbor_next(&cursor, &entry);)
			TMT_TRY(add_entry(hub, tmt_span_of(path), entry, out, err));
		url.len = 0;
		add_next_page(hub, &reply, &url);
		/* Git has no empty directories. */
		if (url.len == 0 && *path && out->entries.len == 0)
			return tmt_fail(err, ENOENT, "the repository has no such directory");
		if (url.len == 0)
			return tmt_buffer_check(&url, err);
	}
	return tmt_fail(err, EIO, "the hub's listing does not end");
}

static int hub_explain(struct tmt_service *service, const struct tmt_reply *reply, int rc,
		       struct tmt_error *err)
{
	const struct hub *hub = (const struct hub *)service;
	struct tmt_span code = tmt_reply_header(reply, "X-Error-Code");
	struct tmt_span message = tmt_reply_header(reply, "X-Error-Message");
	bool has_token = service->credentials.header;
	const char *advice = has_token ? "your token does not give access to it" :
					 "set HF_TOKEN or run 'hf auth login'";
	if (tmt_span_is(code, "GatedRepo"))
		return tmt_fail(
			err, EACCES,
			"the repository is gated, and %s; ask for access on its page at the hub",
			has_token ? advice : "needs a token (HF_TOKEN, or 'hf auth login')");
	if (tmt_span_is(code, "RevisionNotFound"))
		return tmt_fail(err, ENOENT, "the repository has no revision '%s'",
				TMT_SHOW(tmt_span_of(hub->revision)));
	if (tmt_span_is(code, "EntryNotFound"))
		return tmt_fail(err, ENOENT, "the repository has no such file");
	if (reply->status == 401 && has_token && !tmt_span_is(code, "RepoNotFound"))
		return tmt_fail(err, EACCES, "the hub does not accept your token (HTTP 401)");
	/* Without a token, the hub does not tell a missing repository from a private one. */
	if (tmt_span_is(code, "RepoNotFound") || reply->status == 401 ||
	    (rc == -ENOENT && !is_commit(hub->commit)))
		return tmt_fail(err, EACCES, "there is no such repository; if it is private, %s",
				advice);
	if (message.len > 0)
		tmt_error_set(err, "the hub answers HTTP %ld: %s", reply->status,
			      TMT_SHOW(message));
	return rc;
}

const struct tmt_service_type tmt_service_hub = {
	.scheme = "hf",
	.size = sizeof(struct hub),
	.start = hub_start,
	.add_url = hub_add_url,
	.list = hub_list,
	.explain = hub_explain,
};
