#include "model/succession.h"

#include "base/interrupt.h"
#include "stream/check.h"

/* A part of up to this size is quickly checked whole. */
#define MAX_RECHECKED TMT_MIB

/* Casts apply to floats. The other conversions of one input read integers, and have parameters. */
static bool is_cast(const struct tmt_part *part)
{
	if (!tmt_part_is_computed(part) || part->expression->input_count != 1)
		return false;
	const struct tmt_dtype *stored = part->expression->inputs[0]->dtype;
	return stored->name[0] == 'f' || tmt_dtype_is(stored, "bf16");
}

const struct tmt_part *tmt_part_before_cast(const struct tmt_part *part)
{
	while (is_cast(part))
		part = part->expression->inputs[0];
	return part;
}

/* Two parts that are cast alike relate as their inputs do. */
static void undo_casts(const struct tmt_part **old, const struct tmt_part **new)
{
	const struct tmt_part *old_input = tmt_part_before_cast(*old),
			      *new_input = tmt_part_before_cast(*new);
	if ((*old)->dtype == (*new)->dtype && old_input->dtype == new_input->dtype) {
		*old = old_input;
		*new = new_input;
	}
}

static bool is_served_as_decoded(const struct tmt_part *part)
{
	return part->source && !part->expression && !tmt_changes_words(part->words);
}

/* The kind of its digest, if that is of the served bytes. */
static enum tmt_digest_kind served_digest(const struct tmt_part *part)
{
	bool is_of_served = is_served_as_decoded(part) &&
			    (!part->digest_is_of_stored || part->encoding == &tmt_encoding_raw);
	return is_of_served ? tmt_digest_kind_of(part->digest) : TMT_DIGEST_UNKNOWN;
}

/* Different bytes can have one CRC by more than chance, as when they end in their own. */
static bool identifies_bytes(enum tmt_digest_kind kind)
{
	return kind == TMT_DIGEST_XXH3 || kind == TMT_DIGEST_SHA256;
}

static enum tmt_succession kept(const struct tmt_part *old, const struct tmt_part *new)
{
	return new->size > old->size ? TMT_GROWN : TMT_SAME_BYTES;
}

enum tmt_succession tmt_succession_infer(const struct tmt_part *old, const struct tmt_part *new)
{
	undo_casts(&old, &new);
	if (old->fault.bytes || new->fault.bytes || new->size < old->size)
		return TMT_REPLACED;
	if (old->size == 0)
		return kept(old, new);
	if (!is_served_as_decoded(old) || !is_served_as_decoded(new))
		return TMT_UNDECIDED;

	enum tmt_digest_kind kind = served_digest(old);
	if (old->size == new->size && kind != TMT_DIGEST_UNKNOWN &&kind == served_digest(new)) {
		if (!tmt_span_equal(old->digest, new->digest))
			return TMT_REPLACED;
		if (identifies_bytes(kind))
			return TMT_SAME_BYTES;
	}
	/* A blob that gains a digest has been filled in place, so its old bytes are gone. */
	if (!old->digest.bytes && new->digest.bytes && old->source->id == new->source->id &&
	    old->offset == new->offset)
		return TMT_REPLACED;
	/* Other committed bytes are never written again. */
	bool is_in_place = old->source->id == new->source->id && old->offset == new->offset &&
			   old->encoding == new->encoding &&
			   old->encoding_parameter == new->encoding_parameter;
	bool has_same_extent = old->stored_size == new->stored_size && old->size == new->size;
	return is_in_place && (has_same_extent || old->encoding == &tmt_encoding_raw) ?
		       kept(old, new) :
		       TMT_UNDECIDED;
}

struct comparison {
	struct tmt_stream *other;
	struct tmt_buffer piece;
};

static int compare_piece(void *context, const void *bytes, size_t len, uint64_t offset,
			 struct tmt_error *err)
{
	struct comparison *comparison = context;
	TMT_TRY(tmt_interrupt_check(err));
	tmt_buffer_resize(&comparison->piece, len);
	TMT_TRY(tmt_buffer_check(&comparison->piece, err));
	TMT_TRY(tmt_stream_read(comparison->other, comparison->piece.bytes, len, offset, err));
	return memcmp(bytes, comparison->piece.bytes, len) == 0 ? 0 : -EILSEQ;
}

/* -EILSEQ unless `stream` starts with the bytes of `part`. */
static int check_starts_with(struct tmt_stream *stream, const struct tmt_part *part,
			     struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *start = NULL;
	TMT_TRY(tmt_part_open(stream->runtime, part, &start, err));
	struct comparison comparison = { .other = stream };
	int rc = tmt_stream_scan(start, start->size, compare_piece, &comparison, err);
	tmt_buffer_free(&comparison.piece);
	return rc;
}

static int hash_piece(void *digest, const void *bytes, size_t len, uint64_t offset,
		      struct tmt_error *err)
{
	tmt_digest_add(digest, bytes, len);
	return tmt_interrupt_check(err);
}

static bool starts_with_digest_of(struct tmt_stream *stream, const struct tmt_part *part)
{
	struct tmt_error ignored;
	if (!identifies_bytes(served_digest(part)))
		return false;
	TMT_AUTOFREE struct tmt_digest *digest = tmt_digest_new(served_digest(part));
	return digest && tmt_stream_scan(stream, part->size, hash_piece, digest, &ignored) == 0 &&
	       tmt_digest_matches(digest, part->digest);
}

enum tmt_succession tmt_succession_find(struct tmt_runtime *runtime, const struct tmt_part *old,
					const struct tmt_part *new)
{
	enum tmt_succession inferred = tmt_succession_infer(old, new);
	if (inferred != TMT_UNDECIDED)
		return inferred;
	undo_casts(&old, &new);
	struct tmt_error ignored;
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	if (tmt_part_open(runtime, new, &stream, &ignored) < 0)
		return TMT_REPLACED;
	/* Comparing stops at the first difference, but the old file may have been overwritten. */
	int rc = check_starts_with(stream, old, &ignored);
	return rc == 0 || (rc == -EIO && starts_with_digest_of(stream, old)) ? kept(old, new) :
									       TMT_REPLACED;
}

static int hash_rest(struct tmt_growth_check *check, struct tmt_runtime *runtime,
		     const struct tmt_part *part, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *rest = NULL;
	TMT_TRY(tmt_range_open(runtime, part->source, part->offset + check->hashed,
			       part->size - check->hashed, &rest, err));
	TMT_TRY(tmt_stream_scan(rest, rest->size, hash_piece, check->digest, err));
	check->hashed = part->size;
	return 0;
}

static void record_pass(struct tmt_runtime *runtime, const struct tmt_part *part)
{
	struct tmt_check check;
	struct tmt_error ignored;
	struct tmt_chunk chunk = { .source = part->source,
				   .offset = part->offset,
				   .stored_size = part->stored_size,
				   .size = part->size,
				   .kind = served_digest(part),
				   .digest = part->digest };
	if (tmt_check_open(&check, runtime, &chunk, &ignored) < 0)
		return;
	tmt_check_pass(&check);
	tmt_check_close(&check);
}

void tmt_growth_check_advance(struct tmt_growth_check *check, struct tmt_runtime *runtime,
			      const struct tmt_part *part)
{
	struct tmt_error ignored;
	part = tmt_part_before_cast(part);
	enum tmt_digest_kind kind = served_digest(part);
	if (runtime->ignores_checksums || kind == TMT_DIGEST_UNKNOWN || part->fault.bytes ||
	    part->encoding != &tmt_encoding_raw || part->size <= MAX_RECHECKED)
		return;
	if (!check->digest || check->kind != kind || check->source_id != part->source->id ||
	    check->offset != part->offset) {
		free(check->digest);
		*check = (struct tmt_growth_check){ tmt_digest_new(kind), kind, part->source->id,
						    part->offset, 0 };
	}
	if (!check->digest || check->hashed > part->size)
		return;
	if (hash_rest(check, runtime, part, &ignored) == 0 &&
	    tmt_digest_matches(check->digest, part->digest))
		record_pass(runtime, part);
	else
		free(TMT_TAKE(check->digest));
}
