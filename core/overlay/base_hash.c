#include "overlay/base_hash.h"

#include "model/side_file.h"

static void describe(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	tmt_cbor_add_text(out, tensor->key);
	tmt_cbor_add_text(out, tensor->layout);
	tmt_cbor_add_head(out, TMT_CBOR_ARRAY, tensor->rank);
	for (size_t i = 0; i < tensor->rank; i++)
		tmt_cbor_add_uint(out, tensor->shape[i]);
	TMT_FOR_PARTS(part, tensor) {
		tmt_cbor_add_text(out, part->name);
		tmt_cbor_add_text(out, tmt_part_type_name(part));
		tmt_cbor_add_uint(out, part->size);
	}
}

int tmt_base_hash_list(const struct tmt_buffer *tensors, struct tmt_hash_text *out,
		       struct tmt_error *err)
{
	TMT_BUFFER(description);
	TMT_AUTOFREE struct tmt_digest *digest = tmt_digest_new(TMT_DIGEST_XXH3);
	if (!digest)
		return tmt_fail_memory(err);
	TMT_FOR_ITEMS(const struct tmt_tensor *, tensor, tensors) {
		if (tmt_tensor_is_side_file(*tensor))
			continue;
		description.len = 0;
		describe(&description, *tensor);
		TMT_TRY(tmt_buffer_check(&description, err));
		tmt_digest_add(digest, description.bytes, description.len);
	}
	tmt_digest_text(digest, out->text);
	return 0;
}

/* Whether the container records the very hash that reading the part would give. */
static bool has_own_hash(const struct tmt_part *part)
{
	return tmt_digest_kind_of(part->digest) == TMT_DIGEST_XXH3 && !part->digest_is_of_stored &&
	       !part->expression && !tmt_changes_words(part->words);
}

/* A zTensor shard may be missing today and there tomorrow, so its digest stands for it. */
static bool must_be_read(const struct tmt_part *part)
{
	return !has_own_hash(part) && !part->shard && !part->fault.bytes;
}

struct tmt_hash_cost tmt_base_hash_cost(const struct tmt_buffer *tensors)
{
	struct tmt_hash_cost cost = { 0 };
	TMT_FOR_ITEMS(const struct tmt_tensor *, tensor, tensors)
		TMT_FOR_PARTS(part, *tensor) {
			if (!must_be_read(part) || tmt_tensor_is_side_file(*tensor))
				continue;
			cost.bytes += tmt_min(part->size, UINT64_MAX - cost.bytes);
			cost.needs_server |=
				part->source && part->source->is_remote && part->source->fd < 0;
		}
	return cost;
}

struct hasher {
	struct tmt_runtime *runtime;
	const atomic_bool *cancelled;
	struct tmt_digest *part_digest;
};

static int add_piece(void *context, const void *bytes, size_t len, uint64_t offset,
		     struct tmt_error *err)
{
	const struct hasher *hasher = context;
	if (hasher->cancelled && *hasher->cancelled)
		return tmt_fail(err, ECANCELED, "hashing was stopped");
	tmt_digest_add(hasher->part_digest, bytes, len);
	return 0;
}

static int add_hash_of_bytes(struct hasher *hasher, const struct tmt_part *part,
			     struct tmt_buffer *out, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *stream = NULL;
	struct tmt_hash_text hash;
	tmt_digest_reset(hasher->part_digest);
	TMT_TRY(tmt_part_open(hasher->runtime, part, &stream, err));
	TMT_TRY(tmt_stream_scan(stream, stream->size, add_piece, hasher, err));
	tmt_digest_text(hasher->part_digest, hash.text);
	tmt_buffer_add_string(out, hash.text);
	return 0;
}

/* Adds the line of text that stands for a part in the hash. For a damaged part it is empty rather
 * than an error, since the overlay may be there to replace that part. */
static int add_line(struct hasher *hasher, const struct tmt_part *part, struct tmt_buffer *out,
		    struct tmt_error *err)
{
	if (has_own_hash(part)) {
		tmt_buffer_add_span(out, part->digest);
	} else if (part->shard) {
		tmt_buffer_add_span(out, part->shard->digest);
		tmt_buffer_printf(out, "@%" PRIu64, part->offset);
	} else if (must_be_read(part)) {
		int rc = add_hash_of_bytes(hasher, part, out, err);
		if (rc != -EBADMSG)
			TMT_TRY(rc);
	}
	tmt_buffer_add_byte(out, '\n');
	return tmt_buffer_check(out, err);
}

int tmt_base_hash_content(struct tmt_runtime *runtime, const struct tmt_buffer *tensors,
			  const atomic_bool *cancelled, struct tmt_hash_text *out,
			  struct tmt_error *err)
{
	TMT_BUFFER(line);
	TMT_AUTOFREE struct tmt_digest *digest = tmt_digest_new(TMT_DIGEST_XXH3);
	TMT_AUTOFREE struct tmt_digest *part_digest = tmt_digest_new(TMT_DIGEST_XXH3);
	if (!digest || !part_digest)
		return tmt_fail_memory(err);
	struct hasher hasher = { runtime, cancelled, part_digest };
	TMT_FOR_ITEMS(const struct tmt_tensor *, tensor, tensors)
		TMT_FOR_PARTS(part, *tensor) {
			if (tmt_tensor_is_side_file(*tensor))
				continue;
			line.len = 0;
			TMT_TRY(add_line(&hasher, part, &line, err));
			tmt_digest_add(digest, line.bytes, line.len);
		}
	tmt_digest_text(digest, out->text);
	return 0;
}
