#include "open/checkpoint.h"

#include "format/format_hint.h"
#include "open/load.h"
#include "source/file.h"
#include "source/fileset.h"

#include <fnmatch.h>

#define FOR_MARKED(row, marks)                                                                     \
	for (size_t row = 0; tmt_formats[row]; (row)++)                                            \
		if (tmt_formats[row]->in_folder && ((marks) >> (row)&1))
#define ALL_MARKS (~(tmt_marks)0)

tmt_marks tmt_marks_of_name(const char *name)
{
	tmt_marks marks = 0;
	FOR_MARKED(row, tmt_name_is_leftover(name) ? 0 : ALL_MARKS)
	{
		for (const char *const *marker = tmt_formats[row]->in_folder->markers; *marker;
		     marker++)
			marks |= (tmt_marks)(fnmatch(*marker, name, 0) == 0) << row;
	}
	return marks;
}

tmt_marks tmt_marks_listing(tmt_marks marks, bool lists_tensors)
{
	tmt_marks kept = 0;
	FOR_MARKED(row, marks)
	{
		kept |= (tmt_marks)(tmt_formats[row]->in_folder->lists_tensors == lists_tensors)
			<< row;
	}
	return kept;
}

bool tmt_marks_own(tmt_marks marks, const char *name)
{
	FOR_MARKED(row, marks)
	{
		const char *const *own = tmt_formats[row]->in_folder->own_entries;
		if (name ? tmt_name_matches(name, own) : *own && strcmp(*own, "*") == 0)
			return true;
	}
	return false;
}

static int add_marks(void *marks, const struct tmt_directory_entry *entry, struct tmt_error *err)
{
	if (entry->kind != TMT_ENTRY_DIRECTORY)
		*(tmt_marks *)marks |= tmt_marks_listing(tmt_marks_of_name(entry->name), true);
	return 0;
}

static bool has_file(const char *folder, const char *name)
{
	struct stat status;
	struct tmt_error ignored;
	TMT_BUFFER(buffer);
	tmt_buffer_printf(&buffer, "%s/%s", folder, name);
	const char *path = tmt_buffer_string(&buffer);
	return tmt_file_check_outside(path, &ignored) == 0 && stat(path, &status) == 0 &&
	       S_ISREG(status.st_mode);
}

int tmt_marks_of_folder(const struct tmt_container *root, const char *path, tmt_marks *out,
			struct tmt_error *err)
{
	*out = 0;
	if (!root->source->ops->directory->examine)
		return tmt_source_list(root->source, path, add_marks, out, err);
	FOR_MARKED(row, tmt_marks_listing(ALL_MARKS, true))
	{
		for (const char *const *marker = tmt_formats[row]->in_folder->markers; *marker;
		     marker++)
			*out |= (tmt_marks)has_file(path, *marker) << row;
	}
	return 0;
}

static int load_as(const struct tmt_format *format, const struct tmt_container *root,
		   const char *path, const char *chosen, struct tmt_container **out,
		   struct tmt_error *err)
{
	TMT_AUTOFILESET struct tmt_fileset *files = NULL;
	TMT_AUTOUNLOAD struct tmt_container *container = tmt_container_of_directory(root);
	if (!container)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_fileset_of_folder(root->source, path, &files, err));
	files->follows_links = root->runtime->outside_links;
	tmt_source_unref(container->source);
	container->source = tmt_source_ref(&files->source);
	container->directory = NULL;
	container->model->format = format->name;
	TMT_TRY(tmt_model_hold(container->model, &files->source, err));
	struct tmt_folder_input input = { root->runtime, files, container->model, chosen };
	TMT_TRY(format->in_folder->read(&input, err));
	tmt_format_seal(container->model);
	if (root->options.overlay)
		TMT_TRY(tmt_fileset_stamp_unseen(files, root->options.overlay, err));
	*out = TMT_TAKE(container);
	return 0;
}

int tmt_checkpoint_load(const struct tmt_container *root, const char *path, const char *chosen,
			tmt_marks *marks, struct tmt_container **out, struct tmt_error *err)
{
	tmt_marks candidates = *marks;
	*marks = 0;
	FOR_MARKED(row, candidates)
	{
		int rc = load_as(tmt_formats[row], root, path, chosen, out, err);
		if (rc == -ENOMEDIUM)
			continue;
		*marks = (tmt_marks)1 << row;
		return rc == -ENOENT ? -EBADMSG : rc;
	}
	return 0;
}
