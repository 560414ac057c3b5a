#include "open/follow.h"

#include "base/disk.h"
#include "format/zt/records.h"
#include "open/adapter_files.h"
#include "open/load.h"
#include "open/transforms.h"
#include "source/file.h"
#include "source/memory.h"
#include "source/url.h"

#include <fcntl.h>
#include <sys/stat.h>

/* A zTensor 1.2 footer has no hash, but the journal that starts its manifest has one. */
enum { MANIFEST_START = 128 };

/* Links stay in it, so that a link which is pointed elsewhere is followed there. */
static int keep_absolute_path(struct tmt_container *container, const char *path,
			      struct tmt_error *err)
{
	TMT_AUTOFREE char *directory = *path == '/' ? NULL : getcwd(NULL, 0);
	if (*path != '/' && !directory)
		return tmt_fail_errno(err, "%s: cannot tell the working directory", path);
	const char *name = tmt_arena_printf(&container->model->arena, "%s%s%s", directory ?: "",
					    directory && directory[1] ? "/" : "", path);
	if (!name)
		return tmt_fail_memory(err);
	container->source->name = name;
	return 0;
}

int tmt_followed_open(const char *path, const struct tmt_options *options,
		      struct tmt_container **out, struct tmt_error *err)
{
	TMT_BUFFER(name);
	if (tmt_is_url(path))
		return tmt_fail(err, ENOTSUP, "%s: option 'follow' needs a local file",
				tmt_url_add_public(&name, path));
	TMT_AUTOCONTAINER struct tmt_container *container = calloc(1, sizeof(*container));
	if (!container || !(container->runtime = tmt_runtime_for(options)) ||
	    !(container->model = tmt_model_new()) ||
	    !(container->source = tmt_memory_source_new(TMT_SPAN(""))))
		return tmt_fail_memory(err);
	container->options = *options;
	TMT_TRY(tmt_adapter_files_open(&container->options, &container->adapters, err));
	TMT_TRY(keep_absolute_path(container, path, err));
	*out = TMT_TAKE(container);
	return 0;
}

/* Opens the path anew, since that is when NFS asks its server. Zeros if it cannot be read. */
static struct tmt_state_mark read_mark(const char *path)
{
	struct tmt_state_mark mark = { 0 };
	struct tmt_error ignored;
	struct stat status;
	if (tmt_file_check_outside(path, &ignored) < 0 || stat(path, &status) < 0 ||
	    !S_ISREG(status.st_mode))
		return mark;
	TMT_AUTOCLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
	if (fd < 0 || fstat(fd, &status) < 0)
		return mark;
	size_t len = tmt_min(sizeof(mark.footer), (uint64_t)status.st_size);
	if (tmt_disk_read(fd, mark.footer, len, (uint64_t)status.st_size - len, &ignored) < 0)
		return mark;
	mark.size = (uint64_t)status.st_size;
	mark.device = status.st_dev;
	mark.inode = status.st_ino;
	return mark;
}

bool tmt_followed_state_is_current(const struct tmt_container *state,
				   const struct tmt_state_mark *mark)
{
	const struct tmt_zt_file *file = state->model->zt;
	struct tmt_state_mark now = read_mark(state->source->name);
	struct tmt_error ignored;
	char start[MANIFEST_START];
	struct tmt_span manifest = tmt_zt_stored_manifest(file);
	size_t len = tmt_min(sizeof(start), manifest.len);
	return now.size == mark->size && now.device == mark->device && now.inode == mark->inode &&
	       memcmp(now.footer, mark->footer, sizeof(now.footer)) == 0 &&
	       tmt_source_read(state->source, start, len, file->manifest_offset, &ignored) == 0 &&
	       (len == 0 || memcmp(start, manifest.bytes, len) == 0) &&
	       !tmt_zt_records_have_grown(file, state->source) &&
	       tmt_source_check(state->source, &ignored) == 0;
}

static bool was_only_appended_to(struct tmt_source *old, const struct tmt_source *new)
{
	struct tmt_error ignored;
	struct stat before, after;
	return fstat(old->fd, &before) == 0 && fstat(new->fd, &after) == 0 &&
	       before.st_dev == after.st_dev && before.st_ino == after.st_ino &&
	       tmt_source_check(old, &ignored) == 0;
}

static int check_can_be_followed(const struct tmt_container *state, struct tmt_error *err)
{
	const char *name = state->source->name;
	if (!state->model->zt)
		return tmt_fail(err, ENOTSUP, "%s: option 'follow' needs a zTensor file, not %s",
				name, state->model->format);
	TMT_FOR_ITEMS(struct tmt_source *, source, &state->model->sources)
		if ((*source)->wrapper)
			return tmt_fail(err, ENOTSUP,
					"%s: option 'follow' cannot follow a file inside %s", name,
					(*source)->wrapper);
	return 0;
}

int tmt_followed_open_state(const struct tmt_container *followed,
			    const struct tmt_container *previous, struct tmt_container **out,
			    struct tmt_state_mark *mark, struct tmt_error *err)
{
	const char *path = followed->source->name;
	struct tmt_options options = followed->options;
	options.shared_runtime = followed->runtime;
	options.may_lack_subdir = previous;
	struct stat status;
	/* Read first, so that a commit in between makes the state look outdated. */
	*mark = read_mark(path);
	if (tmt_file_check_outside(path, err) == 0 && stat(path, &status) == 0 &&
	    S_ISDIR(status.st_mode))
		return tmt_fail(
			err, EISDIR,
			"%s: option 'follow' needs a zTensor file, not a directory; a mirror shows changes by itself",
			path);
	TMT_AUTOCONTAINER struct tmt_container *state = NULL;
	TMT_TRY(tmt_container_open(path, &options, &state, err));
	TMT_TRY(check_can_be_followed(state, err));
	if (!previous)
		TMT_TRY(tmt_transforms_check_own_globs(state, err));
	else if (was_only_appended_to(previous->source, state->source))
		state->source->id = previous->source->id;
	*out = TMT_TAKE(state);
	return 0;
}

uint64_t tmt_followed_stamp(const struct tmt_container *followed)
{
	const char *path = followed->source->name;
	struct tmt_error ignored;
	struct stat status;
	return tmt_file_check_outside(path, &ignored) == 0 && stat(path, &status) == 0 ?
		       tmt_file_stamp(&status) :
		       0;
}
