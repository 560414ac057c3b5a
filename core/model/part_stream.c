/* Stacks the streams that give a part's bytes, with the check of its digest or CRC among them. */
#include "model/part_stream.h"

#include "model/delta.h"
#include "model/expression/chunked.h"
#include "stream/checked.h"

#include <stdio.h>

int tmt_part_open_stored(struct tmt_runtime *runtime, const struct tmt_part *part,
			 struct tmt_stream **out, struct tmt_error *err)
{
	if (part->fault.bytes)
		return tmt_malformed(err, "%.*s", (int)part->fault.len, part->fault.bytes);
	return tmt_range_open(runtime, part->source, part->offset, part->stored_size, out, err);
}

/* Opens base number `index` of a delta. Its frames go unchecked, since the delta checks them. */
static int open_base(struct tmt_runtime *runtime, const struct tmt_part *delta, size_t index,
		     struct tmt_stream **out, struct tmt_error *err)
{
	struct tmt_part base = tmt_part_base(delta, index);
	if (base.encoding == &tmt_encoding_raw)
		return base.stored_size == base.size ?
			       tmt_part_open_stored(runtime, &base, out, err) :
			       tmt_malformed(err, "it has another size");
	TMT_AUTOSTREAM struct tmt_stream *stored = NULL;
	TMT_AUTOSTREAM struct tmt_stream *next = NULL;
	TMT_TRY(tmt_part_open_stored(runtime, &base, &stored, err));
	if (base.encoding != &tmt_encoding_delta)
		return tmt_seekable_open(base.encoding->decode_unchecked, stored, base.size, out,
					 err);
	TMT_TRY(open_base(runtime, delta, index + 1, &next, err));
	return tmt_seekable_open_on(next, base.encoding->decode_unchecked, stored, out, err);
}

/* Its checksums are never ignored: only they show that another program has dropped the base. */
static int open_delta(const struct tmt_part *part, struct tmt_stream *stored,
		      struct tmt_stream **out, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *base = NULL;
	int rc = open_base(stored->runtime, part, 0, &base, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "its base");
	return tmt_seekable_open_on(base, part->encoding->decode_frame, stored, out, err);
}

int tmt_part_open_decoded(struct tmt_runtime *runtime, const struct tmt_part *part, uint64_t size,
			  struct tmt_stream **out, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stored = NULL;
	TMT_TRY(tmt_part_open_stored(runtime, part, &stored, err));
	if (part->encoding == &tmt_encoding_delta)
		return open_delta(part, stored, out, err);
	return tmt_encoding_open(part->encoding, part->encoding_parameter, stored, size, out, err);
}

/* The chunk that a part is checked by, and how the part lies in it. */
struct coverage {
	struct tmt_chunk chunk;
	struct tmt_chunk_use use;
	bool is_of_decoded; /* the checksum is of bytes that have to be decoded first */
	char crc[sizeof("01234567")];
};

static void cover_by_own_digest(const struct tmt_part *part, struct coverage *out)
{
	bool is_raw = part->encoding == &tmt_encoding_raw;
	out->chunk = (struct tmt_chunk){
		.source = part->source,
		.offset = part->offset,
		.stored_size = part->stored_size,
		.size = part->size,
		.kind = tmt_digest_kind_of(part->digest),
		.digest = part->digest,
	};
	out->is_of_decoded = !is_raw && !part->digest_is_of_stored;
	out->use.is_range = true;
	out->use.is_hashed_as_served = is_raw || out->is_of_decoded;
}

static void cover_by_member(const struct tmt_part *part, uint64_t start, struct coverage *out)
{
	const struct tmt_member *member = part->member;
	snprintf(out->crc, sizeof(out->crc), "%08" PRIx32, member->crc);
	out->chunk = (struct tmt_chunk){
		.source = part->source,
		.offset = member->offset,
		.stored_size = member->stored_size,
		.size = member->size,
		.kind = TMT_DIGEST_CRC32,
		.digest = tmt_span_of(out->crc),
	};
	out->is_of_decoded = member->is_deflated;
	out->use.is_range = out->use.is_hashed_as_served = start != TMT_NOT_A_RANGE;
	if (out->use.is_range)
		out->use.start = part->offset - member->offset + start;
}

/* False if no checksum of a known kind covers the part. */
static bool find_coverage(const struct tmt_part *part, uint64_t start, struct coverage *out)
{
	*out = (struct coverage){ 0 };
	if (!part->source)
		return false;
	if (part->member) {
		cover_by_member(part, start, out);
	} else if (!part->expression && tmt_digest_kind_of(part->digest) != TMT_DIGEST_UNKNOWN) {
		cover_by_own_digest(part, out);
	} else if (part->shard) {
		out->chunk = tmt_shard_chunk(part->shard, part->source);
		out->use.is_range = out->use.is_hashed_as_served =
			part->encoding == &tmt_encoding_raw;
		out->use.start = part->offset;
	}
	return out->chunk.kind != TMT_DIGEST_UNKNOWN;
}

struct tmt_chunk tmt_shard_chunk(const struct tmt_shard *shard, struct tmt_source *source)
{
	return (struct tmt_chunk){
		.source = source,
		.stored_size = shard->size,
		.size = shard->size,
		.kind = tmt_digest_kind_of(shard->digest),
		.digest = shard->digest,
		.shard = shard->name,
	};
}

int tmt_part_check(struct tmt_runtime *runtime, const struct tmt_part *part, struct tmt_error *err)
{
	if (part->expression && part->expression->check)
		return part->expression->check(runtime, part, err);
	if (tmt_part_chunks(part) && !part->fault.bytes)
		return tmt_chunks_check(runtime, tmt_part_chunks(part), part->source, err);
	TMT_AUTOSTREAM struct tmt_stream *decoded = NULL;
	struct coverage coverage;
	if (!find_coverage(part, TMT_NOT_A_RANGE, &coverage))
		return 0;
	if (part->fault.bytes || coverage.is_of_decoded)
		TMT_TRY(tmt_part_open_decoded(runtime, part, coverage.chunk.size, &decoded, err));
	coverage.chunk.decoded = decoded;
	return tmt_chunk_check(runtime, &coverage.chunk, err);
}

int tmt_part_add_check(const struct tmt_part *part, struct tmt_stream *decoded,
		       struct tmt_stream *elements, uint64_t start, struct tmt_stream **out,
		       struct tmt_error *err)
{
	struct coverage coverage;
	if (decoded->runtime->ignores_checksums || part->is_fresh ||
	    !find_coverage(part, start, &coverage)) {
		*out = tmt_stream_ref(elements);
		return 0;
	}
	coverage.chunk.decoded = coverage.is_of_decoded ? decoded : NULL;
	coverage.use.has_checked_frames =
		!coverage.chunk.shard.bytes && tmt_seekable_has_checksums(decoded);
	return tmt_checked_open(elements, &coverage.chunk, coverage.use, out, err);
}

static int open_checked(struct tmt_runtime *runtime, const struct tmt_part *part,
			struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_expression *expression = part->expression;
	TMT_AUTOSTREAM struct tmt_stream *bytes = NULL;
	/* Opening the stored bytes is what reports a fault. */
	if (!expression || part->fault.bytes) {
		TMT_TRY(tmt_part_open_decoded(runtime, part, part->size, &bytes, err));
		return tmt_part_add_check(part, bytes, bytes, 0, out, err);
	}
	if (expression->adds_check)
		return expression->open(runtime, part, out, err);
	TMT_TRY(expression->open(runtime, part, &bytes, err));
	return tmt_part_add_check(part, bytes, bytes, TMT_NOT_A_RANGE, out, err);
}

int tmt_part_open(struct tmt_runtime *runtime, const struct tmt_part *part, struct tmt_stream **out,
		  struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *checked = NULL;
	if (!tmt_changes_words(part->words))
		return open_checked(runtime, part, out, err);
	TMT_TRY(open_checked(runtime, part, &checked, err));
	return tmt_swap_open(checked, part->words, out, err);
}
