#include "source/remote/hub/location.h"

#include "source/environment.h"
#include "source/remote/http/http.h"
#include "source/remote/text.h"
#include "source/url.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._"
#define KINDS TMT_WORDS("models", "datasets", "spaces", "kernels", "buckets")
/* What follows the repository in a link to a file or folder. */
#define ROUTES TMT_WORDS("blob", "tree", "resolve", "raw", "blame")

const char *tmt_hub_endpoint(void)
{
	return TMT_VARIABLE("HF_ENDPOINT") ?: "https://huggingface.co";
}

/* If the path's first segment is one of `words`, skips it and returns it. Otherwise NULL. */
static const char *take_word(const char **path, const char *const *words)
{
	struct tmt_span segment = { *path, strcspn(*path, "/") };
	const char *word = tmt_find_word(segment, words);
	if (word)
		*path += segment.len + strspn(*path + segment.len, "/");
	return word;
}

/* A repository may itself be called "tree", and is then followed by the route. */
static bool starts_with_route(const char *path)
{
	return take_word(&path, ROUTES) && *path && !take_word(&path, ROUTES);
}

/* Takes "[KIND/][OWNER/]NAME". Returns an empty span if the name is not valid. */
static struct tmt_span take_repository(const char **path, bool is_link, const char **kind)
{
	*kind = take_word(path, KINDS) ?: "models";
	const char *start = *path, *end = start + strspn(start, NAME_CHARACTERS);
	/* The oldest repositories also answer to a name without an owner. */
	if (end > start && *end == '/' && end[1] && !(is_link && starts_with_route(end + 1)))
		end += 1 + strspn(end + 1, NAME_CHARACTERS);
	struct tmt_span name = { start, (size_t)(end - start) };
	*path = end;
	bool is_valid = strchr("/@", *end) && !tmt_span_ends(name, "/") &&
			!memmem(start, name.len, "..", 2);
	return is_valid ? name : TMT_SPAN("");
}

static int read_revision(const char **path, struct tmt_arena *arena, struct tmt_hub_location *out,
			 struct tmt_error *err)
{
	/* A revision ends at a slash, but for the hub's own two that have slashes in them. */
	struct tmt_span spelled = tmt_span_of(*path);
	size_t start = tmt_span_starts(spelled, "refs/pr/")	 ? strlen("refs/pr/") :
		       tmt_span_starts(spelled, "refs/convert/") ? strlen("refs/convert/") :
								   0;
	spelled.len = start + strcspn(*path + start, "/");
	*path += spelled.len;
	if (spelled.len == 0)
		return tmt_fail(err, EINVAL, "a revision must follow the '@'");
	if (tmt_hub_is_bucket(out))
		return tmt_fail(err, EINVAL, "a bucket has no revisions");
	out->revision = tmt_url_decode(arena, spelled);
	out->name = tmt_arena_printf(arena, "%s@%.*s", out->name, (int)spelled.len, spelled.bytes);
	return out->revision && out->name ? 0 : tmt_fail_memory(err);
}

/* Reads "[ROUTE[/REVISION[/PATH]]]", which is percent-encoded and has no query. */
static int read_route(const char *rest, struct tmt_arena *arena, struct tmt_hub_location *out,
		      struct tmt_error *err)
{
	out->is_download = strcmp(take_word(&rest, ROUTES) ?: "", "resolve") == 0;
	if (*rest && !tmt_hub_is_bucket(out))
		TMT_TRY(read_revision(&rest, arena, out, err));
	out->path = tmt_url_decode(arena, tmt_span_of(rest + strspn(rest, "/")));
	return out->path ? 0 : tmt_fail_memory(err);
}

int tmt_hub_reread_as_link(struct tmt_hub_location *location, struct tmt_arena *arena,
			   struct tmt_error *err)
{
	const char *rest = location->path;
	/* "raw" is left out, since many data sets have a folder of that name. */
	if (location->revision || !take_word(&rest, TMT_WORDS("blob", "tree", "resolve")) || !*rest)
		return 0;
	rest = tmt_arena_copy(arena,
			      (struct tmt_span){ location->path, strcspn(location->path, "?#") })
		       .bytes;
	TMT_TRY(rest ? read_route(rest, arena, location, err) : tmt_fail_memory(err));
	return 1;
}

/* The path of a URL on the hub, from below the endpoint and without a slash before it; or NULL. */
static const char *path_on_hub(const struct tmt_url_parts *url)
{
	static const char *const hosts[] = { "huggingface.co", "www.huggingface.co", "hf.co" };
	TMT_URL_PARTS(endpoint);
	struct tmt_error ignored;
	if (url->user)
		return NULL;
	if (tmt_url_parse(tmt_hub_endpoint(), &endpoint, &ignored) == 0 &&
	    strcasecmp(url->origin, endpoint.origin) == 0) {
		size_t len = strlen(endpoint.path) - tmt_span_ends(tmt_span_of(endpoint.path), "/");
		bool is_below =
			strncmp(url->path, endpoint.path, len) == 0 && url->path[len] == '/';
		return is_below ? url->path + len + 1 : NULL;
	}
	TMT_FOR_ARRAY(host, hosts)
		if (strcasecmp(tmt_url_authority(url), *host) == 0)
			return url->path + 1;
	return NULL;
}

bool tmt_hub_is_link(const char *url)
{
	TMT_URL_PARTS(parts);
	struct tmt_error ignored;
	const char *kind,
		*rest = tmt_url_parse(url, &parts, &ignored) < 0 ? NULL : path_on_hub(&parts);
	if (!rest || take_word(&rest, TMT_WORDS("api")))
		return false;
	struct tmt_span repository = take_repository(&rest, true, &kind);
	rest += strspn(rest, "/");
	/* A single name with nothing behind it is a user's page. */
	return *rest ? repository.len > 0 && take_word(&rest, ROUTES) :
		       tmt_span_has(repository, '/');
}

int tmt_hub_locate(const char *url, struct tmt_arena *arena, struct tmt_hub_location *out,
		   struct tmt_error *err)
{
	TMT_URL_PARTS(parts);
	bool is_link = strncasecmp(url, "hf:", 3) != 0;
	if (is_link)
		TMT_TRY(tmt_url_parse(url, &parts, err));
	const char *start = is_link ? path_on_hub(&parts) ?: "" : url + strlen("hf://"),
		   *rest = start;
	*out = (struct tmt_hub_location){ 0 };
	struct tmt_span repository = take_repository(&rest, is_link, &out->kind);
	if (repository.len == 0)
		return tmt_fail(err, EINVAL, "write it as hf://OWNER/REPOSITORY[@REVISION][/FILE]");
	out->repository = tmt_arena_copy(arena, repository).bytes;
	out->name = tmt_arena_printf(arena, "hf://%.*s", (int)(rest - start), start);
	if (!out->repository || !out->name)
		return tmt_fail_memory(err);
	if (is_link)
		return read_route(rest + strspn(rest, "/"), arena, out, err);
	if (*rest == '@') {
		rest++;
		TMT_TRY(read_revision(&rest, arena, out, err));
	}
	out->path = tmt_arena_printf(arena, "%s", rest + strspn(rest, "/"));
	return out->path ? 0 : tmt_fail_memory(err);
}
