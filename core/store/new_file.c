#include "store/new_file.h"

#include "base/disk.h"
#include "base/path.h"
#include "source/file.h"

#include <fnmatch.h>
#include <stdio.h>

static _Thread_local const struct tmt_new_file *volatile temporarily_named;

void tmt_new_file_abandon(void)
{
	const struct tmt_new_file *file = temporarily_named;
	if (file)
		unlinkat(file->directory, file->temporary_path, 0);
}

static void forget_temporary_name(struct tmt_new_file *file)
{
	temporarily_named = NULL;
	free(TMT_TAKE(file->temporary_path));
}

void tmt_new_file_close(struct tmt_new_file *file)
{
	if (file->temporary_path)
		unlinkat(file->directory, file->temporary_path, 0);
	forget_temporary_name(file);
	tmt_close_at(&file->fd);
	file->fd = -1;
}

/* Creates the file under a temporary name, or gives one to the file that is open. */
static int name_temporarily(struct tmt_new_file *file, const char *path, struct tmt_error *err)
{
	TMT_BUFFER(name);
	int fd = tmt_disk_name_temporarily(file->fd, file->directory, path,
					   tmt_audience_first_mode(file->audience, 0666), &name);
	if (fd < 0)
		return tmt_fail_errno(err, "cannot create a file in its directory");
	file->fd = fd;
	file->temporary_path = TMT_TAKE(name.bytes);
	temporarily_named = file;
	return 0;
}

static void narrow_to_replaced(struct tmt_new_file *file, const char *path)
{
	struct stat status;
	if (fstatat(file->directory, path, &status, 0) < 0)
		return;
	TMT_BUFFER(whole_path);
	if (file->directory != AT_FDCWD)
		tmt_buffer_printf(&whole_path, "/proc/self/fd/%d/", file->directory);
	tmt_buffer_add_string(&whole_path, path);
	file->audience = tmt_audience_common(
		file->audience, tmt_audience_of_file(tmt_buffer_string(&whole_path), &status));
}

int tmt_new_file_open(struct tmt_new_file *file, const char *path, struct tmt_error *err)
{
	narrow_to_replaced(file, path);
	/* A file without a name leaves nothing behind when we are killed. Naming it takes /proc. */
	TMT_BUFFER(directory);
	if (access("/proc/self/fd", F_OK) == 0)
		file->fd = tmt_disk_open_unnamed(file->directory,
						 tmt_path_beside(&directory, path, "."),
						 tmt_audience_first_mode(file->audience, 0666));
	if (file->fd < 0)
		TMT_TRY(name_temporarily(file, path, err));
	tmt_audience_share(file->audience, file->fd, 0666);
	return 0;
}

int tmt_new_file_name(struct tmt_new_file *file, const char *path, bool replace,
		      struct tmt_error *err)
{
	if (!file->temporary_path && tmt_disk_link(file->fd, file->directory, path) == 0)
		return 0;
	if (!file->temporary_path)
		TMT_TRY(name_temporarily(file, path, err));
	const char *from = file->temporary_path;
	int at = file->directory;
	int rc = renameat2(at, from, at, path, replace ? 0 : RENAME_NOREPLACE);
	if (rc == 0)
		forget_temporary_name(file);
	else if (errno == EINVAL && !replace) /* NFS has no RENAME_NOREPLACE */
		rc = linkat(at, from, at, path, 0);
	return rc < 0 ? tmt_fail_errno(err, "cannot create") : 0;
}

int tmt_new_file_publish(struct tmt_new_file *file, const char *path, bool replace,
			 struct tmt_error *err)
{
	assert(file->directory == AT_FDCWD);
	if (fsync(file->fd) < 0)
		return tmt_fail_errno(err, "cannot sync");
	TMT_TRY(tmt_new_file_name(file, path, replace, err));
	return tmt_disk_sync_name(path, err);
}

int tmt_new_file_read_back(const struct tmt_new_file *file, const struct tmt_format *format,
			   struct tmt_runtime *runtime, size_t tensors, uint64_t *size,
			   struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	TMT_AUTOMODEL struct tmt_model *model = NULL;
	TMT_TRY(tmt_file_from_descriptor(file->fd, "the new file", &source, err));
	int rc = tmt_format_read(format, runtime, source, source->size, &model, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "the new file would not open");
	if (tmt_model_count(model) != tensors)
		return tmt_fail(err, EIO, "the new file would lack tensors");
	*size = source->size;
	return 0;
}

int tmt_new_file_frame(struct tmt_new_file *file, const struct tmt_zt_version *version,
		       struct tmt_span manifest, uint64_t data_end, struct tmt_error *err)
{
	uint64_t offset = tmt_round_up(data_end, version->manifest_alignment);
	uint8_t footer[TMT_ZT_FOOTER_MAX];
	version->make_footer(footer, offset + manifest.len, manifest, offset);
	TMT_TRY(tmt_disk_write(file->fd, version->magic, TMT_ZT_MAGIC_SIZE, 0, err));
	TMT_TRY(tmt_disk_write(file->fd, manifest.bytes, manifest.len, offset, err));
	return tmt_disk_write(file->fd, footer, version->footer_size, offset + manifest.len, err);
}

static bool is_name_of_another_format(const char *name)
{
	static const char *const archives[] = { "*.gz", "*.zst", "*.zip", "*.tar", "*.json" };
	TMT_FOR_ARRAY(pattern, archives)
		if (fnmatch(*pattern, name, FNM_CASEFOLD) == 0)
			return true;
	return tmt_format_is_usual_name(name) && fnmatch("*.zt", name, FNM_CASEFOLD) != 0;
}

int tmt_create_container(const char *path, const struct tmt_zt_version *version,
			 struct tmt_audience audience, struct tmt_error *err)
{
	struct stat status;
	if (lstat(path, &status) == 0)
		return 0;
	if (is_name_of_another_format(tmt_path_file_name(path)))
		return tmt_fail(err, EINVAL,
				"a new container is a zTensor file, and this is another format's "
				"extension; name it .zt, and use 'tensormount convert' afterwards");
	TMT_NEW_FILE(file);
	file.audience = audience;
	TMT_TRY(tmt_new_file_open(&file, path, err));
	TMT_TRY(tmt_new_file_frame(&file, version, version->empty_manifest, TMT_ZT_MAGIC_SIZE,
				   err));
	int rc = tmt_new_file_publish(&file, path, false, err);
	return rc == -EEXIST ? 0 : rc;
}
