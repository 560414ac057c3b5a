/* A footer says where the index block lies, and that block's values where the data blocks do. */
#include "format/tensorflow/leveldb.h"

#include "base/digest.h"
#include "base/protobuf.h"
#include "format/reader.h"

#define MAGIC "\x57\xfb\x80\x8b\x24\x75\x47\xdb"
enum { FOOTER = 48, TRAILER = 5 };
/* Writers store every 16th key whole, so keys cannot grow by more than that. */
enum { MAX_EXPANSION = 32 };

struct table {
	struct tmt_span file;
	bool checks;
	struct tmt_arena *arena;
	uint64_t key_bytes;
};

struct handle {
	uint64_t offset, size;
};

static bool take_varint(struct tmt_span *input, uint64_t *out)
{
	return tmt_protobuf_take_value(input, TMT_WIRE_VARINT, out);
}

static bool take_handle(struct tmt_span *input, struct handle *out)
{
	return take_varint(input, &out->offset) && take_varint(input, &out->size);
}

static int damaged(uint64_t offset, struct tmt_error *err)
{
	return tmt_malformed(err, "its block at byte %" PRIu64 " is damaged", offset);
}

/* A block's entries, without the offsets at its end that help to search them. */
static int find_entries(const struct table *table, struct handle handle, struct tmt_span *out,
			struct tmt_error *err)
{
	if (!tmt_within(handle.offset, handle.size, table->file.len - TRAILER) ||
	    handle.size < sizeof(uint32_t))
		return damaged(handle.offset, err);
	const char *start = table->file.bytes + handle.offset, *end = start + handle.size;
	if (table->checks && tmt_crc32c((struct tmt_span){ start, handle.size + 1 }) !=
				     tmt_leveldb_unmask(tmt_load_le32(end + 1)))
		return tmt_malformed(err,
				     "its block at byte %" PRIu64 " does not match its checksum",
				     handle.offset);
	if (*end != 0)
		return tmt_fail(err, ENOTSUP, "its blocks are compressed, which is not read");
	uint64_t tail = ((uint64_t)tmt_load_le32(end - sizeof(uint32_t)) + 1) * sizeof(uint32_t);
	if (tail > handle.size)
		return damaged(handle.offset, err);
	*out = (struct tmt_span){ start, handle.size - tail };
	return 0;
}

static int read_block(struct table *table, struct handle handle, struct tmt_buffer *out,
		      struct tmt_error *err)
{
	struct tmt_span rest;
	TMT_TRY(find_entries(table, handle, &rest, err));
	for (struct tmt_leveldb_entry entry = { .key = TMT_SPAN("") }; rest.len > 0;) {
		uint64_t shared, own, size;
		if (!take_varint(&rest, &shared) || !take_varint(&rest, &own) ||
		    !take_varint(&rest, &size) || shared > entry.key.len ||
		    !tmt_within(own, size, rest.len) ||
		    (table->key_bytes += shared + own) > MAX_EXPANSION * table->file.len)
			return damaged(handle.offset, err);
		TMT_TRY(tmt_format_check_header_size(table->key_bytes + out->len, err));
		char *key = tmt_arena_alloc(table->arena, shared + own + 1, 1);
		if (!key)
			return tmt_fail_memory(err);
		memcpy(mempcpy(key, entry.key.bytes, shared), rest.bytes, own);
		entry = (struct tmt_leveldb_entry){ { key, shared + own },
						    { rest.bytes + own, size } };
		rest = tmt_span_after(rest, own + size);
		size_t count = TMT_ITEM_COUNT(out, struct tmt_leveldb_entry);
		if (count > 0 &&
		    tmt_span_compare(TMT_ITEMS(out, struct tmt_leveldb_entry)[count - 1].key,
				     entry.key) >= 0)
			return damaged(handle.offset, err);
		tmt_buffer_add(out, &entry, sizeof(entry));
		TMT_TRY(tmt_buffer_check(out, err));
	}
	return 0;
}

int tmt_leveldb_read(struct tmt_span file, bool checks, struct tmt_arena *arena,
		     struct tmt_buffer *out, struct tmt_error *err)
{
	struct table table = { .file = file, .checks = checks, .arena = arena };
	struct handle filters, index;
	struct tmt_span footer = tmt_span_after(file, file.len - tmt_min(FOOTER, file.len));
	if (footer.len < FOOTER || !tmt_span_ends(footer, MAGIC) ||
	    !take_handle(&footer, &filters) || !take_handle(&footer, &index))
		return tmt_malformed(err, "it is cut short, or its end is damaged");
	TMT_BUFFER(blocks);
	TMT_TRY(read_block(&table, index, &blocks, err));
	uint64_t end = 0;
	TMT_FOR_ITEMS(struct tmt_leveldb_entry, block, &blocks) {
		struct handle handle;
		if (!take_handle(&block->value, &handle) || handle.offset != end)
			return damaged(index.offset, err);
		TMT_TRY(read_block(&table, handle, out, err));
		end = handle.offset + handle.size + TRAILER;
	}
	return 0;
}

static int compare_to_entry(const void *key, const void *entry)
{
	return tmt_span_compare(*(const struct tmt_span *)key,
				((const struct tmt_leveldb_entry *)entry)->key);
}

const struct tmt_leveldb_entry *tmt_leveldb_find(const struct tmt_buffer *entries,
						 struct tmt_span key)
{
	return bsearch(&key, tmt_buffer_span(entries).bytes,
		       TMT_ITEM_COUNT(entries, struct tmt_leveldb_entry),
		       sizeof(struct tmt_leveldb_entry), compare_to_entry);
}
