#include "source/remote/hub/local_cache.h"

#include "source/environment.h"

#include <dirent.h>
#include <sys/stat.h>

void tmt_hub_cache_add_repository(struct tmt_buffer *out, const struct tmt_hub_location *location)
{
	const char *root = TMT_VARIABLE("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"),
		   *home = TMT_VARIABLE("HF_HOME");
	if (root ?: home)
		tmt_add_user_path(out, root ?: home);
	else
		tmt_add_cache_path(out, "huggingface");
	tmt_buffer_printf(out, "%s/%s--", root ? "" : "/hub", location->kind);
	for (const char *at = location->repository; *at; at++)
		tmt_buffer_add_span(out, *at == '/' ? TMT_SPAN("--") : (struct tmt_span){ at, 1 });
}

void tmt_hub_cache_add_commit(struct tmt_buffer *out, const char *repository, const char *revision)
{
	TMT_BUFFER(path);
	TMT_BUFFER(content);
	struct tmt_error ignored;
	tmt_buffer_printf(&path, "%s/refs/%s", repository, revision);
	if (tmt_read_settings(tmt_buffer_string(&path), &content, &ignored) == 0)
		tmt_buffer_add_span(out, tmt_span_trim_text(tmt_buffer_span(&content)));
}

void tmt_hub_cache_add_path(struct tmt_buffer *out, const char *repository, const char *commit,
			    const char *path)
{
	tmt_buffer_printf(out, "%s/snapshots/%s/%s", repository, commit, path);
}

int tmt_hub_cache_list(const char *folder, struct timespec mtime, struct tmt_listing *out,
		       struct tmt_error *err)
{
	DIR *directory = opendir(folder);
	if (!directory)
		return -ENOENT;
	int rc = 0;
	for (struct dirent *found; rc == 0 && (found = readdir(directory));) {
		struct stat status;
		if (strcmp(found->d_name, ".") == 0 || strcmp(found->d_name, "..") == 0 ||
		    fstatat(dirfd(directory), found->d_name, &status, 0) < 0)
			continue;
		struct tmt_listing_entry entry = { .is_directory = S_ISDIR(status.st_mode),
						   .size = (uint64_t)status.st_size,
						   .mtime = mtime };
		rc = tmt_listing_add(out, tmt_span_of(found->d_name), entry, err);
	}
	closedir(directory);
	return rc;
}
