/* PyTorch: a zip archive with one folder, of any name, that holds a pickle and the storages that
 * its tensors refer to. */
#include "format/torch/torch.h"

#include "format/archive/zip.h"
#include "model/verify.h"

struct archive {
	const struct tmt_zip *zip;
	struct tmt_span folder; /* with its slash */
	const char *pickle; /* "data" or "constants", which is also the folder of its storages */
	bool *is_used;	    /* for each member */
};

/* -ENOENT if there is no such member. */
static int find_member(const struct archive *archive, const char *before, struct tmt_span name,
		       struct tmt_part *out, struct tmt_error *err)
{
	TMT_BUFFER(path);
	tmt_buffer_add_span(&path, archive->folder);
	tmt_buffer_add_string(&path, before);
	tmt_buffer_add_span(&path, name);
	TMT_TRY(tmt_buffer_check(&path, err));
	const struct tmt_zip_member *member = tmt_zip_find(archive->zip, tmt_buffer_span(&path));
	if (!member)
		return tmt_fail(err, ENOENT, "the archive lacks '%s'",
				TMT_SHOW(tmt_buffer_span(&path)));
	archive->is_used[member - archive->zip->members] = true;
	return tmt_zip_part(archive->zip, member, true, out, err);
}

static int find_zip_storage(const struct tmt_torch *torch, struct tmt_span key,
			    struct tmt_part *out, struct tmt_error *err)
{
	const struct archive *archive = torch->storages;
	int rc = find_member(archive, strcmp(archive->pickle, "data") == 0 ? "data/" : "constants/",
			     key, out, err);
	return rc == -ENOENT ? -EBADMSG : rc;
}

/* A parser may stop before the end of a member, where its CRC would be checked. */
static int open_checked(struct tmt_cursor *cursor, const struct tmt_torch *torch,
			const struct tmt_part *part, const char *what, struct tmt_error *err)
{
	int rc = tmt_verify_part(torch->input->runtime, part, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "its %s", what);
	return tmt_cursor_open_part(cursor, torch->input->runtime, part, err);
}

static int read_byte_order(struct tmt_torch *torch, const struct archive *archive,
			   struct tmt_error *err)
{
	TMT_CURSOR(cursor);
	struct tmt_part part;
	int rc = find_member(archive, "byteorder", TMT_NO_SPAN, &part, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	if (part.size > TMT_CURSOR_WINDOW)
		return tmt_malformed(err, "its byte order is not a word");
	TMT_TRY(open_checked(&cursor, torch, &part, "byte order", err));
	torch->is_big_endian = tmt_span_is(tmt_cursor_peek(&cursor, 3), "big");
	return cursor.rc;
}

/* A device mesh keeps its ranks in a tensor of int32, which is none of the model's. */
static int use_meshes(const struct archive *archive, const struct tmt_pickle *pickle,
		      struct tmt_error *err)
{
	for (size_t i = 0; i < pickle->persistent.count; i++) {
		struct tmt_torch_storage storage;
		struct tmt_part unused;
		if (tmt_torch_read_storage(pickle->persistent.at[i], &storage, err) < 0 ||
		    storage.dtype->name[0] != 'i')
			continue;
		int rc = find_member(archive, "data/", storage.key, &unused, err);
		if (tmt_source_failure_is_transient(archive->zip->input->source, rc))
			return rc;
	}
	return 0;
}

static int walk_member(struct tmt_torch *torch, struct archive *archive, const char *name,
		       const char *prefix, struct tmt_error *err)
{
	TMT_PICKLE(pickle, torch->input->size);
	TMT_CURSOR(cursor);
	struct tmt_part part;
	struct tmt_pickled *root;
	archive->pickle = name;
	int rc = find_member(archive, name, TMT_SPAN(".pkl"), &part, err);
	if (rc < 0)
		return rc == -ENOENT ? 0 : rc;
	/* Refuse a pickle that must exceed the limits before checking its CRC inflates it all. */
	TMT_TRY(tmt_format_check_header_size(part.size, err));
	TMT_TRY(tmt_pickle_spend(&(uint64_t){ pickle.allowance }, part.size, err));
	TMT_TRY(open_checked(&cursor, torch, &part, "pickle", err));
	TMT_TRY(tmt_pickle_read(&pickle, &cursor, &root));
	if (tmt_cursor_left(&cursor) > 0)
		TMT_TRY(tmt_model_skip(torch->input->model, tmt_span_of(name),
				       "it has more data after its first pickle", err));
	torch->pickle = &pickle;
	torch->allowance = tmt_pickle_allowance(torch->input->size);
	if (torch->hooks && torch->hooks->take_root)
		return torch->hooks->take_root(torch, root, err);
	TMT_TRY(tmt_torch_walk(torch, &pickle, root, prefix, err));
	return torch->hooks && torch->hooks->take_distributed ? use_meshes(archive, &pickle, err) :
								0;
}

/* What PyTorch writes for itself, and TorchScript's code. `name` is within the folder. */
static bool is_bookkeeping(struct tmt_span name)
{
	static const char *const names[] = {
		"version",
		".format_version",
		".storage_alignment",
		".data/version",
		"bytecode.pkl",
		"traced_inputs.pkl",
		".data/serialization_id",
		"mobile_debug_handles.pkl",
	};
	for (size_t i = 0; i < TMT_COUNT(names); i++)
		if (tmt_span_is(name, names[i]))
			return true;
	return tmt_span_starts(name, "code/") &&
	       (tmt_span_ends(name, ".py") || tmt_span_ends(name, ".debug_pkl"));
}

static int skip_unused_members(const struct archive *archive, struct tmt_error *err)
{
	const struct tmt_zip *zip = archive->zip;
	for (size_t i = 0; i < zip->count; i++) {
		const struct tmt_zip_member *member = &zip->members[i];
		struct tmt_span start = { member->name.bytes,
					  tmt_min(member->name.len, archive->folder.len) };
		struct tmt_span name = tmt_span_equal(start, archive->folder) ?
					       tmt_span_after(member->name, start.len) :
					       TMT_NO_SPAN;
		if (archive->is_used[i] || member->size == 0 || is_bookkeeping(name))
			continue;
		TMT_TRY(tmt_span_starts(name, "data/") || tmt_span_starts(name, "constants/") ?
				tmt_model_skip(zip->input->model, member->name,
					       TMT_TORCH_UNUSED_STORAGE, err) :
				tmt_unread_member(zip, member, err));
	}
	return 0;
}

static int read_with(const struct tmt_zip *zip, const struct tmt_zip_member *pickle,
		     const struct tmt_torch_hooks *hooks, struct tmt_error *err)
{
	TMT_AUTOFREE bool *is_used = calloc(zip->count, sizeof(*is_used));
	if (!is_used)
		return tmt_fail_memory(err);
	struct archive archive = {
		zip, { pickle->name.bytes, pickle->name.len - strlen("data.pkl") }, NULL, is_used
	};
	TMT_BUFFER(attributes);
	struct tmt_torch torch = { .hooks = hooks,
				   .input = zip->input,
				   .find_storage = find_zip_storage,
				   .storages = &archive,
				   .attributes = &attributes };
	TMT_TRY(read_byte_order(&torch, &archive, err));
	TMT_TRY(walk_member(&torch, &archive, "data", hooks && hooks->prefix ? hooks->prefix : "",
			    err));
	if (hooks && hooks->take_root)
		return 0;
	/* TorchScript keeps here the tensors that tracing has folded into its code. */
	TMT_TRY(walk_member(&torch, &archive, "constants", "constants", err));
	TMT_TRY(skip_unused_members(&archive, err));
	return tmt_torch_finish(&torch, err);
}

static int read_zip(const struct tmt_zip *zip, const struct tmt_zip_member *pickle,
		    struct tmt_error *err)
{
	return read_with(zip, pickle, NULL, err);
}

int tmt_torch_read_archive(const struct tmt_format_input *input,
			   const struct tmt_torch_hooks *hooks, struct tmt_error *err)
{
	char bytes[TMT_PROBE_BYTES];
	struct tmt_span head = { bytes, tmt_min(input->size, sizeof(bytes)) };
	struct tmt_zip zip = { 0 };
	TMT_TRY(tmt_source_read(input->source, bytes, head.len, 0, err));
	if (tmt_zip_probe(head, input->size))
		TMT_TRY(tmt_zip_open(input, &zip, err));
	/* From a server, the members' own headers are best asked for all at once. */
	TMT_FOR_ZIP_MEMBERS(member, &zip)
		tmt_source_expect(input->source, member->header_offset, TMT_PROBE_BYTES);
	TMT_FOR_ZIP_MEMBERS(member, &zip)
		if (tmt_span_is(tmt_zip_below_folder(member->name), "data.pkl"))
			return read_with(&zip, member, hooks, err);
	return tmt_fail(err, ENOEXEC, "it is not a zip archive that torch.save wrote");
}

static enum tmt_zip_evidence judge_member(struct tmt_span name)
{
	name = tmt_zip_below_folder(name);
	if (tmt_span_is(name, "data.pkl"))
		return TMT_ZIP_DECISIVE;
	return tmt_span_is(name, "data/0") ? TMT_ZIP_TYPICAL : TMT_ZIP_FOREIGN;
}

/* Other archives, such as Python's wheels, can have a data.pkl among their files. */
static bool confirm_zip(const struct tmt_zip *zip)
{
	bool has_pickle = false, has_companion = false;
	TMT_FOR_ZIP_MEMBERS(member, zip) {
		struct tmt_span name = tmt_zip_below_folder(member->name);
		has_pickle |= tmt_span_is(name, "data.pkl");
		has_companion |= tmt_span_is(name, "version") ||
				 tmt_span_is(name, ".data/version") || tmt_span_is(name, "data/0");
	}
	return has_pickle && has_companion;
}

const struct tmt_format tmt_format_torch = {
	.name = "torch",
	.file_names = { "*.pt", "*.pth", "*.bin", "*.ckpt", "*.pt.tar", "*.pth.tar", "*.ckpt.tar" },
	.global_attributes = (const char *const[]){ NULL },
	.probe = tmt_torch_legacy_probe,
	.read = tmt_torch_legacy_read,
	.in_zip = &(const struct tmt_zip_format){ judge_member, confirm_zip, .read = read_zip },
};
