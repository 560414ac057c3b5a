/* PyTorch before version 1.6: five pickles, and then the storages back to back. */
#include "format/torch/torch.h"

struct legacy_storage {
	struct tmt_span key;
	unsigned width;
	bool is_placed, is_used;
	uint64_t offset, size;
};

bool tmt_torch_legacy_probe(struct tmt_span head, uint64_t size)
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
	TMT_FOR_ITEMS(struct legacy_storage, storage, storages) {
		if (storage->size == 0 || storage->is_used)
			continue;
		TMT_BUFFER(name);
		tmt_buffer_printf(&name, "storage %s", TMT_SHOW(storage->key));
		TMT_TRY(tmt_model_skip(input->model, tmt_buffer_span(&name),
				       TMT_TORCH_UNUSED_STORAGE, err));
	}
	return 0;
}

int tmt_torch_legacy_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	enum { MAGIC, VERSION, HOST, OBJECT, KEYS, PICKLES };
	struct tmt_pickled *roots[PICKLES];
	TMT_PICKLE(pickle, input->size);
	TMT_CURSOR(cursor);
	TMT_BUFFER(storages);
	TMT_BUFFER(attributes);
	TMT_TRY(tmt_cursor_open(&cursor, input, err));
	for (size_t i = 0; i < PICKLES; i++)
		TMT_TRY(tmt_pickle_read(&pickle, &cursor, &roots[i]));
	TMT_TRY(place_storages(&pickle, roots[KEYS], &cursor, &storages, err));
	struct tmt_torch torch = { .input = input,
				   .find_storage = find_legacy_storage,
				   .storages = &storages,
				   .attributes = &attributes };
	TMT_TRY(tmt_torch_walk(&torch, &pickle, roots[OBJECT], "", err));
	TMT_TRY(skip_unused_storages(input, &storages, err));
	TMT_TRY(tmt_unread_range(input, cursor.at, tmt_cursor_left(&cursor), err));
	return tmt_torch_finish(&torch, err);
}
