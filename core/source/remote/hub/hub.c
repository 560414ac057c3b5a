/* Repositories and buckets on the Hugging Face hub. A repository is pinned to a commit. */
#include "base/json.h"
#include "source/environment.h"
#include "source/remote/hub/local_cache.h"
#include "source/remote/hub/location.h"
#include "source/remote/service.h"
#include "source/remote/text.h"
#include "source/url.h"

enum { COMMIT_DIGITS = 40 };

/* It is kept in the disk cache as it lies in memory. */
struct commit {
	int64_t time;
	char hash[COMMIT_DIGITS + 8];
};

struct hub {
	struct tmt_service service;
	struct tmt_hub_location location;
	struct tmt_credentials credentials;
	const char *endpoint;
	const char *local_cache; /* the repository's directory there */
	bool is_pinning;	 /* while the commit is asked for, before any thread starts */
	struct commit commit;	 /* if the service is immutable */
};

static const char *revision_of(const struct hub *hub)
{
	return hub->location.revision ?: "main";
}

static int find_token(struct hub *hub, struct tmt_error *err)
{
	TMT_BUFFER(path);
	TMT_BUFFER(content);
	const char *file = TMT_VARIABLE("HF_TOKEN_PATH"), *home = TMT_VARIABLE("HF_HOME");
	if (file)
		tmt_buffer_add_string(&path, file);
	else if (home)
		tmt_buffer_printf(&path, "%s/token", home);
	else
		tmt_add_cache_path(&path, "huggingface/token");
	TMT_TRY(tmt_buffer_check(&path, err));
	struct tmt_span token = tmt_span_trim(tmt_span_of(TMT_VARIABLE("HF_TOKEN") ?: ""));
	if (token.len == 0) {
		TMT_TRY(tmt_read_settings(tmt_buffer_string(&path), &content, err));
		token = tmt_span_trim_text(tmt_buffer_span(&content));
	}
	if (token.len == 0)
		return 0;
	if (tmt_has_control_character(token))
		return tmt_fail(err, EINVAL, "the token has a control character in it");
	hub->credentials.headers = tmt_arena_printf(
		&hub->service.arena, "Authorization: Bearer %.*s\n", (int)token.len, token.bytes);
	return hub->credentials.headers ? 0 : tmt_fail_memory(err);
}

static void copy_url(void *url, struct tmt_buffer *out)
{
	tmt_buffer_add_span(out, tmt_buffer_span(url));
}

static int get_json(struct hub *hub, struct tmt_buffer *url, struct tmt_buffer *item,
		    struct tmt_reply *reply, struct tmt_error *err)
{
	TMT_BUFFER(body);
	TMT_TRY(tmt_buffer_check(url, err));
	TMT_TRY(tmt_service_get_document(&hub->service, copy_url, url, &body, reply, err));
	if (tmt_json_parse(tmt_span_trim_text(tmt_buffer_span(&body)), item, err) < 0)
		return tmt_fail_in(err, -EIO, "the hub's answer is not JSON");
	return 0;
}

static bool is_commit(const char *revision)
{
	return strlen(revision) == COMMIT_DIGITS &&
	       strspn(revision, "0123456789abcdef") == COMMIT_DIGITS;
}

static int ask_for_commit(struct hub *hub, struct tmt_buffer *url, struct tmt_reply *reply,
			  struct tmt_error *err)
{
	TMT_BUFFER(item);
	TMT_TRY(get_json(hub, url, &item, reply, err));
	struct tmt_span text = TMT_SPAN("");
	struct commit commit = { .time = hub->service.mtime.tv_sec };
	if (tmt_cbor_text(tmt_cbor_get(tmt_buffer_span(&item), "sha"), &text) &&
	    text.len == COMMIT_DIGITS)
		memcpy(commit.hash, text.bytes, text.len);
	if (!is_commit(commit.hash))
		return tmt_fail(err, EIO, "the hub does not name the commit");
	if (tmt_cbor_text(tmt_cbor_get(tmt_buffer_span(&item), "lastModified"), &text))
		commit.time = tmt_parse_iso_time(text);
	hub->commit = commit;
	tmt_disk_cache_store_value(hub->service.cache, tmt_buffer_string(url),
				   (struct tmt_span){ (const char *)&commit, sizeof(commit) });
	return 0;
}

static int pin_commit(struct hub *hub, struct tmt_error *err)
{
	struct tmt_service *service = &hub->service;
	TMT_BUFFER(url);
	TMT_BUFFER(value);
	TMT_BUFFER(known);
	TMT_REPLY(reply);
	service->is_immutable = false;
	if (tmt_hub_is_bucket(&hub->location))
		return 0;
	tmt_buffer_printf(&url, "%s/api/%s/%s/revision/", hub->endpoint, hub->location.kind,
			  hub->location.repository);
	tmt_url_add_encoded(&url, revision_of(hub), "");
	if (is_commit(revision_of(hub)))
		tmt_buffer_add_string(&known, revision_of(hub));
	else if (service->is_offline)
		tmt_hub_cache_add_commit(&known, hub->local_cache, revision_of(hub));
	if (is_commit(tmt_buffer_string(&known))) {
		hub->commit = (struct commit){ .time = service->mtime.tv_sec };
		memcpy(hub->commit.hash, known.bytes, COMMIT_DIGITS);
	} else if (service->is_offline &&
		   tmt_disk_cache_load_value(service->cache, tmt_buffer_string(&url), &value) &&
		   value.len == sizeof(hub->commit)) {
		memcpy(&hub->commit, value.bytes, value.len);
	} else {
		hub->is_pinning = true;
		int rc = ask_for_commit(hub, &url, &reply, err);
		hub->is_pinning = false;
		/* A mirror may serve downloads but no API. Then the file is pinned as on any
		 * server. */
		bool lacks_api =
			reply.status == 200 ||
			(reply.status == 404 && !tmt_reply_header(&reply, "X-Error-Code").bytes);
		if (rc < 0)
			return rc != -EINTR && lacks_api && hub->location.is_download ? 0 : rc;
	}
	service->mtime.tv_sec = hub->commit.time;
	service->is_immutable = true;
	return 0;
}

/* Adds what follows "resolve" or "tree" in a URL. */
static void add_revision_and_path(const struct hub *hub, const char *path, struct tmt_buffer *out)
{
	bool is_bucket = tmt_hub_is_bucket(&hub->location);
	if (!is_bucket) {
		tmt_buffer_add_byte(out, '/');
		tmt_url_add_encoded(
			out, hub->service.is_immutable ? hub->commit.hash : revision_of(hub), "");
	}
	if (*path)
		tmt_buffer_add_byte(out, '/');
	tmt_url_add_encoded(out, path, is_bucket ? "" : "/");
}

static void hub_add_url(const struct tmt_service *service, const char *path, struct tmt_buffer *out)
{
	const struct hub *hub = (const struct hub *)service;
	tmt_buffer_add_string(out, hub->endpoint);
	if (strcmp(hub->location.kind, "models") != 0)
		tmt_buffer_printf(out, "/%s", hub->location.kind);
	tmt_buffer_printf(out, "/%s/resolve", hub->location.repository);
	add_revision_and_path(hub, path, out);
}

static void hub_add_local_copy(const struct tmt_service *service, const char *path,
			       struct tmt_buffer *out)
{
	const struct hub *hub = (const struct hub *)service;
	if (service->is_immutable)
		tmt_hub_cache_add_path(out, hub->local_cache, hub->commit.hash, path);
}

static int add_entry(struct hub *hub, struct tmt_span directory, struct tmt_span item,
		     struct tmt_listing *out, struct tmt_error *err)
{
	struct tmt_span path, time;
	struct tmt_listing_entry entry = {
		.is_directory = tmt_cbor_text_is(tmt_cbor_get(item, "type"), "directory"),
		.mtime = hub->service.mtime,
	};
	if (!tmt_cbor_text(tmt_cbor_get(item, "path"), &path) || path.len < directory.len ||
	    memcmp(path.bytes, directory.bytes, directory.len) != 0 ||
	    (!entry.is_directory && !tmt_cbor_uint(tmt_cbor_get(item, "size"), &entry.size)))
		return tmt_fail(err, EIO, "the hub lists an entry without its path or its size");
	path = tmt_span_after(path, directory.len);
	/* A bucket lists all that starts with the directory's name. */
	if (directory.len > 0 && !tmt_span_starts(path, "/"))
		return 0;
	if (tmt_cbor_text(tmt_cbor_get(item, "mtime"), &time) ||
	    tmt_cbor_text(tmt_cbor_get(item, "uploadedAt"), &time))
		entry.mtime.tv_sec = tmt_parse_iso_time(time);
	return tmt_listing_add(out, tmt_span_after(path, directory.len > 0), entry, err);
}

static int get_listing(struct hub *hub, const char *first_url, const char *path,
		       struct tmt_listing *out, struct tmt_error *err)
{
	TMT_BUFFER(url);
	tmt_buffer_add_string(&url, first_url);
	for (int page = 0; page < TMT_MAX_LISTING_PAGES; page++) {
		TMT_BUFFER(item);
		TMT_REPLY(reply);
		TMT_TRY(get_json(hub, &url, &item, &reply, err));
		if (tmt_cbor_kind(tmt_buffer_span(&item)) != TMT_CBOR_ARRAY)
			return tmt_fail(err, EIO, "the hub's answer is not a list of files");
		TMT_FOR_CBOR_ITEMS(entry, tmt_buffer_span(&item))
			TMT_TRY(add_entry(hub, tmt_span_of(path), entry, out, err));
		struct tmt_span next = tmt_reply_next_link(&reply);
		/* The hub has no empty directories. */
		if (next.len == 0)
			return *path && out->entries.len == 0 ?
				       tmt_fail(err, ENOENT,
						"the repository has no such directory") :
				       0;
		url.len = 0;
		tmt_buffer_printf(&url, "%s%.*s", *next.bytes == '/' ? hub->service.origin : "",
				  (int)next.len, next.bytes);
	}
	return tmt_fail(err, EIO, "the hub's listing does not end");
}

/* In the disk cache, each entry of a listing is this and then its name. */
struct cached_entry {
	uint64_t size;
	uint32_t name_len, is_directory;
};

static void cache_listing(struct hub *hub, const char *url, const struct tmt_listing *listing)
{
	TMT_BUFFER(value);
	TMT_FOR_ITEMS(const struct tmt_listing_entry, entry, &listing->entries) {
		struct cached_entry cached = { entry->size, strlen(entry->name),
					       entry->is_directory };
		tmt_buffer_add(&value, &cached, sizeof(cached));
		tmt_buffer_add_string(&value, entry->name);
	}
	if (!value.failed)
		tmt_disk_cache_store_value(hub->service.cache, url, tmt_buffer_span(&value));
}

static int read_cached_listing(struct hub *hub, struct tmt_span value, struct tmt_listing *out,
			       struct tmt_error *err)
{
	for (struct cached_entry cached; value.len >= sizeof(cached);) {
		memcpy(&cached, value.bytes, sizeof(cached));
		value = tmt_span_after(value, sizeof(cached));
		struct tmt_span name = { value.bytes, tmt_min(cached.name_len, value.len) };
		struct tmt_listing_entry entry = { .is_directory = cached.is_directory,
						   .size = cached.size,
						   .mtime = hub->service.mtime };
		TMT_TRY(tmt_listing_add(out, name, entry, err));
		value = tmt_span_after(value, name.len);
	}
	return 0;
}

static int hub_list(struct tmt_service *service, const char *path, struct tmt_listing *out,
		    struct tmt_error *err)
{
	struct hub *hub = (struct hub *)service;
	TMT_BUFFER(buffer);
	TMT_BUFFER(value);
	tmt_buffer_printf(&buffer, "%s/api/%s/%s/tree", hub->endpoint, hub->location.kind,
			  hub->location.repository);
	add_revision_and_path(hub, path, &buffer);
	if (tmt_hub_is_bucket(&hub->location))
		tmt_buffer_add_string(&buffer, "?recursive=false");
	const char *url = tmt_buffer_string(&buffer);
	TMT_TRY(tmt_buffer_check(&buffer, err));
	if ((service->is_offline || is_commit(revision_of(hub))) &&
	    tmt_disk_cache_load_value(service->cache, url, &value))
		return read_cached_listing(hub, tmt_buffer_span(&value), out, err);
	if (service->is_offline) {
		TMT_BUFFER(folder);
		hub_add_local_copy(service, path, &folder);
		int rc = tmt_hub_cache_list(tmt_buffer_string(&folder), service->mtime, out, err);
		if (rc != -ENOENT)
			return rc;
	}
	TMT_TRY(get_listing(hub, url, path, out, err));
	if (service->is_immutable)
		cache_listing(hub, url, out);
	return 0;
}

/* In hf://OWNER/NAME/blob/main/FILE, "blob" is taken as in a link unless there is such a folder. */
static int pin_location(struct hub *hub, bool is_link, struct tmt_error *err)
{
	struct tmt_service *service = &hub->service;
	struct tmt_hub_location as_link = hub->location;
	int is_ambiguous = is_link ? 0 : tmt_hub_reread_as_link(&as_link, &service->arena, err);
	TMT_TRY(is_ambiguous);
	int rc = pin_commit(hub, err);
	if (!is_ambiguous)
		return rc;
	TMT_CLEANUP(tmt_listing_free) struct tmt_listing listing = { 0 };
	TMT_AUTOFREE char *folder = strndup(hub->location.path, strcspn(hub->location.path, "/"));
	if (rc == 0)
		rc = folder ? hub_list(service, folder, &listing, err) : tmt_fail_memory(err);
	if (rc != -ENOENT && !(rc < 0 && service->is_offline))
		return rc;
	hub->location = as_link;
	return pin_commit(hub, err);
}

static int hub_start(struct tmt_service *service, const char *url, struct tmt_error *err)
{
	struct hub *hub = (struct hub *)service;
	bool is_link = tmt_hub_is_link(url);
	TMT_TRY(tmt_hub_locate(url, &service->arena, &hub->location, err));
	if (!tmt_is_yes(TMT_VARIABLE("HF_HUB_DISABLE_IMPLICIT_TOKEN")))
		TMT_TRY(find_token(hub, err));
	hub->credentials.may_use_netrc = is_link && !hub->credentials.headers;
	service->is_offline = tmt_is_yes(TMT_VARIABLE("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
	TMT_TRY(tmt_service_keep_endpoint(service, tmt_hub_endpoint(), &hub->endpoint, err));
	TMT_TRY(tmt_service_connect(service, hub->endpoint, NULL, err));
	TMT_BUFFER(local_cache);
	tmt_hub_cache_add_repository(&local_cache, &hub->location);
	TMT_TRY(tmt_service_keep(service, &local_cache, &hub->local_cache, err));
	TMT_TRY(pin_location(hub, is_link, err));
	service->prefix = tmt_arena_printf(&service->arena, "%s/", hub->location.name);
	return service->prefix ? tmt_service_set_path(service, hub->location.path, err) :
				 tmt_fail_memory(err);
}

static int explain(const struct hub *hub, const struct tmt_reply *reply, int rc,
		   struct tmt_error *err)
{
	struct tmt_span code = tmt_reply_header(reply, "X-Error-Code");
	struct tmt_span message = tmt_reply_header(reply, "X-Error-Message");
	bool has_token = hub->credentials.headers;
	const char *advice = has_token ? "your token does not give access to it" :
					 "set HF_TOKEN or run 'hf auth login'";
	if (tmt_span_is(code, "GatedRepo"))
		return tmt_fail(
			err, EACCES,
			"the repository is gated, and %s; ask for access on its page at the hub",
			has_token ? advice : "needs a token (HF_TOKEN, or 'hf auth login')");
	if (tmt_span_is(code, "RevisionNotFound"))
		return tmt_fail(err, ENOENT, "the repository has no revision '%s'",
				TMT_SHOW(tmt_span_of(revision_of(hub))));
	if (tmt_span_is(code, "EntryNotFound"))
		return tmt_fail(err, ENOENT, "the repository has no such file");
	if (reply->status == 401 && has_token &&
	    tmt_span_is(message, "Invalid credentials in Authorization header"))
		return tmt_fail(err, EACCES, "the hub does not accept your token (HTTP 401)");
	/* The hub does not tell a missing repository from a private one. */
	if (tmt_span_is(code, "RepoNotFound") || reply->status == 401 ||
	    (rc == -ENOENT && hub->is_pinning))
		return tmt_fail(err, EACCES, "there is no such repository; if it is private, %s",
				advice);
	if (message.len > 0)
		tmt_error_set(err, "the hub answers HTTP %ld: %s", reply->status,
			      TMT_SHOW(message));
	return tmt_span_is(code, "EgressLimitReached") ? -EIO : rc;
}

/* A request that is sent without its range. */
struct rangeless {
	const struct tmt_request *wanted;
	bool needs_range; /* whether the hub has answered with the file itself, and a large one */
};

static int begin_rangeless(void *context, const struct tmt_reply *reply, struct tmt_error *err)
{
	struct rangeless *rangeless = context;
	const struct tmt_request *wanted = rangeless->wanted;
	uint64_t size;
	rangeless->needs_range =
		wanted->offset > 0 ||
		!tmt_span_to_u64(tmt_reply_header(reply, "Content-Length"), &size) ||
		size > wanted->len;
	return rangeless->needs_range ? TMT_HTTP_ENOUGH :
					wanted->begin(wanted->context, reply, err);
}

static int take_rangeless(void *context, struct tmt_span bytes, struct tmt_error *err)
{
	const struct tmt_request *wanted = ((struct rangeless *)context)->wanted;
	return wanted->take(wanted->context, bytes, err);
}

/* The address that /resolve/ redirects to is valid only for the range that was sent, if any was. */
static int hub_get(struct tmt_service *service, const struct tmt_request *request,
		   struct tmt_reply *reply, struct tmt_error *err)
{
	const struct hub *hub = (const struct hub *)service;
	struct rangeless rangeless = { .wanted = request };
	struct tmt_request first = *request;
	if (request->len > 0 && !request->is_resolved && strstr(request->url, "/resolve/")) {
		first.len = 0;
		first.begin = begin_rangeless;
		first.take = take_rangeless;
		first.context = &rangeless;
	}
	int rc = tmt_http_get(service->http, &hub->credentials, &first, reply, err);
	if (rc == 0 && rangeless.needs_range)
		rc = tmt_http_get(service->http, &hub->credentials, request, reply, err);
	return rc == 0 || rc == -EINTR || reply->status < 300 ? rc : explain(hub, reply, rc, err);
}

const struct tmt_service_type tmt_service_hub = {
	.scheme = "hf",
	.size = sizeof(struct hub),
	.claims = tmt_hub_is_link,
	.start = hub_start,
	.add_url = hub_add_url,
	.list = hub_list,
	.get = hub_get,
	.add_local_copy = hub_add_local_copy,
};
