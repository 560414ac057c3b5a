#include "edit/draft.h"

#include "base/disk.h"
#include "edit/blob_writer.h"
#include "edit/extent_copy.h"
#include "model/location.h"
#include "model/verify.h"

#define MAX_BUFFERED (256 * TMT_KIB)
#define MAX_BUFFERED_IN_ALL (8 * TMT_MIB)
#define MIN_STREAMING_ROOM (2 * TMT_MIB)
/* A blob that outgrows its reserved room moves to this many times its size. The copies that it
 * leaves behind then add up to less than 1.5 times its size; with a factor of 2 it would be twice.
 */
#define GROWTH 3
#define MIN_LOG_ROOM (64 * TMT_KIB)
#define COPY_STEP (256 * TMT_KIB)

enum form { BUFFERED, COMPRESSED, RAW };

struct tmt_draft {
	struct tmt_editor *editor;
	enum form form;
	uint64_t size;
	uint64_t filled; /* the rest, up to `size`, is zeros that are stored nowhere yet */
	uint64_t expected;
	uint64_t row_size; /* 0 unless it is a log */

	struct tmt_buffer buffer;	     /* BUFFERED */
	struct tmt_blob_writer *writer;	     /* COMPRESSED, until it is sealed */
	const struct tmt_encoding *encoding; /* COMPRESSED */
	bool writer_is_charged;		     /* to the cache */

	struct tmt_extent extent;
	uint64_t used;	    /* bytes of the extent that may have been written */
	uint64_t committed; /* bytes at its start that a commit refers to, and must not change */
	uint64_t reserved;  /* bytes at its start that a commit has reserved, and are never given
			       back */

	struct tmt_digest *digest;
	uint64_t hashed; /* RAW: how many of the first bytes the digest has seen */
	char digest_text[TMT_DIGEST_TEXT_MAX];

	bool is_growing;     /* appended to after a commit */
	bool outlasts_mount; /* it grows what an earlier mount wrote, as a later one may too */
	uint64_t raw_below;  /* while it grows, the size from which it may be compressed */
	bool is_unfinished;  /* its committed bytes have no digest, and may be filled */
	bool has_moved;	     /* to another extent */
	bool is_incompressible;
};

static int descriptor(const struct tmt_draft *draft)
{
	return tmt_store_source(draft->editor->store)->fd;
}

int tmt_draft_new(struct tmt_editor *editor, struct tmt_draft **out, struct tmt_error *err)
{
	TMT_AUTOFREE struct tmt_draft *draft = calloc(1, sizeof(*draft));
	if (!draft || !(draft->digest = tmt_digest_new(tmt_store_version(editor->store)->digest)))
		return tmt_fail_memory(err);
	draft->editor = editor;
	*out = TMT_TAKE(draft);
	return 0;
}

static void drop_buffer(struct tmt_draft *draft)
{
	draft->editor->buffered_bytes -= draft->buffer.capacity;
	tmt_buffer_free(&draft->buffer);
}

static void drop_writer(struct tmt_draft *draft)
{
	tmt_blob_writer_free(TMT_TAKE(draft->writer));
	if (!draft->writer_is_charged)
		return;
	draft->writer_is_charged = false;
	draft->editor->streaming_compressors--;
	tmt_cache_charge(draft->editor->runtime->cache, -(int64_t)TMT_BLOB_WRITER_MEMORY);
}

/* Gives back the room that no commit refers to. */
static void trim_extent(struct tmt_draft *draft)
{
	struct tmt_store *store = draft->editor->store;
	if (draft->extent.capacity == 0)
		return;
	tmt_store_punch(store, draft->extent, draft->committed, draft->used);
	tmt_store_trim(store, &draft->extent, tmt_max(draft->committed, draft->reserved), 0);
	draft->used = draft->committed;
}

void tmt_draft_free(struct tmt_draft *draft)
{
	if (!draft)
		return;
	drop_buffer(draft);
	drop_writer(draft);
	trim_extent(draft);
	free(draft->digest);
	free(draft);
}

TMT_DEFINE_CLEANUP(tmt_draft_free, struct tmt_draft)
#define AUTODRAFT TMT_CLEANUP(tmt_draft_free_at)

uint64_t tmt_draft_size(const struct tmt_draft *draft)
{
	return draft->size;
}

void tmt_draft_expect(struct tmt_draft *draft, uint64_t size)
{
	draft->expected = size;
}

void tmt_draft_set_row_size(struct tmt_draft *draft, uint64_t row_size)
{
	draft->row_size = row_size;
}

static bool reserves_room(const struct tmt_draft *draft)
{
	return draft->is_growing && (draft->row_size > 0 || draft->outlasts_mount);
}

bool tmt_draft_may_compress(const struct tmt_draft *draft)
{
	return draft->editor->compress && draft->row_size == 0 &&
	       !(draft->is_growing && draft->size < draft->raw_below);
}

/* The extent. */

/* The room for a blob that is to hold `size` bytes. */
static uint64_t room_for(const struct tmt_draft *draft, uint64_t size)
{
	if (!reserves_room(draft) || size > INT64_MAX / GROWTH)
		return size;
	return tmt_max(GROWTH * size, draft->row_size > 0 ? MIN_LOG_ROOM : 0);
}

/* Copies the first `len` bytes to a new extent. Committed bytes also stay where they were. */
static int relocate(struct tmt_draft *draft, uint64_t len, uint64_t needed, uint64_t hoped,
		    struct tmt_error *err)
{
	struct tmt_extent fresh;
	TMT_TRY(tmt_extent_copy(draft->editor->store, draft->extent.offset, len, needed, hoped,
				&fresh, err));
	trim_extent(draft);
	draft->extent = fresh;
	draft->used = len;
	draft->committed = draft->reserved = 0;
	draft->is_unfinished = false;
	draft->has_moved = true;
	return 0;
}

/* Readies the extent for a write that ends at `end`. */
static int grow_extent(struct tmt_draft *draft, uint64_t end, struct tmt_error *err)
{
	uint64_t known = tmt_max(draft->expected, draft->size);
	uint64_t guess = tmt_max(end + end / 2, draft->is_growing ? 0 : MIN_STREAMING_ROOM);
	uint64_t hoped = end <= known && !draft->is_growing ? known : guess;
	if (reserves_room(draft))
		hoped = room_for(draft, end);
	int rc = tmt_store_grow(draft->editor->store, &draft->extent, end, hoped, err);
	if (rc == -EXDEV)
		rc = relocate(draft, draft->used, end, tmt_max(2 * end, hoped), err);
	TMT_TRY(rc);
	draft->used = tmt_max(draft->used, end);
	return 0;
}

static int read_extent(void *context, void *out, size_t len, uint64_t offset, struct tmt_error *err)
{
	const struct tmt_draft *draft = context;
	TMT_TRY(tmt_disk_read(descriptor(draft), out, len, draft->extent.offset + offset, err));
	return tmt_store_check(draft->editor->store, err);
}

static int write_extent(struct tmt_draft *draft, struct tmt_span bytes, uint64_t offset,
			struct tmt_error *err)
{
	TMT_TRY(grow_extent(draft, offset + bytes.len, err));
	return tmt_disk_write(descriptor(draft), bytes.bytes, bytes.len,
			      draft->extent.offset + offset, err);
}

/* The raw form. */

static void forget_hash_from(struct tmt_draft *draft, uint64_t offset)
{
	if (offset < draft->hashed) {
		tmt_digest_reset(draft->digest);
		draft->hashed = 0;
	}
}

static int fill_raw(struct tmt_draft *draft, uint64_t end, struct tmt_error *err)
{
	if (end <= draft->filled)
		return 0;
	TMT_TRY(grow_extent(draft, end, err));
	TMT_TRY(tmt_disk_zero(descriptor(draft), draft->extent.offset + draft->filled,
			      end - draft->filled, err));
	draft->filled = end;
	return 0;
}

/* Moves away from committed bytes that are about to change, keeping the first `len`. */
static int copy_on_write(struct tmt_draft *draft, uint64_t len, struct tmt_error *err)
{
	draft->is_growing = false;
	return relocate(draft, len, len, len, err);
}

static int write_raw(struct tmt_draft *draft, struct tmt_span bytes, uint64_t offset,
		     struct tmt_error *err)
{
	if (offset < draft->committed)
		TMT_TRY(copy_on_write(draft, draft->filled, err));
	TMT_TRY(fill_raw(draft, offset, err));
	TMT_TRY(write_extent(draft, bytes, offset, err));
	draft->filled = tmt_max(draft->filled, offset + bytes.len);
	forget_hash_from(draft, offset);
	/* A log may be committed up to its last whole row, and a digest cannot go back to that. */
	if (offset == draft->hashed &&
	    (!draft->row_size || (offset + bytes.len) % draft->row_size == 0)) {
		tmt_digest_add(draft->digest, bytes.bytes, bytes.len);
		draft->hashed += bytes.len;
	}
	return 0;
}

static int hash_up_to(struct tmt_draft *draft, uint64_t end, struct tmt_error *err)
{
	forget_hash_from(draft, end);
	size_t step = tmt_min(end - draft->hashed, COPY_STEP);
	TMT_AUTOFREE char *chunk = malloc(step + 1);
	if (!chunk)
		return tmt_fail_memory(err);
	while (draft->hashed < end) {
		size_t len = tmt_min(end - draft->hashed, step);
		TMT_TRY(read_extent(draft, chunk, len, draft->hashed, err));
		tmt_digest_add(draft->digest, chunk, len);
		draft->hashed += len;
	}
	return 0;
}

/* The compressed form. */

static int append_compressed(void *context, struct tmt_span stored, struct tmt_error *err)
{
	struct tmt_draft *draft = context;
	return write_extent(draft, stored, draft->used, err);
}

static int start_compressing(struct tmt_draft *draft, struct tmt_error *err)
{
	const struct tmt_editor *editor = draft->editor;
	struct tmt_blob_setup setup = {
		.runtime = editor->runtime,
		.version = tmt_store_version(editor->store),
		.digest = draft->digest,
		.compress = true,
		.level = editor->compress_level,
		.planes = editor->planes,
		.append = append_compressed,
		.read = read_extent,
		.context = draft,
	};
	draft->form = COMPRESSED;
	return tmt_blob_writer_new(setup, &draft->writer, err);
}

/* Compressing takes memory until the file is closed, so the cache is charged for it. If the cache
 * has no room, the draft is written raw and compressed when it is sealed. */
static bool may_stream_compressed(struct tmt_draft *draft)
{
	struct tmt_editor *editor = draft->editor;
	if (!tmt_draft_may_compress(draft) || draft->is_growing)
		return false;
	if (editor->streaming_compressors++ > 0 &&
	    tmt_cache_room(editor->runtime->cache) < 4 * TMT_BLOB_WRITER_MEMORY) {
		editor->streaming_compressors--;
		return false;
	}
	tmt_cache_charge(editor->runtime->cache, TMT_BLOB_WRITER_MEMORY);
	draft->writer_is_charged = true;
	return true;
}

/* Makes the draft raw if the writer has found that compressing does not pay. */
static void follow_encoding(struct tmt_draft *draft)
{
	draft->encoding = tmt_blob_writer_encoding(draft->writer);
	if (draft->encoding != &tmt_encoding_raw)
		return;
	drop_writer(draft);
	draft->form = RAW;
	draft->hashed = draft->filled;
	draft->is_incompressible = true;
}

static int write_compressed(struct tmt_draft *draft, struct tmt_span bytes, struct tmt_error *err)
{
	TMT_TRY(tmt_blob_writer_write(draft->writer, bytes, err));
	draft->filled += bytes.len;
	follow_encoding(draft);
	return 0;
}

/* Changing form. */

int tmt_draft_read(struct tmt_draft *draft, void *out, size_t len, uint64_t offset,
		   struct tmt_error *err)
{
	assert(tmt_within(offset, len, draft->size));
	size_t stored = tmt_min(len, draft->filled - tmt_min(offset, draft->filled));
	memset((char *)out + stored, 0, len - stored);
	if (stored == 0)
		return 0;
	if (draft->form == COMPRESSED)
		return tmt_blob_writer_read(draft->writer, out, stored, offset, err);
	if (draft->form == RAW)
		return read_extent(draft, out, stored, offset, err);
	memcpy(out, draft->buffer.bytes + offset, stored);
	return 0;
}

/* Fills a raw or compressed draft from front to back. Runs of zeros stay holes. */
static int copy_in(void *context, const void *bytes, size_t len, uint64_t offset,
		   struct tmt_error *err)
{
	struct tmt_draft *draft = context;
	struct tmt_span span = { bytes, len };
	if (draft->form == COMPRESSED)
		return write_compressed(draft, span, err);
	return len == COPY_STEP && tmt_all_zero(bytes, len) ? 0 :
							      write_raw(draft, span, offset, err);
}

/* Makes a copy of the first `len` bytes in another form. It stops early if compressing does not
 * pay. A blob writer points to its draft, so of two drafts that are swapped, one that still has a
 * writer can only be freed. */
static int copy_as(struct tmt_draft *draft, enum form form, uint64_t len, struct tmt_draft **out,
		   struct tmt_error *err)
{
	AUTODRAFT struct tmt_draft *copy = NULL;
	TMT_AUTOFREE char *chunk = malloc(COPY_STEP);
	if (!chunk)
		return tmt_fail_memory(err);
	TMT_TRY(tmt_draft_new(draft->editor, &copy, err));
	copy->form = RAW;
	copy->size = draft->size;
	copy->expected = draft->expected;
	copy->row_size = draft->row_size;
	if (form == COMPRESSED)
		TMT_TRY(start_compressing(copy, err));
	for (uint64_t offset = 0; offset < len && !copy->is_incompressible; offset += COPY_STEP) {
		size_t step = tmt_min(len - offset, COPY_STEP);
		TMT_TRY(tmt_draft_read(draft, chunk, step, offset, err));
		TMT_TRY(copy_in(copy, chunk, step, offset, err));
	}
	*out = TMT_TAKE(copy);
	return 0;
}

static int decompress(struct tmt_draft *draft, uint64_t len, struct tmt_error *err)
{
	AUTODRAFT struct tmt_draft *copy = NULL;
	TMT_TRY(copy_as(draft, RAW, len, &copy, err));
	TMT_SWAP(*draft, *copy);
	return 0;
}

static int flush_buffer(struct tmt_draft *draft, enum form form, struct tmt_error *err)
{
	draft->form = RAW;
	draft->filled = 0;
	if (form == COMPRESSED)
		TMT_TRY(start_compressing(draft, err));
	struct tmt_span bytes = tmt_buffer_span(&draft->buffer);
	if (bytes.len > 0)
		TMT_TRY(form == COMPRESSED ? write_compressed(draft, bytes, err) :
					     write_raw(draft, bytes, 0, err));
	drop_buffer(draft);
	return 0;
}

static int resize_buffer(struct tmt_draft *draft, size_t len, struct tmt_error *err)
{
	size_t before = draft->buffer.capacity;
	tmt_buffer_resize(&draft->buffer, len);
	draft->editor->buffered_bytes += draft->buffer.capacity - before;
	draft->filled = draft->buffer.len;
	return tmt_buffer_check(&draft->buffer, err);
}

static int start_growing(struct tmt_draft *draft, struct tmt_error *err)
{
	if (draft->form == COMPRESSED)
		TMT_TRY(decompress(draft, draft->filled, err));
	draft->is_growing = true;
	return draft->form == BUFFERED ? flush_buffer(draft, RAW, err) : 0;
}

int tmt_draft_write(struct tmt_draft *draft, struct tmt_span bytes, uint64_t offset,
		    struct tmt_error *err)
{
	if (draft->row_size > 0 && offset == draft->size)
		TMT_TRY(start_growing(draft, err));
	uint64_t end = offset + bytes.len;
	bool continues = offset == draft->filled;
	if (draft->form == BUFFERED) {
		if (end <= MAX_BUFFERED && draft->editor->buffered_bytes < MAX_BUFFERED_IN_ALL) {
			TMT_TRY(resize_buffer(draft, tmt_max(end, draft->filled), err));
			memcpy(draft->buffer.bytes + offset, bytes.bytes, bytes.len);
			draft->size = tmt_max(draft->size, end);
			return 0;
		}
		TMT_TRY(flush_buffer(
			draft, continues && may_stream_compressed(draft) ? COMPRESSED : RAW, err));
	}
	if (draft->form == COMPRESSED && !continues)
		TMT_TRY(decompress(draft, draft->filled, err));
	TMT_TRY(draft->form == COMPRESSED ? write_compressed(draft, bytes, err) :
					    write_raw(draft, bytes, offset, err));
	draft->size = tmt_max(draft->size, end);
	return 0;
}

bool tmt_draft_is_committed_at(const struct tmt_draft *draft, uint64_t offset)
{
	return offset < draft->committed;
}

int tmt_draft_fill(struct tmt_draft *draft, struct tmt_span bytes, uint64_t offset,
		   struct tmt_error *err)
{
	size_t within = draft->is_unfinished && offset < draft->committed ?
				tmt_min(bytes.len, draft->committed - offset) :
				0;
	if (within > 0) {
		forget_hash_from(draft, offset);
		TMT_TRY(write_extent(draft, (struct tmt_span){ bytes.bytes, within }, offset, err));
	}
	return within == bytes.len ?
		       0 :
		       tmt_draft_write(draft, tmt_span_after(bytes, within), offset + within, err);
}

void tmt_draft_end_fill(struct tmt_draft *draft)
{
	draft->is_unfinished = false;
}

int tmt_draft_resize(struct tmt_draft *draft, uint64_t size, struct tmt_error *err)
{
	if (size < draft->filled) {
		if (draft->form == BUFFERED)
			TMT_TRY(resize_buffer(draft, size, err));
		else if (draft->form == COMPRESSED)
			TMT_TRY(decompress(draft, size, err));
		else if (size < draft->committed)
			TMT_TRY(copy_on_write(draft, size, err));
		draft->filled = tmt_min(draft->filled, size);
		forget_hash_from(draft, size);
	}
	draft->size = size;
	return 0;
}

int tmt_draft_allocate(struct tmt_draft *draft, struct tmt_error *err)
{
	if (tmt_draft_may_compress(draft) || draft->size <= MAX_BUFFERED)
		return 0;
	if (draft->form == BUFFERED)
		TMT_TRY(flush_buffer(draft, RAW, err));
	TMT_TRY(fill_raw(draft, draft->size, err));
	return tmt_disk_allocate(descriptor(draft), draft->extent.offset, draft->size, err);
}

static int hash_in(void *context, const void *bytes, size_t len, uint64_t offset,
		   struct tmt_error *err)
{
	struct tmt_draft *draft = context;
	tmt_digest_add(draft->digest, bytes, len);
	draft->hashed += len;
	return 0;
}

/* Takes over the extent of a committed part, if that can grow to `grow_to` where it lies. */
static bool grow_in_place(struct tmt_draft *draft, const struct tmt_part *part, uint64_t grow_to)
{
	struct tmt_store *store = draft->editor->store;
	struct tmt_extent extent = {
		part->offset, tmt_max(part->reserved,
				      tmt_round_up(part->size, tmt_store_version(store)->alignment))
	};
	struct tmt_error ignored;
	if (part->reserved ? tmt_store_use_reserved(store, &ignored) < 0 : !part->can_grow)
		return false;
	if (tmt_store_grow(store, &extent, grow_to, room_for(draft, grow_to), &ignored) < 0)
		return false;
	draft->extent = extent;
	draft->reserved = part->reserved;
	draft->filled = draft->used = draft->committed = part->size;
	return true;
}

/* Gives the draft an extent for `size` bytes, with the part's first `len` in it. */
static int copy_part(struct tmt_draft *draft, const struct tmt_part *part,
		     struct tmt_stream *stream, uint64_t len, uint64_t size, struct tmt_error *err)
{
	struct tmt_store *store = draft->editor->store;
	if (len < TMT_MIN_SHARED_COPY || !tmt_part_lies_raw(part) ||
	    part->source != tmt_store_source(store)) {
		TMT_TRY(tmt_store_grow(store, &draft->extent, size, room_for(draft, size), err));
		return tmt_stream_scan(stream, len, copy_in, draft, err);
	}
	/* The kernel's copy passes no check, and damage must not get a new digest. */
	TMT_TRY(tmt_verify_part(draft->editor->runtime, part, err));
	TMT_TRY(tmt_extent_copy(store, part->offset, len, size, room_for(draft, size),
				&draft->extent, err));
	draft->filled = draft->used = len;
	return tmt_store_check(store, err);
}

int tmt_draft_from(struct tmt_editor *editor, const struct tmt_part *part,
		   struct tmt_stream *stream, uint64_t len, uint64_t grow_to, uint64_t row_size,
		   struct tmt_draft **out, struct tmt_error *err)
{
	AUTODRAFT struct tmt_draft *draft = NULL;
	TMT_TRY(tmt_draft_new(editor, &draft, err));
	draft->size = len;
	draft->is_growing = grow_to > 0;
	draft->row_size = row_size;
	draft->outlasts_mount = draft->is_growing && (!part->is_fresh || part->reserved > 0);
	/* Compressing it after each mount's append would store all of it each time. */
	if (draft->outlasts_mount)
		draft->raw_below = part->reserved > 0 ? UINT64_MAX : 2 * len;
	if (len <= MAX_BUFFERED && !draft->is_growing) {
		TMT_TRY(resize_buffer(draft, len, err));
		TMT_TRY(tmt_stream_read(stream, draft->buffer.bytes, len, 0, err));
	} else {
		draft->form = RAW;
		if (!draft->is_growing || !grow_in_place(draft, part, grow_to)) {
			TMT_TRY(copy_part(draft, part, stream, len, tmt_max(len, grow_to), err));
		} else if (!part->is_fresh) {
			/* The stream checks the bytes, so that damage gets no new digest. */
			TMT_TRY(tmt_stream_scan(stream, len, hash_in, draft, err));
		}
	}
	*out = TMT_TAKE(draft);
	return 0;
}

/* Sealing. */

static int finish_compressing(struct tmt_draft *draft, struct tmt_error *err)
{
	static char zeros[COPY_STEP];
	while (draft->form == COMPRESSED && draft->filled < draft->size)
		TMT_TRY(write_compressed(
			draft,
			(struct tmt_span){ zeros, tmt_min(draft->size - draft->filled, COPY_STEP) },
			err));
	if (draft->form != COMPRESSED)
		return 0;
	TMT_TRY(tmt_blob_writer_finish(draft->writer, err));
	follow_encoding(draft);
	drop_writer(draft);
	return 0;
}

/* Compresses a complete raw draft. It stays as it is if compressing does not pay, or if the disk
 * has no room for both. */
static int compress_late(struct tmt_draft *draft, struct tmt_error *err)
{
	TMT_LOCKED(&draft->editor->late_compression);
	AUTODRAFT struct tmt_draft *copy = NULL;
	int rc = copy_as(draft, COMPRESSED, draft->size, &copy, err);
	if (rc == 0)
		rc = finish_compressing(copy, err);
	if (rc == 0 && copy->form == COMPRESSED)
		TMT_SWAP(*draft, *copy);
	else
		draft->is_incompressible = true;
	return rc == -ENOSPC || rc == -EDQUOT ? 0 : rc;
}

static int place_buffer(struct tmt_draft *draft, bool compresses, struct tmt_error *err)
{
	if (compresses)
		return flush_buffer(draft, COMPRESSED, err);
	if (draft->size > 0)
		TMT_TRY(tmt_store_reserve_exactly(draft->editor->store, draft->size, &draft->extent,
						  err));
	return flush_buffer(draft, RAW, err);
}

/* Leaves the part without a digest. */
static int describe_place(struct tmt_draft *draft, uint64_t len, struct tmt_part *part,
			  struct tmt_error *err)
{
	const struct tmt_zt_version *version = tmt_store_version(draft->editor->store);
	if (draft->form == RAW)
		TMT_TRY(fill_raw(draft, len, err));
	*part = (struct tmt_part){
		.size = len,
		.source = tmt_store_source(draft->editor->store),
		/* Any aligned offset within the file will do for no bytes. */
		.offset = len ? draft->extent.offset : version->alignment,
		.stored_size = draft->form == RAW ? len : draft->used,
		.encoding = draft->form == RAW ? &tmt_encoding_raw : draft->encoding,
		.digest_is_of_stored = version->digest_is_of_stored,
		.is_fresh = true,
		.can_grow = draft->form == RAW && len > 0,
	};
	if (part->can_grow)
		part->reserved = reserves_room(draft) ? draft->extent.capacity : draft->reserved;
	return 0;
}

static int describe(struct tmt_draft *draft, uint64_t len, struct tmt_part *part,
		    struct tmt_error *err)
{
	TMT_TRY(describe_place(draft, len, part, err));
	if (draft->form == RAW)
		TMT_TRY(hash_up_to(draft, len, err));
	tmt_digest_text(draft->digest, draft->digest_text);
	part->digest = tmt_span_of(draft->digest_text);
	return 0;
}

static int seal_unfinished(struct tmt_draft *draft, struct tmt_part *part, struct tmt_error *err)
{
	TMT_TRY(describe_place(draft, draft->size, part, err));
	tmt_store_note_unsynced(draft->editor->store);
	/* Without a digest, nothing would show that the manifest reached the disk and the bytes did
	 * not. Only those that are filled in place may be lost so. */
	return draft->committed < draft->size ? tmt_store_sync(draft->editor->store, err) : 0;
}

int tmt_draft_seal(struct tmt_draft *draft, enum tmt_seal_kind kind, struct tmt_part *part,
		   struct tmt_error *err)
{
	/* A blob that has had a digest never changes. */
	bool is_unfinished = kind == TMT_SEAL_UNFINISHED && draft->form != COMPRESSED &&
			     draft->size > 0 && (draft->is_unfinished || draft->committed == 0);
	bool compresses = tmt_draft_may_compress(draft) && draft->size > 0 && !is_unfinished;
	if (draft->form == BUFFERED)
		TMT_TRY(place_buffer(draft, compresses, err));
	if (is_unfinished)
		return seal_unfinished(draft, part, err);
	if (draft->form == COMPRESSED)
		TMT_TRY(finish_compressing(draft, err));
	else if (compresses && !draft->is_incompressible &&
		 (kind == TMT_SEAL_FINAL || !draft->is_growing))
		TMT_TRY(compress_late(draft, err));
	return describe(draft, draft->size, part, err);
}

int tmt_draft_seal_start(struct tmt_draft *draft, uint64_t len, struct tmt_part *part,
			 struct tmt_error *err)
{
	assert(draft->committed <= len && len <= draft->size);
	TMT_TRY(start_growing(draft, err));
	return describe(draft, len, part, err);
}

bool tmt_draft_committed(struct tmt_draft *draft, const struct tmt_part *part)
{
	draft->committed = part->stored_size;
	draft->reserved = part->reserved;
	draft->is_unfinished = !part->digest.bytes;
	return (draft->is_growing || draft->is_unfinished) && draft->form == RAW;
}

void tmt_draft_rest(struct tmt_draft *draft)
{
	/* After a move the spare room stays, or alternating appenders are copied every time. */
	if (!draft->has_moved)
		trim_extent(draft);
}
