#include "source/links.h"

#include "base/path.h"

/* Whether `path` starts with the first `len` bytes of `directory`, and then with `next`. */
static bool continues(const char *path, const char *directory, size_t len, const char *next)
{
	return strncmp(path, directory, len) == 0 && tmt_span_starts(tmt_span_of(path + len), next);
}

ssize_t tmt_path_inside(const char *path, const char *folder)
{
	static const char *const repositories[] = { "/models--", "/datasets--", "/spaces--",
						    "/kernels--" };
	size_t len = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
	if (strcmp(path, folder) == 0 || continues(path, folder, len, "/"))
		return (ssize_t)len;
	/* The cache keeps bytes in CACHE/models--OWNER--NAME/blobs, or shared in CACHE/blobs. */
	TMT_FOR_ARRAY(prefix, repositories) {
		const char *repository = strstr(folder, *prefix);
		if (!repository)
			continue;
		size_t cache_len = (size_t)(repository - folder);
		size_t repository_len = cache_len + 1 + strcspn(repository + 1, "/");
		if (continues(path, folder, repository_len, "/blobs/"))
			return (ssize_t)repository_len;
		if (continues(path, folder, cache_len, "/blobs/"))
			return (ssize_t)cache_len;
	}
	return -1;
}

int tmt_source_check_inside(const struct tmt_source *source, const struct tmt_source *named,
			    struct tmt_error *err)
{
	if (named->is_remote)
		return 0;
	TMT_BUFFER(directory);
	TMT_AUTOFREE char *folder = realpath(tmt_path_beside(&directory, source->name, "."), NULL);
	TMT_AUTOFREE char *path = realpath(named->name, NULL);
	if (!folder || !path)
		return tmt_fail_errno(err, "cannot resolve the path");
	if (tmt_path_inside(path, folder) < 0)
		return tmt_fail(err, EPERM,
				"a link leads out of the model's folder; if you trust the model, "
				"pass -o outside_links");
	return 0;
}
