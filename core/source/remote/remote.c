/* Opens a URL as a file or a directory, and lists directories.
 *
 * A service (web.c, s3/, hub/) turns paths into requests, which http/ carries out. pin.c fixes the
 * version of a file, object.c makes it a source, and cache/ holds its blocks and fetches ahead. */
#include "base/log.h"
#include "source/remote/internal.h"

#include <limits.h>

static int compare_entries(const void *left, const void *right)
{
	const struct tmt_listing_entry *a = left, *b = right;
	return strverscmp(a->name, b->name) ?: b->is_directory - a->is_directory;
}

static int list(struct tmt_remote *remote, const char *path, struct tmt_listing *out,
		struct tmt_error *err)
{
	TMT_TRY(remote->service->type->list(remote->service, path, out, err));
	tmt_buffer_sort(&out->entries, sizeof(struct tmt_listing_entry), compare_entries);
	return 0;
}

static const char *path_of(const struct tmt_remote *remote, const char *name)
{
	assert(tmt_span_starts(tmt_span_of(name), remote->service->prefix));
	return name + strlen(remote->service->prefix);
}

static const char *why_not_a_file(const char *name, const struct tmt_listing_entry *before)
{
	if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0 || strchr(name, '/') ||
	    strlen(name) > NAME_MAX)
		return "no file can have that name";
	return before && strcmp(name, before->name) == 0 ? "a directory has the same name" : NULL;
}

static int directory_list(struct tmt_source *directory, const char *name,
			  tmt_directory_visitor *visit, void *context, struct tmt_error *err)
{
	struct tmt_remote *remote = (struct tmt_remote *)directory;
	TMT_CLEANUP(tmt_listing_free) struct tmt_listing fetched = { 0 };
	bool is_top = strcmp(name, directory->name) == 0;
	int rc = is_top ? 0 : list(remote, path_of(remote, name), &fetched, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", name);
	const struct tmt_listing *listing = is_top ? &remote->top : &fetched;
	size_t visited = 0;
	TMT_FOR_ITEMS(const struct tmt_listing_entry, found, &listing->entries) {
		const char *why = why_not_a_file(found->name, visited++ > 0 ? found - 1 : NULL);
		bool is_new = !is_top || visited > remote->top_visited;
		if (is_top && is_new)
			remote->top_visited = visited;
		if (why && is_new)
			tmt_log(TMT_WARNING, "%s: '%s' is left out: %s", name,
				TMT_SHOW(tmt_span_of(found->name)), why);
		if (why)
			continue;
		TMT_BUFFER(path);
		tmt_buffer_printf(&path, "%s/%s", name, found->name);
		TMT_TRY(tmt_buffer_check(&path, err));
		struct tmt_directory_entry entry = {
			.kind = found->is_directory ? TMT_ENTRY_DIRECTORY : TMT_ENTRY_PLAIN,
			.name = found->name,
			.path = tmt_buffer_string(&path),
			.size = found->size,
			.mtime = found->mtime,
		};
		TMT_TRY(visit(context, &entry, err));
	}
	return 0;
}

static int directory_open(struct tmt_source *directory, const char *name, struct tmt_source **out,
			  struct tmt_error *err)
{
	struct tmt_remote *remote = (struct tmt_remote *)directory;
	return tmt_object_open(remote, path_of(remote, name), out, err);
}

static const struct tmt_source_ops directory_ops = {
	.directory = &(const struct tmt_directory_source_ops){ .list = directory_list,
							       .open = directory_open },
};

/* Only the server knows whether a path is a file or a directory. Sets `*file`, or else lists the
 * directory into `remote->top`. */
static int open_file_or_directory(struct tmt_remote *remote, struct tmt_source **file,
				  struct tmt_error *err)
{
	const struct tmt_service *service = remote->service;
	if (service->names_directory)
		return list(remote, service->path, &remote->top, err);
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	int rc = tmt_object_open(remote, service->path, &source, err);
	/* Object stores answer for a directory as for a missing, empty or forbidden file. */
	if (service->type->list &&
	    (source ? source->size == 0 : rc == -ENOENT || rc == -EACCES || service->is_offline)) {
		struct tmt_error why;
		int listed = list(remote, service->path, &remote->top, &why);
		if (listed == 0)
			return 0;
		tmt_listing_free(&remote->top);
		if (listed == -EINTR || (listed == -EIO && rc != -EACCES && !service->is_offline))
			return tmt_fail(err, -listed, "%s", why.text);
	}
	*file = TMT_TAKE(source);
	return rc;
}

TMT_DEFINE_CLEANUP(tmt_remote_free, struct tmt_remote)

int tmt_remote_connect(const char *url, const struct tmt_remote_setup *setup,
		       struct tmt_remote **out, struct tmt_source **source, struct tmt_error *err)
{
	TMT_CLEANUP(tmt_remote_free_at) struct tmt_remote *remote = calloc(1, sizeof(*remote));
	if (!remote)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_disk_cache_new(setup->cache_dir, setup->cache_dir_size, &remote->cache, err));
	TMT_TRY(tmt_service_new(url, remote->cache, &remote->service, err));
	struct tmt_service *service = remote->service;
	int prefix_len =
		(int)strlen(service->prefix) - (*service->path == '\0' && service->type->list);
	const char *name = tmt_arena_printf(&service->arena, "%.*s%s", prefix_len, service->prefix,
					    service->path);
	remote->fetcher = tmt_fetcher_new(remote->cache, setup->memory);
	if (!name || !remote->fetcher)
		return tmt_fail_memory(err);
	tmt_source_init(&remote->directory, &directory_ops, name, 0);
	remote->directory.is_remote = true;
	remote->directory.mtime = service->mtime;
	remote->bytes_fetched = setup->bytes_fetched;
	remote->readahead = (struct tmt_readahead){ remote->fetcher, setup->memory,
						    .lock = PTHREAD_MUTEX_INITIALIZER };
	TMT_TRY(open_file_or_directory(remote, source, err));
	if (!*source)
		*source = tmt_source_ref(&remote->directory);
	*out = TMT_TAKE(remote);
	return 0;
}

const char *tmt_remote_cache_directory(const struct tmt_remote *remote)
{
	return tmt_disk_cache_path(remote->cache);
}

void tmt_remote_stop(struct tmt_remote *remote)
{
	if (remote)
		tmt_fetcher_stop(remote->fetcher);
}

void tmt_remote_free(struct tmt_remote *remote)
{
	if (!remote)
		return;
	tmt_fetcher_free(remote->fetcher);
	tmt_service_free(remote->service);
	tmt_disk_cache_free(remote->cache);
	tmt_listing_free(&remote->top);
	free(remote);
}
