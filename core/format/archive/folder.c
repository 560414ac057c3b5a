#include "format/archive/folder.h"

#include "base/path.h"
#include "format/archive/zip.h"
#include "format/format_hint.h"
#include "source/directory.h"
#include "stream/as_source.h"

#include <limits.h>

enum { MAX_LINKS = 8 };

struct archive {
	struct tmt_source directory;
	struct tmt_format_input input; /* without a model */
	struct tmt_zip zip;
	struct tmt_buffer members; /* by name */
	struct tmt_arena arena;
};

static const struct tmt_source_ops archive_ops;

bool tmt_archive_name_suggests_model(struct tmt_span name, bool is_strict)
{
	TMT_BUFFER(path);
	tmt_buffer_add_span(&path, name);
	const char *file = tmt_path_file_name(tmt_buffer_string(&path));
	if (tmt_name_is_leftover(file))
		return false;
	TMT_FOR_FORMATS(format) {
		const struct tmt_folder_format *folder = format->in_folder;
		if (folder && folder->lists_tensors && strcmp(file, "_metadata") != 0 &&
		    tmt_name_matches(file, folder->markers))
			return true;
	}
	return tmt_name_matches(file, TMT_WORDS("*.safetensors", "*.ckpt", "*.gguf", "*.distcp",
						"*model*.bin", "*model*.pt", "*model*.pth",
						"*rank*.pt", "saved_model.pb")) ||
	       (!is_strict && tmt_format_of_name(file));
}

/* The first member whose name is not before `name`. */
static const struct tmt_archive_member *first_from(const struct archive *archive,
						   struct tmt_span name)
{
	const struct tmt_archive_member *members =
		TMT_ITEMS(&archive->members, struct tmt_archive_member);
	size_t low = 0, high = TMT_ITEM_COUNT(&archive->members, struct tmt_archive_member);
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (tmt_span_compare(members[middle].name, name) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < TMT_ITEM_COUNT(&archive->members, struct tmt_archive_member) ? members + low :
										    NULL;
}

static const struct tmt_archive_member *find(const struct archive *archive, struct tmt_span name)
{
	const struct tmt_archive_member *member = first_from(archive, name);
	return member && tmt_span_equal(member->name, name) ? member : NULL;
}

static int follow_links(const struct archive *archive, const struct tmt_archive_member **member,
			struct tmt_error *err)
{
	for (int links = 0; *member && (*member)->link.bytes; links++)
		*member = links < MAX_LINKS ? find(archive, (*member)->link) : NULL;
	if (!*member)
		return tmt_fail(err, EBADMSG, "it is a link to no file of the archive");
	return (*member)->why_unusable ? tmt_fail(err, EBADMSG, "%s", (*member)->why_unusable) : 0;
}

static struct tmt_span below(const struct archive *archive, const char *path)
{
	path += strlen(archive->directory.name);
	return tmt_span_of(path + (*path == '/'));
}

static int compare_entries(const void *left, const void *right)
{
	return tmt_span_compare_natural(((const struct tmt_archive_member *)left)->name,
					((const struct tmt_archive_member *)right)->name);
}

/* Adds the members in the directory `start`, by their names there. That of a directory ends in a
 * slash. */
static void gather(const struct archive *archive, struct tmt_span start, struct tmt_buffer *out)
{
	TMT_BUFFER(next);
	const struct tmt_archive_member *member = first_from(archive, start);
	while (member && member->name.len > start.len &&
	       memcmp(member->name.bytes, start.bytes, start.len) == 0 && !out->failed) {
		struct tmt_archive_member entry = *member;
		entry.name = tmt_span_after(member->name, start.len);
		const char *slash = memchr(entry.name.bytes, '/', entry.name.len);
		entry.name.len = slash ? (size_t)(slash + 1 - entry.name.bytes) : entry.name.len;
		tmt_buffer_add(out, &entry, sizeof(entry));
		/* The least name after this file, or after all that is in this directory. */
		next.len = 0;
		tmt_buffer_add(&next, member->name.bytes,
			       start.len + entry.name.len - (slash != NULL));
		tmt_buffer_add_byte(&next, slash ? '/' + 1 : '\0');
		out->failed |= next.failed;
		member = first_from(archive, tmt_buffer_span(&next));
	}
}

static int archive_list(struct tmt_source *directory, const char *path,
			tmt_directory_visitor *visit, void *context, struct tmt_error *err)
{
	const struct archive *archive = (struct archive *)directory;
	TMT_BUFFER(start);
	TMT_BUFFER(entries);
	tmt_buffer_add_span(&start, below(archive, path));
	tmt_buffer_add(&start, "/", start.len > 0);
	TMT_TRY(tmt_buffer_check(&start, err));
	gather(archive, tmt_buffer_span(&start), &entries);
	TMT_TRY(tmt_buffer_check(&entries, err));
	if (entries.len == 0 && start.len > 0)
		return tmt_fail(err, ENOENT, "%s: there is no such folder", path);
	tmt_buffer_sort(&entries, sizeof(struct tmt_archive_member), compare_entries);
	TMT_FOR_ITEMS(const struct tmt_archive_member, found, &entries) {
		bool is_directory = tmt_span_ends(found->name, "/");
		const struct tmt_archive_member *file = found;
		TMT_BUFFER(whole);
		tmt_buffer_printf(&whole, "%s/%.*s", path, (int)found->name.len - is_directory,
				  found->name.bytes);
		TMT_TRY(tmt_buffer_check(&whole, err));
		struct tmt_directory_entry entry = { TMT_ENTRY_DIRECTORY,
						     .path = tmt_buffer_string(&whole),
						     .mtime = directory->mtime };
		entry.name = tmt_path_file_name(entry.path);
		if (!is_directory) {
			entry.kind = follow_links(archive, &file, err) < 0 ? TMT_ENTRY_UNUSABLE :
									     TMT_ENTRY_PLAIN;
			entry.size = file ? file->size : 0;
		}
		TMT_TRY(visit(context, &entry, err));
	}
	return 0;
}

static int archive_open(struct tmt_source *directory, const char *path, struct tmt_source **out,
			struct tmt_error *err)
{
	const struct archive *archive = (struct archive *)directory;
	const struct tmt_archive_member *member = find(archive, below(archive, path));
	if (!member)
		return tmt_fail(err, ENOENT, "the archive has no such file");
	TMT_TRY(follow_links(archive, &member, err));
	struct tmt_part part =
		tmt_part_of_range(archive->input.source, member->offset, member->size);
	const struct tmt_zip_member *zipped = member->zip_member;
	if (zipped)
		TMT_TRY(tmt_zip_part(&archive->zip, zipped, false, &part, err));
	struct tmt_member covered = { part.offset, part.stored_size, part.size,
				      zipped ? zipped->crc : 0,
				      part.encoding != &tmt_encoding_raw };
	part.member = covered.crc ? &covered : NULL;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	TMT_TRY(tmt_part_open(archive->input.runtime, &part, &stream, err));
	return tmt_stream_as_source(stream, archive->input.source, path, directory, out, err);
}

static void archive_destroy(struct tmt_source *directory)
{
	struct archive *archive = (struct archive *)directory;
	tmt_source_unref(archive->input.source);
	tmt_buffer_free(&archive->members);
	tmt_arena_free(&archive->arena);
	free(archive);
}

static const struct tmt_source_ops archive_ops = {
	.directory = &(const struct tmt_directory_source_ops){ .list = archive_list,
							       .open = archive_open },
	.destroy = archive_destroy,
};

struct tmt_source *tmt_archive_folder_of(const struct tmt_model *model)
{
	struct tmt_source **first = TMT_ITEMS(&model->file_sources, struct tmt_source *);
	return model->file_sources.len > 0 && (*first)->ops == &archive_ops ? *first : NULL;
}

/* Resolves "." and "..", and drops empty components. -EPERM if the path leaves the archive. */
static int clean_path(struct tmt_arena *arena, struct tmt_span *path, struct tmt_error *err)
{
	char *clean = tmt_arena_alloc(arena, path->len + 1, 1);
	if (!clean)
		return tmt_fail_memory(err);
	size_t len = 0;
	for (size_t at = 0, end; at < path->len; at = end + 1) {
		const char *slash = memchr(path->bytes + at, '/', path->len - at);
		end = slash ? (size_t)(slash - path->bytes) : path->len;
		struct tmt_span name = { path->bytes + at, end - at };
		if (tmt_span_has(name, '\0') || name.len > NAME_MAX || path->len > PATH_MAX)
			return tmt_malformed(err, "no file can have the name '%s'",
					     TMT_SHOW(*path));
		if (tmt_span_is(name, "..") && len == 0)
			return tmt_fail(err, EPERM, "the path '%s' leaves the archive",
					TMT_SHOW(*path));
		if (tmt_span_is(name, "..")) {
			while (len > 0 && clean[--len] != '/')
				continue;
		} else if (name.len > 0 && !tmt_span_is(name, ".")) {
			clean[len] = '/';
			len += len > 0;
			memcpy(clean + len, name.bytes, name.len);
			len += name.len;
		}
	}
	*path = (struct tmt_span){ clean, len };
	return 0;
}

static int compare_members(const void *left, const void *right)
{
	const struct tmt_archive_member *a = left, *b = right;
	return tmt_span_compare(a->name, b->name) ?: tmt_order(b->position, a->position);
}

static int arrange(struct archive *archive, struct tmt_error *err)
{
	size_t kept = 0;
	TMT_FOR_ITEMS(struct tmt_archive_member, member, &archive->members) {
		member->position = kept++;
		TMT_TRY(clean_path(&archive->arena, &member->name, err));
		if (member->link.bytes && clean_path(&archive->arena, &member->link, err) < 0)
			member->link = TMT_SPAN("");
	}
	tmt_buffer_sort(&archive->members, sizeof(struct tmt_archive_member), compare_members);
	struct tmt_archive_member *all = TMT_ITEMS(&archive->members, struct tmt_archive_member);
	kept = 0;
	TMT_FOR_ITEMS(struct tmt_archive_member, member, &archive->members)
		if (member->name.len > 0 && !tmt_span_starts(member->name, "__MACOSX/") &&
		    (kept == 0 || !tmt_span_equal(all[kept - 1].name, member->name)))
			all[kept++] = *member;
	archive->members.len = kept * sizeof(*all);
	return 0;
}

int tmt_archive_folder_add(const struct tmt_format_input *input, const struct tmt_zip *zip,
			   struct tmt_buffer *members, struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(members, err));
	struct archive *archive = calloc(1, sizeof(*archive));
	if (!archive)
		return tmt_fail_memory(err);
	TMT_AUTOSOURCE struct tmt_source *directory = &archive->directory;
	tmt_source_init(directory, &archive_ops, input->source->name, 0);
	directory->mtime = input->source->mtime;
	directory->is_remote = input->source->is_remote;
	archive->input = (struct tmt_format_input){ input->runtime, tmt_source_ref(input->source),
						    input->size, NULL };
	if (zip)
		archive->zip = *zip;
	archive->zip.input = &archive->input;
	TMT_SWAP(archive->members, *members);
	tmt_arena_absorb(&archive->arena, &input->model->arena);
	TMT_TRY(arrange(archive, err));
	return tmt_model_hold_for_files(input->model, directory, err);
}
