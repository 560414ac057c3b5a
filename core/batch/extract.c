#include "batch/extract.h"

#include "base/log.h"
#include "base/path.h"
#include "batch/limits.h"
#include "batch/output.h"
#include "model/name.h"
#include "store/new_file.h"

#include <limits.h>
#include <stdio.h>
#include <sys/xattr.h>

#define STEP (512 * TMT_KIB)

static int scan(struct tmt_handle *handle, tmt_tree_file_visitor *visit, void *context,
		struct tmt_error *err)
{
	for (uint64_t offset = 0;; offset += STEP) {
		TMT_READ_RESULT(reading);
		TMT_TRY(tmt_handle_read(handle, STEP, offset, &reading, err));
		TMT_TRY(tmt_read_result_to_memory(&reading, err));
		TMT_FOR_EACH(slice, &reading.slices[0], reading.count)
			TMT_TRY(visit(context, (struct tmt_span){ slice->bytes, slice->len }, err));
		if (reading.len < STEP)
			return 0;
	}
}

int tmt_tree_file_scan(struct tmt_node *node, tmt_tree_file_visitor *visit, void *context,
		       struct tmt_error *err)
{
	struct tmt_handle *handle;
	err->text[0] = '\0';
	int rc = tmt_tree_open(node, O_RDONLY, &handle, err);
	if (rc == 0) {
		rc = scan(handle, visit, context, err);
		tmt_handle_release(handle);
	}
	if (rc < 0 && !err->text[0])
		tmt_error_set(err, "%s", strerror(-rc));
	return rc;
}

struct extractor {
	const struct tmt_extraction *extraction;
	int top;			       /* the extraction's directory */
	const struct tmt_container *container; /* of the current tensor */
	struct tmt_tree *tree;		       /* of that container */
	bool cannot_write;		       /* the last failure was in writing, not in reading */
	bool has_warned;
};

static void extractor_free(struct extractor *extractor)
{
	tmt_tree_free(extractor->tree);
	tmt_close_at(&extractor->top);
}

static int write_failure(struct extractor *extractor, int rc)
{
	extractor->cannot_write = rc < 0;
	return rc;
}

/* As mkdirat(), for a directory that only the audience can enter. */
static int make_directory(int parent, const char *name, struct tmt_audience audience)
{
	if (mkdirat(parent, name, tmt_audience_first_mode(audience, 0777)) < 0)
		return -1;
	TMT_AUTOCLOSE int fd = openat(parent, name, O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (fd >= 0)
		tmt_audience_share(audience, fd, 0777);
	return 0;
}

/* Replaces `*directory` by its child, which is made for `audience` if it is missing. */
static int enter(int *directory, const char *name, int flags, struct tmt_audience audience,
		 struct tmt_error *err)
{
	struct stat status;
	int made = make_directory(*directory, name, audience) == 0 ? 0 : errno;
	int child = openat(*directory, name, O_DIRECTORY | O_CLOEXEC | flags);
	if (child >= 0) {
		tmt_close_at(directory);
		*directory = child;
		return 0;
	}
	if (errno == ENOENT && made)
		errno = made;
	int rc = tmt_fail_errno(err, "cannot make the directory '%s'", name);
	if (flags & O_NOFOLLOW && fstatat(*directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
	    S_ISLNK(status.st_mode))
		return tmt_fail(err, ELOOP, "'%s' is a symbolic link, and is not followed", name);
	return rc;
}

static int enter_all(int *directory, struct tmt_span path, int flags, struct tmt_audience audience,
		     struct tmt_error *err)
{
	struct tmt_name_cursor cursor = { path, false, 0 };
	for (struct tmt_span component; tmt_name_next(&cursor, &component);) {
		TMT_AUTOFREE char *name = strndup(component.bytes, component.len);
		if (!name)
			return tmt_fail_memory(err);
		/* The tree has no such names, whatever the container calls its tensors. */
		assert(!(flags & O_NOFOLLOW) || strcmp(name, "..") != 0);
		TMT_TRY(enter(directory, name, flags, audience, err));
	}
	return 0;
}

static void copy_xattrs(struct extractor *extractor, struct tmt_node *node, int fd)
{
	TMT_BUFFER(names);
	int rc = tmt_xattr_list(node, &names);
	for (size_t at = 0; rc == 0 && at < names.len; at += strlen(names.bytes + at) + 1) {
		TMT_BUFFER(value);
		rc = tmt_xattr_get(node, names.bytes + at, &value);
		if (rc == 0 && fsetxattr(fd, names.bytes + at, value.bytes, value.len, 0) < 0)
			rc = -errno;
	}
	if (rc == 0 || extractor->has_warned)
		return;
	extractor->has_warned = true;
	tmt_log(TMT_WARNING, "%s: extended attributes are lost (%s)%s",
		extractor->extraction->directory, strerror(-rc),
		extractor->extraction->as_npy ? "" :
						"; --npy keeps each dtype and shape in its file");
}

static int write_bytes(void *output, struct tmt_span bytes, struct tmt_error *err)
{
	((struct tmt_output *)output)->progress->done += bytes.len;
	return tmt_output_write(output, bytes, err);
}

static int copy_file(struct extractor *extractor, struct tmt_node *node, int directory,
		     const char *name, struct tmt_error *err)
{
	struct stat status;
	bool replace = extractor->extraction->replace;
	if (!replace && fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0)
		return write_failure(extractor,
				     tmt_fail(err, EEXIST, "it exists; --force replaces it"));
	TMT_NEW_FILE_AT(file, directory);
	file.audience = extractor->container->audience;
	TMT_TRY(write_failure(extractor, tmt_new_file_open(&file, name, err)));
	struct tmt_output output = { .fd = file.fd, .progress = extractor->extraction->progress };
	int rc = tmt_tree_file_scan(node, write_bytes, &output, err);
	if (rc < 0)
		return output.has_failed ? write_failure(extractor, rc) : rc;
	copy_xattrs(extractor, node, file.fd);
	return write_failure(extractor, tmt_new_file_name(&file, name, replace, err));
}

struct child {
	struct tmt_node *node;
	char name[NAME_MAX + 1];
	uint64_t cookie;
};

static bool take_child(void *context, const char *name, const struct tmt_entry *entry,
		       uint64_t cookie)
{
	struct child *child = context;
	if (child->node)
		return false;
	child->node = entry->node;
	child->cookie = cookie;
	snprintf(child->name, sizeof(child->name), "%s", name);
	return true;
}

/* Copies a file, or the directory of a tensor of several parts. */
static int copy_node(struct extractor *extractor, struct tmt_node *node, int parent,
		     const char *name, struct tmt_error *err)
{
	struct tmt_entry entry;
	tmt_tree_stat(node, &entry);
	if (!S_ISDIR(entry.status.st_mode))
		return copy_file(extractor, node, parent, name, err);
	TMT_AUTOCLOSE int directory = fcntl(parent, F_DUPFD_CLOEXEC, 0);
	TMT_TRY(write_failure(extractor, enter(&directory, name, O_RDONLY | O_NOFOLLOW,
					       extractor->container->audience, err)));
	for (struct child child = { 0 };; child.node = NULL) {
		TMT_TRY(tmt_tree_list(node, child.cookie, true, take_child, &child));
		if (!child.node)
			break;
		int rc = copy_node(extractor, child.node, directory, child.name, err);
		tmt_tree_forget(child.node, 1);
		TMT_TRY(rc);
	}
	copy_xattrs(extractor, node, directory);
	return 0;
}

/* `path` is relative to the extraction's directory. */
static int copy_to(struct extractor *extractor, struct tmt_node *node, const char *path,
		   struct tmt_error *err)
{
	const char *name = tmt_path_file_name(path);
	struct tmt_span above = { path, (size_t)(name - path) };
	TMT_AUTOCLOSE int directory = fcntl(extractor->top, F_DUPFD_CLOEXEC, 0);
	TMT_TRY(write_failure(extractor, enter_all(&directory, above, O_PATH | O_NOFOLLOW,
						   extractor->container->audience, err)));
	return copy_node(extractor, node, directory, name, err);
}

/* The files are those that a mount would show, so they are read from a tree. */
static int find_node(struct extractor *extractor, const struct tmt_selected *selected,
		     struct tmt_entry *out, struct tmt_error *err)
{
	if (extractor->container != selected->container) {
		tmt_tree_free(TMT_TAKE(extractor->tree));
		extractor->container = NULL;
		TMT_TRY(tmt_tree_new((struct tmt_container *)selected->container, &extractor->tree,
				     err));
		extractor->container = selected->container;
	}
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, extractor->extraction->as_npy ? ".as/npy/%.*s.npy" : "%.*s",
			  (int)selected->tensor->path.len, selected->tensor->path.bytes);
	TMT_TRY(tmt_buffer_check(&path, err));
	int rc = tmt_tree_resolve(extractor->tree, tmt_buffer_string(&path), out);
	return rc < 0 ? tmt_fail(err, -rc, "it has no file %s", TMT_SHOW(tmt_buffer_span(&path))) :
			0;
}

static int extract_tensor(struct extractor *extractor, const struct tmt_selected *selected,
			  struct tmt_error *err)
{
	const struct tmt_extraction *extraction = extractor->extraction;
	struct tmt_span file = selected->container->file;
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s%s%.*s%s", file.bytes ?: "", file.bytes ? "/" : "",
			  (int)selected->tensor->path.len, selected->tensor->path.bytes,
			  extraction->as_npy ? ".npy" : "");
	TMT_TRY(tmt_buffer_check(&path, err));

	struct tmt_entry entry;
	int rc = find_node(extractor, selected, &entry, err);
	if (rc == 0) {
		rc = copy_to(extractor, entry.node, tmt_buffer_string(&path), err);
		tmt_tree_forget(entry.node, 1);
	}
	if (extractor->cannot_write)
		return tmt_fail_in(err, rc, "%s/%s", extraction->directory,
				   tmt_buffer_string(&path));
	return rc < 0 ? tmt_fail_in_tensor(err, rc, selected->container, selected->tensor) : 0;
}

static uint64_t size_of(struct extractor *extractor, const struct tmt_selected *selected)
{
	struct tmt_entry entry;
	struct tmt_error ignored;
	if (!extractor->extraction->as_npy || find_node(extractor, selected, &entry, &ignored) < 0)
		return tmt_tensor_size(selected->tensor);
	tmt_tree_forget(entry.node, 1);
	return (uint64_t)entry.status.st_size;
}

/* Opens the extraction's directory, which is made if it is missing, and checks its free space. */
static int open_top(const struct tmt_batch *batch, struct extractor *extractor,
		    struct tmt_error *err)
{
	const struct tmt_extraction *extraction = extractor->extraction;
	int *top = &extractor->top;
	struct tmt_space_needed needed = { 0 };
	struct tmt_audience audience = { 0 };
	TMT_FOR_ITEMS(struct tmt_selected, selected, &batch->selected) {
		if (!tmt_tensor_fault(selected->tensor).bytes)
			tmt_space_needed_add(&needed, selected->tensor,
					     size_of(extractor, selected));
		audience = tmt_audience_common(audience, selected->container->audience);
	}
	extraction->progress->total = needed.total;

	const char *path = extraction->directory;
	if (!path[0])
		return tmt_fail(err, ENOENT, "the directory's name is empty");
	*top = open(path[0] == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
	TMT_TRY(enter_all(top, tmt_span_of(path), O_PATH, audience, err));
	/* Files that are replaced give their space back one by one. */
	return tmt_space_check(&needed, extraction->replace ? needed.largest : needed.total, *top,
			       err);
}

int tmt_extract(const struct tmt_batch *batch, const struct tmt_extraction *extraction,
		struct tmt_error *err)
{
	const char *path = extraction->directory;
	TMT_CLEANUP(extractor_free)
	struct extractor extractor = { .extraction = extraction, .top = -1 };
	int rc = open_top(batch, &extractor, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", path);

	size_t failures = 0;
	TMT_FOR_ITEMS(struct tmt_selected, selected, &batch->selected) {
		rc = extract_tensor(&extractor, selected, err);
		if (extractor.cannot_write)
			return rc;
		if (rc < 0)
			tmt_log(TMT_ERROR, "%s", err->text);
		failures += rc < 0;
	}
	if (failures > 0)
		return tmt_fail(err, EIO, "%s: %zu of the %zu tensors could not be extracted", path,
				failures, tmt_selected_count(batch));
	return 0;
}
