/* The manifest and the nodes store their entries by column, as runs of varints. A string is stored
 * as the length that it shares with the one before, and the rest. */
#include "format/zarr/ocdbt.h"

#include "base/digest.h"
#include "base/protobuf.h"
#include "format/reader.h"
#include "stream/codec/filters.h"

#define MAX_NODE (256 * TMT_MIB)
enum { MANIFEST_MAGIC = 0x0cdb3a2a, NODE_MAGIC = 0x0cdb20de, MAX_HEIGHT = 64, STATISTICS = 3 };

struct reader {
	struct tmt_fileset *files;
	bool checks;
	struct tmt_buffer entries;
	uint64_t used; /* bytes of memory, by all nodes together */
};

/* A failure is sticky: later reads give zeros, empty spans or NULL. */
struct body {
	struct reader *reader;
	struct tmt_buffer storage;
	struct tmt_arena arena;
	struct tmt_span rest;
	int rc;
	struct tmt_error *err;
};

struct data_file {
	struct tmt_span path;
	size_t base_len; /* how much of the path a node in this file puts before its own paths */
	const char *kept;
	uint64_t size; /* once `kept` is set */
};

struct file_table {
	struct data_file *files;
	uint64_t count;
};

/* Where nodes lie, by column. */
struct references {
	const uint64_t *files, *offsets, *sizes;
};

struct node {
	const struct data_file *file;
	uint64_t offset, size, height;
	struct tmt_span prefix; /* of its keys */
};

static void body_free(struct body *body)
{
	tmt_buffer_free(&body->storage);
	tmt_arena_free(&body->arena);
}
#define BODY(name) TMT_CLEANUP(body_free) struct body name = { .reader = reader, .err = err }

static bool require(struct body *body, bool condition)
{
	if (!condition && body->rc == 0)
		body->rc = tmt_malformed(body->err, "its OCDBT data is damaged");
	return body->rc == 0;
}

static void *allocate(struct body *body, uint64_t count, size_t size)
{
	if (body->rc == 0)
		body->rc =
			tmt_format_check_header_size(body->reader->used += count * size, body->err);
	void *room = body->rc == 0 ? tmt_arena_alloc(&body->arena, count + 1, size) : NULL;
	if (!room && body->rc == 0)
		body->rc = tmt_fail_memory(body->err);
	return room;
}

static uint64_t take_number(struct body *body)
{
	uint64_t value;
	return require(body, tmt_protobuf_take_value(&body->rest, TMT_WIRE_VARINT, &value)) ?
		       value :
		       0;
}

static struct tmt_span take_bytes(struct body *body, uint64_t len)
{
	struct tmt_span bytes = { body->rest.bytes,
				  require(body, len <= body->rest.len) ? len : 0 };
	body->rest = tmt_span_after(body->rest, bytes.len);
	return bytes;
}

static uint64_t take_count(struct body *body)
{
	uint64_t count = take_number(body);
	return require(body, count <= body->rest.len) ? count : 0;
}

/* The first `omitted` of the `count` numbers are not stored, and are 0. */
static uint64_t *take_column(struct body *body, uint64_t count, uint64_t omitted)
{
	uint64_t *column = allocate(body, count, sizeof(*column));
	for (uint64_t i = omitted; column && i < count; i++)
		column[i] = take_number(body);
	return body->rc == 0 ? column : NULL;
}

/* Strings, each after `prefix`, and a number for each if `numbers` is not NULL. */
static struct tmt_span *take_strings(struct body *body, uint64_t count, struct tmt_span prefix,
				     const uint64_t **numbers)
{
	const uint64_t *shared = take_column(body, count, 1), *own = take_column(body, count, 0);
	if (numbers)
		*numbers = take_column(body, count, 0);
	struct tmt_span *strings = allocate(body, count, sizeof(*strings)), previous = prefix;
	for (uint64_t i = 0; shared && own && strings && i < count; i++) {
		struct tmt_span suffix = take_bytes(body, own[i]);
		size_t kept = prefix.len + shared[i];
		require(body, shared[i] <= previous.len - prefix.len &&
				      (!numbers || (*numbers)[i] <= shared[i] + suffix.len));
		char *bytes = allocate(body, kept + suffix.len, 1);
		if (!bytes)
			return NULL;
		memcpy(mempcpy(bytes, previous.bytes, kept), suffix.bytes, suffix.len);
		previous = strings[i] = (struct tmt_span){ bytes, kept + suffix.len };
	}
	return body->rc == 0 ? strings : NULL;
}

static struct file_table take_files(struct body *body, struct tmt_span base)
{
	const uint64_t *base_lens;
	uint64_t count = take_count(body);
	const struct tmt_span *paths = take_strings(body, count, base, &base_lens);
	struct data_file *files = allocate(body, count, sizeof(*files));
	if (!paths || !files)
		return (struct file_table){ 0 };
	for (uint64_t i = 0; i < count; i++) {
		require(body, !tmt_span_has(paths[i], '\0'));
		files[i] = (struct data_file){ paths[i], .base_len = base.len + base_lens[i] };
	}
	return (struct file_table){ files, count };
}

/* NULL, with the body's failure, unless that file is there and has the range. */
static const struct data_file *find_range(struct body *body, struct file_table table,
					  uint64_t index, uint64_t offset, uint64_t size)
{
	if (!require(body, index < table.count && tmt_within(offset, size, INT64_MAX)))
		return NULL;
	struct tmt_fileset *files = body->reader->files;
	struct data_file *file = &table.files[index];
	int rc = 0;
	if (!file->kept)
		rc = (file->kept = tmt_arena_copy(&files->arena, file->path).bytes) ?
			     tmt_fileset_examine(files, file->kept, &file->size, body->err) :
			     tmt_fail_memory(body->err);
	if (rc == 0 && offset + size > file->size) {
		rc = tmt_format_cut_short(file->size, offset + size, body->err);
		tmt_error_prefix(body->err, "%s", TMT_SHOW(file->path));
	}
	body->rc = rc == -ENOENT ? -EBADMSG : rc;
	return rc == 0 ? file : NULL;
}

static struct references take_references(struct body *body, uint64_t count)
{
	struct references references;
	references.files = take_column(body, count, 0);
	references.offsets = take_column(body, count, 0);
	references.sizes = take_column(body, count, 0);
	for (int i = 0; i < STATISTICS; i++)
		take_column(body, count, 0);
	return references;
}

/* Takes off the envelope of what is in `storage`: a magic, the length, a version, the compression,
 * and a CRC at the end. */
static int unwrap(struct body *body, uint32_t magic, struct tmt_error *err)
{
	enum { HEAD = 12, CRC = 4 };
	struct tmt_span all = tmt_buffer_span(&body->storage);
	if (all.len < HEAD + CRC || __builtin_bswap32(tmt_load_le32(all.bytes)) != magic ||
	    tmt_load_le64(all.bytes + sizeof(magic)) != all.len)
		return tmt_malformed(err, "its OCDBT data is cut short or damaged");
	all.len -= CRC;
	if (body->reader->checks && tmt_crc32c(all) != tmt_load_le32(all.bytes + all.len))
		return tmt_malformed(err, "its OCDBT data does not match its checksum");
	body->rest = tmt_span_after(all, HEAD);
	uint64_t version = take_number(body), compression = take_number(body);
	TMT_TRY(body->rc);
	if (version != 0 || compression > 1)
		return tmt_fail(err, ENOTSUP,
				"it is OCDBT of a version or compression that is not read");
	if (compression) {
		TMT_BUFFER(decoded);
		TMT_TRY(tmt_zstd_decode_all(body->rest, MAX_NODE, &decoded, err));
		TMT_SWAP(decoded, body->storage);
		body->rest = tmt_buffer_span(&body->storage);
	}
	return tmt_format_check_header_size(body->reader->used += all.len + body->rest.len, err);
}

static int add_entry(struct reader *reader, struct tmt_ocdbt_entry entry, struct tmt_error *err)
{
	const struct tmt_ocdbt_entry *entries = TMT_ITEMS(&reader->entries, struct tmt_ocdbt_entry);
	size_t count = TMT_ITEM_COUNT(&reader->entries, struct tmt_ocdbt_entry);
	if (count > 0 && tmt_span_compare(entries[count - 1].key, entry.key) >= 0)
		return tmt_malformed(err, "its OCDBT keys are out of order at '%s'",
				     TMT_SHOW(entry.key));
	entry.key = tmt_arena_copy(&reader->files->arena, entry.key);
	if (!entry.file)
		entry.bytes = tmt_arena_dup(&reader->files->arena, entry.bytes, entry.size);
	if (!entry.key.bytes || (!entry.file && !entry.bytes))
		return tmt_fail_memory(err);
	tmt_buffer_add(&reader->entries, &entry, sizeof(entry));
	return tmt_buffer_check(&reader->entries, err);
}

static int read_leaf(struct body *body, struct file_table table, struct tmt_span prefix)
{
	uint64_t count = take_count(body), in_files = 0;
	const struct tmt_span *keys = take_strings(body, count, prefix, NULL);
	const uint64_t *sizes = take_column(body, count, 0), *kinds = take_column(body, count, 0);
	for (uint64_t i = 0; kinds && i < count && require(body, kinds[i] <= 1); i++)
		in_files += kinds[i];
	const uint64_t *files = take_column(body, in_files, 0);
	const uint64_t *offsets = take_column(body, in_files, 0);
	for (uint64_t i = 0; keys && sizes && kinds && files && offsets && i < count; i++) {
		struct tmt_ocdbt_entry entry = { keys[i], .size = sizes[i] };
		if (kinds[i]) {
			const struct data_file *file = find_range(
				body, table, *files++, entry.offset = *offsets++, entry.size);
			entry.file = file ? file->kept : NULL;
		} else {
			entry.bytes = take_bytes(body, entry.size).bytes;
		}
		TMT_TRY(body->rc);
		TMT_TRY(add_entry(body->reader, entry, body->err));
	}
	return body->rc;
}

static int read_node(struct reader *reader, struct node node, struct tmt_error *err);

static int read_child(struct body *body, struct file_table table, struct references references,
		      uint64_t index, struct node child)
{
	child.offset = references.offsets[index];
	child.size = references.sizes[index];
	child.file = find_range(body, table, references.files[index], child.offset, child.size);
	return child.file ? read_node(body->reader, child, body->err) : body->rc;
}

static int read_interior(struct body *body, struct file_table table, struct node node)
{
	const uint64_t *common_lens;
	uint64_t count = take_count(body);
	const struct tmt_span *keys = take_strings(body, count, node.prefix, &common_lens);
	struct references references = take_references(body, count);
	for (uint64_t i = 0; keys && body->rc == 0 && i < count; i++) {
		struct node child = { .height = node.height - 1,
				      .prefix = { keys[i].bytes,
						  node.prefix.len + common_lens[i] } };
		TMT_TRY(read_child(body, table, references, i, child));
	}
	return body->rc;
}

static int load_node(struct body *body, struct node node, struct tmt_error *err)
{
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	if (node.size > MAX_NODE)
		return tmt_fail(err, EFBIG, "an OCDBT node is over the limit of 256 MiB");
	TMT_TRY(tmt_fileset_open(body->reader->files, node.file->kept, &source, err));
	tmt_buffer_resize(&body->storage, node.size);
	TMT_TRY(tmt_buffer_check(&body->storage, err));
	TMT_TRY(tmt_source_read(source, body->storage.bytes, node.size, node.offset, err));
	int rc = unwrap(body, NODE_MAGIC, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(node.file->path)) : 0;
}

static int read_node(struct reader *reader, struct node node, struct tmt_error *err)
{
	BODY(body);
	TMT_TRY(load_node(&body, node, err));
	require(&body, take_number(&body) == node.height && node.height <= MAX_HEIGHT);
	struct file_table table =
		take_files(&body, (struct tmt_span){ node.file->path.bytes, node.file->base_len });
	return node.height ? read_interior(&body, table, node) :
			     read_leaf(&body, table, node.prefix);
}

static int read_manifest(struct reader *reader, const char *prefix, struct tmt_error *err)
{
	enum { ID_SIZE = 16 };
	BODY(body);
	const char *path = tmt_arena_printf(&body.arena, "%smanifest.ocdbt", prefix);
	if (!path)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_fileset_load(reader->files, path, MAX_NODE, &body.storage, err));
	int rc = unwrap(&body, MANIFEST_MAGIC, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(path)));
	take_bytes(&body, ID_SIZE);
	if (take_number(&body) != 0)
		return tmt_fail(err, ENOTSUP,
				"it is OCDBT with numbered manifests, which is not read");
	/* Settings for writers: two sizes, an arity, and a compression that may have a level. */
	take_column(&body, 2, 0);
	take_bytes(&body, 1);
	take_bytes(&body, take_number(&body) == 1 ? sizeof(int32_t) : 0);

	struct file_table table = take_files(&body, tmt_span_of(prefix));
	uint64_t versions = take_count(&body);
	take_column(&body, versions, 0);
	struct tmt_span heights = take_bytes(&body, versions);
	struct references roots = take_references(&body, versions);
	if (!require(&body, versions > 0))
		return body.rc;
	if (roots.sizes[versions - 1] == UINT64_MAX) /* the tree is empty */
		return 0;
	struct node root = { .height = (uint8_t)heights.bytes[versions - 1],
			     .prefix = tmt_span_of(prefix) };
	return read_child(&body, table, roots, versions - 1, root);
}

int tmt_ocdbt_read(struct tmt_fileset *files, const char *prefix, bool checks,
		   const struct tmt_ocdbt **out, struct tmt_error *err)
{
	struct reader reader = { .files = files, .checks = checks };
	int rc = read_manifest(&reader, prefix, err);
	struct tmt_span entries = tmt_buffer_span(&reader.entries);
	struct tmt_ocdbt database = { tmt_arena_dup(&files->arena, entries.bytes, entries.len),
				      entries.len / sizeof(*database.entries) };
	tmt_buffer_free(&reader.entries);
	TMT_TRY(rc);
	*out = tmt_arena_dup(&files->arena, &database, sizeof(database));
	return database.entries && *out ? 0 : tmt_fail_memory(err);
}

static int compare_to_entry(const void *key, const void *entry)
{
	return tmt_span_compare(*(const struct tmt_span *)key,
				((const struct tmt_ocdbt_entry *)entry)->key);
}

const struct tmt_ocdbt_entry *tmt_ocdbt_find(const struct tmt_ocdbt *database, struct tmt_span key)
{
	return bsearch(&key, database->entries, database->count, sizeof(*database->entries),
		       compare_to_entry);
}
