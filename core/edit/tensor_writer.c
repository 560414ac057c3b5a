#include "edit/tensor_writer.h"

#include "base/disk.h"
#include "edit/blob_writer.h"
#include "edit/delta_choice.h"
#include "model/delta.h"
#include "model/times.h"
#include "model/verify.h"

#include <fcntl.h>

#define COMPARE_STEP (128 * TMT_KIB)
#define FLUSH_STEP (8 * TMT_MIB)

/* A blob of the store. The part has only its place, size, encoding and digest. */
struct known_blob {
	struct tmt_link by_digest, by_offset;
	struct tmt_part part;
	bool is_used; /* by a tensor that was written */
};

/* One pass over the bytes of a part. */
struct pass {
	struct tmt_tensor_writer *writer;
	struct tmt_digest *digest;
	/* For comparing. */
	struct tmt_stream *other;
	char *buffer;
	bool differs;
	/* For writing. */
	struct tmt_blob_writer *blob_writer;
	struct tmt_extent extent;
	uint64_t written;
};

static void pass_free(struct pass *pass)
{
	tmt_blob_writer_free(pass->blob_writer);
	if (pass->extent.capacity > 0)
		tmt_store_trim(pass->writer->store, &pass->extent, 0, pass->written);
	tmt_stream_unref(pass->other);
	free(pass->buffer);
	free(pass->digest);
}

#define PASS(name, of) TMT_CLEANUP(pass_free) struct pass name = { .writer = (of) }

static int check_stop(const struct tmt_tensor_writer *writer, struct tmt_error *err)
{
	return writer->stop && *writer->stop ? tmt_fail(err, EINTR, "interrupted") : 0;
}

void tmt_tensor_writer_free(struct tmt_tensor_writer *writer)
{
	TMT_FOR_ITEMS(struct tmt_extent, extent, &writer->extents)
		tmt_store_trim(writer->store, extent, 0, extent->capacity);
	tmt_buffer_free(&writer->extents);
	tmt_table_free(&writer->by_digest);
	tmt_table_free(&writer->by_offset);
	tmt_arena_free(&writer->arena);
}

void tmt_tensor_writer_keep(struct tmt_tensor_writer *writer)
{
	writer->extents.len = 0;
}

static int make_tables(struct tmt_tensor_writer *writer, struct tmt_error *err)
{
	bool are_made = writer->by_offset.buckets ||
			(tmt_table_init(&writer->by_digest) && tmt_table_init(&writer->by_offset));
	return are_made ? 0 : tmt_fail_memory(err);
}

static uint64_t hash_of_digest(struct tmt_span digest, uint64_t size)
{
	return tmt_hash(digest.bytes ?: "", digest.len, size);
}

/* The next blob that starts at `offset`, or the first if `after` is NULL. */
static struct known_blob *next_at(const struct tmt_tensor_writer *writer, uint64_t offset,
				  const struct known_blob *after)
{
	uint64_t hash = tmt_hash(&offset, sizeof(offset), 0);
	for (const struct tmt_link *link = after ? &after->by_offset : NULL;
	     (link = tmt_table_next(&writer->by_offset, hash, link));) {
		struct known_blob *blob = TMT_CONTAINER_OF(link, struct known_blob, by_offset);
		if (blob->part.offset == offset)
			return blob;
	}
	return NULL;
}

/* NULL unless the part is a blob of the store that is known. */
static struct known_blob *find_blob(const struct tmt_tensor_writer *writer,
				    const struct tmt_part *part)
{
	if (!part || part->source != tmt_store_source(writer->store) || part->origin ||
	    part->expression || part->fault.bytes)
		return NULL;
	struct known_blob *blob = NULL;
	while ((blob = next_at(writer, part->offset, blob)))
		if (blob->part.stored_size == part->stored_size &&
		    blob->part.encoding == part->encoding &&
		    tmt_span_equal(blob->part.digest, part->digest))
			break;
	return blob;
}

static int add_blob(struct tmt_tensor_writer *writer, const struct tmt_part *part,
		    struct known_blob **out, struct tmt_error *err)
{
	struct known_blob *blob = *out = tmt_arena_alloc(&writer->arena, 1, sizeof(*blob));
	if (!blob)
		return tmt_fail_memory(err);
	struct tmt_part *kept = &blob->part;
	*kept = tmt_part_of_range(part->source, part->offset, part->stored_size);
	kept->size = part->size;
	kept->encoding = part->encoding;
	kept->digest_is_of_stored = part->digest_is_of_stored;
	if ((part->digest.bytes &&
	     !(kept->digest = tmt_arena_copy(&writer->arena, part->digest)).bytes) ||
	    (part->bases.bytes &&
	     !(kept->bases = tmt_arena_copy(&writer->arena, part->bases)).bytes))
		return tmt_fail_memory(err);
	if (part->digest.bytes)
		tmt_table_add(&writer->by_digest, &blob->by_digest,
			      hash_of_digest(part->digest, part->size));
	tmt_table_add(&writer->by_offset, &blob->by_offset,
		      tmt_hash(&part->offset, sizeof(part->offset), 0));
	return 0;
}

int tmt_tensor_writer_offer(struct tmt_tensor_writer *writer, const struct tmt_tensor *tensor,
			    struct tmt_error *err)
{
	TMT_TRY(make_tables(writer, err));
	struct known_blob *blob;
	TMT_FOR_PARTS(part, tensor)
		if (part->source == tmt_store_source(writer->store) && part->size > 0 &&
		    !part->origin && !part->expression && !part->fault.bytes &&
		    !tmt_changes_words(part->words) && !find_blob(writer, part))
			TMT_TRY(add_blob(writer, part, &blob, err));
	return 0;
}

static int compare_piece(void *context, const void *bytes, size_t len, uint64_t offset,
			 struct tmt_error *err)
{
	struct pass *pass = context;
	TMT_TRY(check_stop(pass->writer, err));
	for (size_t done = 0, step; done < len && !pass->differs; done += step) {
		step = tmt_min(len - done, COMPARE_STEP);
		pass->differs =
			tmt_stream_read(pass->other, pass->buffer, step, offset + done, err) < 0 ||
			memcmp(pass->buffer, (const char *)bytes + done, step) != 0;
	}
	return pass->differs ? -ECANCELED : 0;
}

/* Returns 1 if the blob can stand for the bytes, and 0 if it differs or is damaged. */
static int can_share(struct tmt_tensor_writer *writer, const struct known_blob *blob,
		     struct tmt_stream *bytes, struct tmt_error *err)
{
	if (blob->part.size != bytes->size)
		return 0;
	/* States may hold a growing tensor at several lengths, and blobs must not overlap. */
	for (struct known_blob *other = NULL; (other = next_at(writer, blob->part.offset, other));)
		if (other->is_used && other->part.stored_size != blob->part.stored_size)
			return 0;
	PASS(pass, writer);
	if (!(pass.buffer = malloc(tmt_min(bytes->size, COMPARE_STEP))))
		return tmt_fail_memory(err);
	if (tmt_part_open(writer->runtime, &blob->part, &pass.other, err) < 0)
		return 0;
	int rc = tmt_stream_scan(bytes, bytes->size, compare_piece, &pass, err);
	return pass.differs ? 0 : rc < 0 ? rc : 1;
}

static int hash_piece(void *context, const void *bytes, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	struct pass *pass = context;
	tmt_digest_add(pass->digest, bytes, len);
	return check_stop(pass->writer, err);
}

static int take_digest(struct tmt_tensor_writer *writer, struct tmt_stream *bytes,
		       char out[static TMT_DIGEST_TEXT_MAX], struct tmt_error *err)
{
	PASS(pass, writer);
	if (!(pass.digest = tmt_digest_new(tmt_store_version(writer->store)->digest)))
		return tmt_fail_memory(err);
	TMT_TRY(tmt_stream_scan(bytes, bytes->size, hash_piece, &pass, err));
	tmt_digest_text(pass.digest, out);
	return 0;
}

/* These two set `*out` to NULL if no blob has the bytes. `tried` is passed over. */
static int find_by_digest(struct tmt_tensor_writer *writer, struct tmt_stream *bytes,
			  struct tmt_span digest, const struct known_blob *tried,
			  struct known_blob **out, struct tmt_error *err)
{
	uint64_t hash = hash_of_digest(digest, bytes->size);
	*out = NULL;
	for (struct tmt_link *link = NULL;
	     !*out && (link = tmt_table_next(&writer->by_digest, hash, link));) {
		struct known_blob *blob = TMT_CONTAINER_OF(link, struct known_blob, by_digest);
		int rc = blob == tried ? 0 : can_share(writer, blob, bytes, err);
		TMT_TRY(rc);
		*out = rc ? blob : NULL;
	}
	return 0;
}

static int find_equal(struct tmt_tensor_writer *writer, struct tmt_stream *bytes,
		      struct known_blob *previous, struct known_blob **out, struct tmt_error *err)
{
	char text[TMT_DIGEST_TEXT_MAX];
	TMT_TRY(take_digest(writer, bytes, text, err));
	struct tmt_span digest = tmt_span_of(text);
	/* The previous blob comes first, and is also tried if its digest cannot tell. */
	const struct tmt_part *part = previous ? &previous->part : NULL;
	int rc = 0;
	if (part && (tmt_span_equal(part->digest, digest) ||
		     tmt_digest_kind_of(part->digest) != tmt_digest_kind_of(digest) ||
		     part->digest_is_of_stored))
		TMT_TRY(rc = can_share(writer, previous, bytes, err));
	*out = rc ? previous : NULL;
	return *out ? 0 : find_by_digest(writer, bytes, digest, previous, out, err);
}

static int append(void *context, struct tmt_span stored, struct tmt_error *err)
{
	struct pass *pass = context;
	int fd = tmt_store_source(pass->writer->store)->fd;
	uint64_t start = pass->extent.offset + pass->written, end = start + stored.len;
	assert(stored.len <= pass->extent.capacity - pass->written);
	TMT_TRY(tmt_store_check(pass->writer->store, err));
	pass->written += stored.len;
	TMT_TRY(tmt_disk_write(fd, stored.bytes, stored.len, start, err));
	/* Only a hint: the disk then works while we do, rather than all at the final sync. */
	if (start / FLUSH_STEP != end / FLUSH_STEP)
		sync_file_range(fd, (off_t)(start / FLUSH_STEP * FLUSH_STEP), FLUSH_STEP,
				SYNC_FILE_RANGE_WRITE);
	return 0;
}

static int write_piece(void *context, const void *bytes, size_t len, uint64_t offset,
		       struct tmt_error *err)
{
	struct pass *pass = context;
	TMT_TRY(check_stop(pass->writer, err));
	if (pass->writer->progress)
		*pass->writer->progress = pass->writer->size + offset + len;
	return tmt_blob_writer_write(pass->blob_writer, (struct tmt_span){ bytes, len }, err);
}

/* Writes the bytes whole, or as the delta that was chosen. */
static int write_blob(struct pass *pass, const struct tmt_dtype *dtype, struct tmt_stream *bytes,
		      const struct tmt_delta_choice *delta, struct tmt_error *err)
{
	struct tmt_tensor_writer *writer = pass->writer;
	const struct tmt_zt_version *version = tmt_store_version(writer->store);
	struct tmt_blob_setup setup = {
		.runtime = writer->runtime,
		.version = version,
		.digest = pass->digest = tmt_digest_new(version->digest),
		.compress = writer->options->compress,
		.level = writer->options->compress_level,
		.planes = writer->options->planes,
		/* Plain bytes are often wider numbers or blocks, so their width is guessed. */
		.element_size = delta		? delta->width :
				dtype == tmt_u8 ? 0 :
						  tmt_dtype_storage(dtype)->bits / 8,
		.base = delta ? delta->stream : NULL,
		.append = append,
		.context = pass,
	};
	if (!pass->digest)
		return tmt_fail_memory(err);
	/* Frames that do not shrink grow by less than this, with their table. */
	uint64_t growth = delta || setup.compress ? bytes->size / 64 + 256 : 0;
	TMT_TRY(tmt_store_reserve_exactly(writer->store, bytes->size + growth, &pass->extent, err));
	TMT_TRY(tmt_blob_writer_new(setup, &pass->blob_writer, err));
	TMT_TRY(tmt_stream_scan(bytes, bytes->size, write_piece, pass, err));
	TMT_TRY(tmt_blob_writer_finish(pass->blob_writer, err));
	tmt_store_trim(writer->store, &pass->extent, pass->written, pass->written);
	return 0;
}

/* `base` is that of a delta, or NULL. */
static int keep_blob(struct pass *pass, uint64_t size, const struct tmt_part *base,
		     struct known_blob **out, struct tmt_error *err)
{
	struct tmt_tensor_writer *writer = pass->writer;
	char digest[TMT_DIGEST_TEXT_MAX];
	TMT_BUFFER(bases);
	tmt_digest_text(pass->digest, digest);
	struct tmt_part part = tmt_part_of_range(tmt_store_source(writer->store),
						 pass->extent.offset, pass->written);
	part.size = size;
	part.encoding = tmt_blob_writer_encoding(pass->blob_writer);
	part.digest = tmt_span_of(digest);
	part.digest_is_of_stored = tmt_store_version(writer->store)->digest_is_of_stored;
	if (base) {
		tmt_part_add_as_base(&bases, base);
		TMT_TRY(tmt_buffer_check(&bases, err));
		part.bases = tmt_buffer_span(&bases);
	}
	TMT_TRY(add_blob(writer, &part, out, err));
	tmt_buffer_add(&writer->extents, &pass->extent, sizeof(pass->extent));
	TMT_TRY(tmt_buffer_check(&writer->extents, err));
	writer->stored_size += pass->written;
	pass->extent.capacity = 0;
	return 0;
}

/* Whether a delta that has been written needs no comparison with the whole part. */
static bool is_clearly_smaller(const struct pass *delta, const struct tmt_delta_choice *choice,
			       uint64_t size)
{
	uint64_t room = delta->extent.capacity;
	if (!delta->writer->options->compress)
		return room < size;
	bool is_as_sampled = delta->written < 2 * choice->delta_size;
	return room < choice->whole_size / 4 ||
	       (is_as_sampled && room < choice->whole_size - choice->whole_size / 8);
}

static int write_new_blob(struct tmt_tensor_writer *writer, const struct tmt_dtype *dtype,
			  struct tmt_stream *bytes, const struct known_blob *previous,
			  struct known_blob **out, struct tmt_error *err)
{
	const struct tmt_zt_version *version = tmt_store_version(writer->store);
	TMT_CLEANUP(tmt_delta_choice_free) struct tmt_delta_choice choice = { 0 };
	if (writer->options->delta && version == &tmt_zt2 && previous &&
	    previous->part.size == bytes->size && bytes->size > version->alignment) {
		struct tmt_part base = previous->part;
		base.dtype = dtype;
		TMT_TRY(tmt_delta_choose(writer->runtime, writer->options, bytes, &base, &choice,
					 err));
	}
	/* A delta fails for a damaged base. Any other cause is met again, and reported, below. */
	PASS(delta, writer);
	bool has_delta = choice.stream && write_blob(&delta, dtype, bytes, &choice, err) == 0;
	if (has_delta && is_clearly_smaller(&delta, &choice, bytes->size))
		return keep_blob(&delta, bytes->size, &choice.base, out, err);
	PASS(whole, writer);
	TMT_TRY(write_blob(&whole, dtype, bytes, NULL, err));
	if (has_delta && delta.extent.capacity < whole.extent.capacity)
		return keep_blob(&delta, bytes->size, &choice.base, out, err);
	/* The digest of a compressed blob of version 1.2 is known only now. */
	if (version->digest_is_of_stored && whole.written != bytes->size) {
		char digest[TMT_DIGEST_TEXT_MAX];
		tmt_digest_text(whole.digest, digest);
		TMT_TRY(find_by_digest(writer, bytes, tmt_span_of(digest), previous, out, err));
		writer->shared_size += *out ? bytes->size : 0;
		if (*out)
			return 0;
	}
	return keep_blob(&whole, bytes->size, NULL, out, err);
}

static int write_part(struct tmt_tensor_writer *writer, const struct tmt_part *from,
		      const struct tmt_part *previous, struct tmt_part *to, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *bytes = NULL;
	TMT_TRY(tmt_part_open(writer->source_runtime, from, &bytes, err));
	if (bytes->size == 0) {
		const struct tmt_zt_version *version = tmt_store_version(writer->store);
		char digest[TMT_DIGEST_TEXT_MAX];
		TMT_TRY(take_digest(writer, bytes, digest, err));
		*to = tmt_part_of_range(tmt_store_source(writer->store), version->alignment, 0);
		to->digest_is_of_stored = version->digest_is_of_stored;
		to->digest = tmt_arena_copy(&writer->arena, tmt_span_of(digest));
		return to->digest.bytes ? 0 : tmt_fail_memory(err);
	}
	struct known_blob *replaced = find_blob(writer, previous), *blob;
	TMT_TRY(find_equal(writer, bytes, replaced, &blob, err));
	if (blob)
		writer->shared_size += bytes->size;
	else
		TMT_TRY(write_new_blob(writer, from->dtype, bytes, replaced, &blob, err));
	blob->is_used = true;
	*to = blob->part;
	writer->size += bytes->size;
	if (writer->progress)
		*writer->progress = writer->size;
	return 0;
}

static const struct tmt_part *part_named(const struct tmt_tensor *tensor, struct tmt_span name)
{
	for (size_t i = 0; tensor && i < tensor->part_count; i++)
		if (tmt_span_equal(tensor->parts[i].name, name))
			return &tensor->parts[i];
	return NULL;
}

int tmt_tensor_writer_write(struct tmt_tensor_writer *writer, const struct tmt_tensor *from,
			    const struct tmt_tensor *previous, struct tmt_tensor **out,
			    struct tmt_error *err)
{
	TMT_AUTOFREE struct tmt_part *parts = calloc(from->part_count, sizeof(*parts));
	if (!parts)
		return tmt_fail_memory(err);
	TMT_TRY(make_tables(writer, err));
	if (writer->options->verify)
		TMT_TRY(tmt_verify_tensor(writer->source_runtime, from, err));
	for (size_t i = 0; i < from->part_count; i++) {
		const struct tmt_part *part = &from->parts[i];
		TMT_TRY(write_part(writer, part, part_named(previous, part->name), &parts[i], err));
		parts[i].name = part->name;
		parts[i].dtype = part->dtype;
		parts[i].foreign_type = part->foreign_type;
	}
	struct tmt_tensor tensor = {
		.key = from->key,
		.name = from->name,
		.layout = from->layout,
		.native_layout = from->native_layout,
		.shape = from->shape,
		.rank = from->rank,
		.parts = parts,
		.part_count = from->part_count,
		.attributes = from->attributes,
	};
	tmt_tensor_set_time(&tensor, tmt_time_now());
	/* Tools such as rsync then pass over a tensor that has stayed the same. */
	if (previous && tmt_tensor_hash(previous) == tmt_tensor_hash(&tensor)) {
		tensor.mtime = previous->mtime;
		tensor.time_kind = previous->time_kind;
	}
	return (*out = tmt_tensor_copy(&tensor)) ? 0 : tmt_fail_memory(err);
}
