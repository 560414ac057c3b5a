#include "open/directory.h"

#include "base/log.h"
#include "format/format.h"
#include "source/file.h"

#include <dirent.h>
#include <fnmatch.h>
#include <sys/stat.h>

/* `path` is NULL if the file is not to be looked into. */
static bool holds_tensors(const char *name, const char *path)
{
	struct tmt_span span = tmt_span_of(name);
	if (tmt_span_ends(span, ".index.json"))
		return true;
	/* The first part of a split stands for all. */
	if (fnmatch("*-[0-9][0-9][0-9][0-9][0-9]-of-*.gguf", name, 0) == 0 &&
	    !strstr(name, "-00001-of-"))
		return false;
	/* Looking inside these would take a pass over each. */
	if (tmt_span_ends(span, ".gz") || tmt_span_ends(span, ".zst")) {
		TMT_AUTOFREE char *inner = strndup(name, (size_t)(strrchr(name, '.') - name));
		return inner && tmt_format_is_usual_name(inner);
	}
	if (!path)
		return tmt_format_is_usual_name(name);
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	const struct tmt_format *format;
	struct tmt_error ignored;
	return tmt_format_is_usual_name(name) && tmt_file_open(path, &source, &ignored) == 0 &&
	       tmt_format_detect(source, &format, &ignored) == 0;
}

static bool is_own_ancestor(const char *path, const struct stat *status)
{
	TMT_AUTOFREE char *above = strdup(path);
	struct stat other;
	for (char *slash; above && (slash = strrchr(above, '/'));) {
		*slash = '\0';
		if (stat(*above ? above : "/", &other) == 0 && other.st_dev == status->st_dev &&
		    other.st_ino == status->st_ino)
			return true;
	}
	return false;
}

static int describe(struct tmt_directory_entry *entry, struct tmt_error *err)
{
	struct stat status;
	TMT_TRY(tmt_file_check_outside(entry->path, err));
	if (stat(entry->path, &status) < 0)
		return tmt_fail_errno(err, "cannot examine it");
	entry->size = (uint64_t)status.st_size;
	entry->mtime = status.st_mtim;
	if (S_ISDIR(status.st_mode)) {
		entry->kind = TMT_ENTRY_DIRECTORY;
		return is_own_ancestor(entry->path, &status) ?
			       tmt_fail(err, ELOOP, "it leads in a circle") :
			       0;
	}
	if (!S_ISREG(status.st_mode))
		return tmt_fail(err, ENODEV, "it is not a regular file");
	entry->kind =
		holds_tensors(entry->name, entry->path) ? TMT_ENTRY_CONTAINER : TMT_ENTRY_PLAIN;
	return 0;
}

static int visit_name(const char *directory, const char *name, tmt_directory_visitor *visit,
		      void *context, struct tmt_error *err)
{
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s/%s", directory, name);
	TMT_TRY(tmt_buffer_check(&path, err));
	struct tmt_directory_entry entry = { .name = name, .path = tmt_buffer_string(&path) };
	if (describe(&entry, err) == 0)
		return visit(context, &entry, err);
	tmt_log(TMT_WARNING, "%s is left out: %s", entry.path, err->text);
	return 0;
}

struct relay {
	const char *directory;
	tmt_directory_visitor *visit;
	void *context;
};

static int visit_remote(void *context, const struct tmt_remote_entry *found, struct tmt_error *err)
{
	const struct relay *relay = context;
	TMT_BUFFER(path);
	tmt_buffer_printf(&path, "%s/%s", relay->directory, found->name);
	TMT_TRY(tmt_buffer_check(&path, err));
	struct tmt_directory_entry entry = {
		.kind = found->is_directory		 ? TMT_ENTRY_DIRECTORY :
			holds_tensors(found->name, NULL) ? TMT_ENTRY_CONTAINER :
							   TMT_ENTRY_PLAIN,
		.name = found->name,
		.path = tmt_buffer_string(&path),
		.size = found->size,
		.mtime = found->mtime,
	};
	return relay->visit(relay->context, &entry, err);
}

int tmt_directory_read(struct tmt_remote *remote, const char *path, tmt_directory_visitor *visit,
		       void *context, struct tmt_error *err)
{
	if (remote)
		return tmt_remote_list(remote, path, visit_remote,
				       &(struct relay){ path, visit, context }, err);
	TMT_AUTOFREE struct dirent **entries = NULL;
	int count = scandir(path, &entries, NULL, versionsort), rc = 0;
	if (count < 0)
		return tmt_fail_errno(err, "%s: cannot read the directory", path);
	for (int i = 0; i < count; i++) {
		const char *name = entries[i]->d_name;
		if (rc == 0 && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
			rc = visit_name(path, name, visit, context, err);
		free(entries[i]);
	}
	return rc;
}
