/* PyTorch: a pickle whose tensors refer to storages, which are members of a zip archive or, before
 * version 1.6, follow the pickle. */
#include "format/torch/torch.h"

#include "base/cbor.h"
#include "base/log.h"
#include "format/unread.h"
#include "model/verify.h"

#define UNUSED_STORAGE "it is a storage that no tensor is read from"

static void warn_of_shards(const struct tmt_torch *torch)
{
	TMT_BUFFER(others);
	if (torch->shards.count > 1)
		tmt_buffer_printf(&others, "; likewise %zu more", torch->shards.count - 1);
	if (torch->shards.count > 0)
		tmt_log(TMT_WARNING,
			"%s: '%s' is a %s, and its _local_tensor is only one rank's shard of it%s",
			torch->input->source->name, torch->shards.first, torch->shards.class,
			tmt_buffer_string(&others));
}

static int finish(struct tmt_torch *torch, int rc, struct tmt_error *err)
{
	if (rc == 0)
		warn_of_shards(torch);
	TMT_BUFFER(map);
	tmt_buffer_add_byte(&map, TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
	tmt_buffer_add_span(&map, tmt_buffer_span(&torch->attributes));
	tmt_buffer_add_byte(&map, TMT_CBOR_BREAK);
	map.failed |= torch->attributes.failed;
	tmt_buffer_free(&torch->attributes);
	return rc < 0 ? rc : tmt_format_set_attributes(torch->input, &map, err);
}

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
	/* Each byte costs at least one, and checking the CRC would inflate them all first. */
	TMT_TRY(tmt_format_check_header_size(part.size, err));
	TMT_TRY(tmt_pickle_spend(&(uint64_t){ pickle.allowance }, part.size, err));
	TMT_TRY(open_checked(&cursor, torch, &part, "pickle", err));
	TMT_TRY(tmt_pickle_read(&pickle, &cursor, &root));
	if (tmt_cursor_left(&cursor) > 0)
		TMT_TRY(tmt_model_skip(torch->input->model, tmt_span_of(name),
				       "it has more data after its first pickle", err));
	return tmt_torch_walk(torch, &pickle, root, prefix, err);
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
				tmt_model_skip(zip->input->model, member->name, UNUSED_STORAGE,
					       err) :
				tmt_unread_member(zip, member, err));
	}
	return 0;
}

int tmt_torch_read_zip(const struct tmt_zip *zip, const struct tmt_zip_member *pickle,
		       struct tmt_error *err)
{
	TMT_AUTOFREE bool *is_used = calloc(zip->count, sizeof(*is_used));
	if (!is_used)
		return tmt_fail_memory(err);
	struct archive archive = {
		zip, { pickle->name.bytes, pickle->name.len - strlen("data.pkl") }, NULL, is_used
	};
	struct tmt_torch torch = { .input = zip->input,
				   .find_storage = find_zip_storage,
				   .storages = &archive };
	zip->input->model->format = tmt_format_torch.name;
	int rc = read_byte_order(&torch, &archive, err);
	if (rc == 0)
		rc = walk_member(&torch, &archive, "data", "", err);
	/* TorchScript keeps here the tensors that tracing has folded into its code. */
	if (rc == 0)
		rc = walk_member(&torch, &archive, "constants", "constants", err);
	if (rc == 0)
		rc = skip_unused_members(&archive, err);
	return finish(&torch, rc, err);
}

struct legacy_storage {
	struct tmt_span key;
	unsigned width;
	bool is_placed, is_used;
	uint64_t offset, size;
};

static bool legacy_probe(struct tmt_span head, uint64_t size)
{
	static const char magic[] = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";
	return tmt_span_starts(head, "L119547037146038801333356L") ||
	       (head.len > 11 && (uint8_t)head.bytes[0] == 0x80 &&
		tmt_span_starts(tmt_span_after(head, head.bytes[1] >= 4 ? 11 : 2), magic));
}

static int compare_storages(const void *left, const void *right)
{
	return tmt_span_compare(((const struct legacy_storage *)left)->key,
				((const struct legacy_storage *)right)->key);
}

static struct legacy_storage *storage_of(const struct tmt_buffer *storages, struct tmt_span key)
{
	return storages->len == 0 ? NULL :
				    bsearch(&(struct legacy_storage){ .key = key }, storages->bytes,
					    TMT_ITEM_COUNT(storages, struct legacy_storage),
					    sizeof(struct legacy_storage), compare_storages);
}

static int find_legacy_storage(const struct tmt_torch *torch, struct tmt_span key,
			       struct tmt_part *out, struct tmt_error *err)
{
	struct legacy_storage *storage = storage_of(torch->storages, key);
	if (!storage || !storage->is_placed)
		return tmt_malformed(err, "the file lacks its storage '%s'", TMT_SHOW(key));
	storage->is_used = true;
	*out = tmt_part_of_range(torch->input->source, storage->offset, storage->size);
	return 0;
}

/* Each storage is a count of elements, then those. Only its id tells how wide they are. */
static int place_storages(const struct tmt_pickle *pickle, const struct tmt_pickled *keys,
			  struct tmt_cursor *cursor, struct tmt_buffer *storages,
			  struct tmt_error *err)
{
	for (size_t i = 0; i < pickle->persistent.count; i++) {
		struct tmt_torch_storage id;
		if (tmt_torch_read_storage(pickle->persistent.at[i], &id, err) == 0)
			tmt_buffer_add(storages,
				       &(struct legacy_storage){ .key = id.key,
								 .width = id.dtype->bits / 8 },
				       sizeof(struct legacy_storage));
	}
	TMT_TRY(tmt_buffer_check(storages, err));
	tmt_buffer_sort(storages, sizeof(struct legacy_storage), compare_storages);

	for (size_t i = 0; i < keys->items.count; i++) {
		struct tmt_span key = tmt_pickled_name(keys->items.at[i]);
		struct legacy_storage *storage = storage_of(storages, key);
		if (!storage)
			return tmt_malformed(
				err, "storage '%s' is of an unknown type, which hides all after it",
				TMT_SHOW(key));
		uint64_t count = tmt_cursor_number(cursor, 8);
		TMT_TRY(cursor->rc);
		if (count > INT64_MAX / 32)
			return tmt_malformed(err, "storage '%s' has an impossible size",
					     TMT_SHOW(key));
		*storage = (struct legacy_storage){ key,   storage->width, true,
						    false, cursor->at,	   count * storage->width };
		if (storage->size > tmt_cursor_left(cursor))
			return tmt_format_cut_short(cursor->stream->size,
						    cursor->at + storage->size, err);
		cursor->at += storage->size;
	}
	return 0;
}

static int skip_unused_storages(const struct tmt_format_input *input,
				const struct tmt_buffer *storages, struct tmt_error *err)
{
	for (size_t i = 0; i < TMT_ITEM_COUNT(storages, struct legacy_storage); i++) {
		const struct legacy_storage *storage =
			TMT_ITEMS(storages, struct legacy_storage) + i;
		if (storage->size == 0 || storage->is_used)
			continue;
		TMT_BUFFER(name);
		tmt_buffer_printf(&name, "storage %s", TMT_SHOW(storage->key));
		TMT_TRY(tmt_model_skip(input->model, tmt_buffer_span(&name), UNUSED_STORAGE, err));
	}
	return 0;
}

static int legacy_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	enum { MAGIC, VERSION, HOST, OBJECT, KEYS, PICKLES };
	struct tmt_pickled *roots[PICKLES];
	TMT_PICKLE(pickle, input->size);
	TMT_CURSOR(cursor);
	TMT_BUFFER(storages);
	TMT_TRY(tmt_cursor_open(&cursor, input, err));
	for (size_t i = 0; i < PICKLES; i++)
		TMT_TRY(tmt_pickle_read(&pickle, &cursor, &roots[i]));
	TMT_TRY(place_storages(&pickle, roots[KEYS], &cursor, &storages, err));
	struct tmt_torch torch = { .input = input,
				   .find_storage = find_legacy_storage,
				   .storages = &storages };
	int rc = tmt_torch_walk(&torch, &pickle, roots[OBJECT], "", err);
	if (rc == 0)
		rc = skip_unused_storages(input, &storages, err);
	if (rc == 0)
		rc = tmt_unread_range(input, cursor.at, tmt_cursor_left(&cursor), err);
	return finish(&torch, rc, err);
}

const struct tmt_format tmt_format_torch = {
	.name = "torch",
	.file_names = { "*.pt", "*.pth", "*.bin", "*.ckpt", "*.pt.tar", "*.pth.tar", "*.ckpt.tar" },
	.probe = legacy_probe,
	.read = legacy_read,
};
