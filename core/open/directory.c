#include "open/directory.h"

#include "base/log.h"
#include "base/path.h"
#include "format/recognize.h"
#include "open/checkpoint.h"

#include <fnmatch.h>

struct listing {
	const struct tmt_container *root;
	tmt_directory_visitor *visit;
	void *context;
	bool warns; /* of the entries that are left out */
	/* The names of the first parts of splits that have been seen, each between slashes. */
	struct tmt_buffer first_parts;
};

/* The first part of a GGUF split stands for all of it. A part without a first one stays a
 * container, so that the broken split is not taken for plain files. */
static bool is_later_part(struct listing *listing, const struct tmt_directory_entry *entry)
{
	const char *name = entry->name;
	static const char pattern[] =
		"*-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9].gguf";
	if (fnmatch(pattern, name, FNM_CASEFOLD) != 0)
		return false;
	TMT_BUFFER(first);
	tmt_buffer_printf(&first, "/%s/", name);
	if (first.failed)
		return false;
	char *number = first.bytes + first.len - strlen("00001-of-00002.gguf/");
	if (strncmp(number, "00001", 5) == 0) {
		tmt_buffer_add_span(&listing->first_parts, tmt_buffer_span(&first));
		return false;
	}
	memset(number, '0', 4);
	number[4] = '1';
	if (entry->status.is_known) {
		TMT_BUFFER(path);
		first.len--;
		return access(tmt_path_beside(&path, entry->path, tmt_buffer_string(&first) + 1),
			      F_OK) == 0;
	}
	return memmem(tmt_buffer_span(&listing->first_parts).bytes, listing->first_parts.len,
		      first.bytes, first.len);
}

/* Returns whether a file holds tensors, or fails with the reason to leave it out. */
static int classify(const struct tmt_container *root, const struct tmt_directory_entry *file,
		    struct tmt_error *err)
{
	/* On a server, looking into each file would cost a request. */
	int has_tensors = file->status.is_known ?
				  tmt_is_tensor_file(root->runtime, file->path, err) :
				  tmt_is_tensor_file_name(file->name);
	if (has_tensors == 0 && file->status.is_outside && !root->options.outside_links)
		return tmt_fail(
			err, EPERM,
			"a link leads out of the folder; if you trust it, pass -o outside_links");
	return has_tensors;
}

static int visit_entry(void *context, const struct tmt_directory_entry *found,
		       struct tmt_error *err)
{
	struct listing *listing = context;
	struct tmt_directory_entry entry = *found;
	if (entry.kind == TMT_ENTRY_PLAIN) {
		int rc = classify(listing->root, &entry, err);
		if (rc == -EIO || tmt_source_failure_is_transient(listing->root->source, rc))
			return tmt_fail_in(err, rc, "%s", entry.path);
		if (rc < 0)
			entry.kind = TMT_ENTRY_UNUSABLE;
		else if (rc > 0 && !is_later_part(listing, &entry))
			entry.kind = TMT_ENTRY_CONTAINER;
	} else if (entry.kind == TMT_ENTRY_UNUSABLE && tmt_is_tensor_file_name(entry.name)) {
		entry.kind = TMT_ENTRY_CONTAINER;
		entry.status.is_known = true;
		entry.status.permissions =
			(struct tmt_permissions){ geteuid(), getegid(), S_IRUSR };
	}
	if (entry.kind != TMT_ENTRY_UNUSABLE)
		return listing->visit(listing->context, &entry, err);
	if (listing->warns)
		tmt_log_once(TMT_WARNING, "%s is left out: %s", entry.path, err->text);
	return 0;
}

static int list(struct listing listing, const char *path, struct tmt_error *err)
{
	int rc = tmt_source_list(listing.root->source, path, visit_entry, &listing, err);
	tmt_buffer_free(&listing.first_parts);
	return rc;
}

int tmt_directory_read(const struct tmt_container *root, const char *path,
		       tmt_directory_visitor *visit, void *context, struct tmt_error *err)
{
	return list((struct listing){ root, visit, context, .warns = true }, path, err);
}

int tmt_directory_read_entry(const struct tmt_container *root, const char *path, const char *name,
			     tmt_directory_visitor *visit, void *context, struct tmt_error *err)
{
	struct listing listing = { root, visit, context, .warns = true };
	int rc = tmt_local_directory_visit(root->source, path, name, visit_entry, &listing, err);
	tmt_buffer_free(&listing.first_parts);
	return rc;
}

struct search {
	struct listing listing; /* what each directory starts with */
	unsigned budget;	/* a directory costs more of it than a file */
};

static int search_entry(void *context, const struct tmt_directory_entry *entry,
			struct tmt_error *err)
{
	struct search *search = context;
	unsigned cost = entry->kind == TMT_ENTRY_DIRECTORY ? 100 : 1;
	if (entry->kind == TMT_ENTRY_CONTAINER || search->budget < cost ||
	    tmt_marks_listing(tmt_marks_of_name(entry->name), true))
		return -ECANCELED;
	search->budget -= cost;
	return entry->kind == TMT_ENTRY_DIRECTORY ? list(search->listing, entry->path, err) : 0;
}

bool tmt_directory_lacks_tensors(const struct tmt_container *root)
{
	struct tmt_error ignored;
	struct search search = { { root, search_entry, &search, .warns = false },
				 .budget = root->source->is_remote ? 99 : 2000 };
	return list(search.listing, root->source->name, &ignored) == 0;
}
