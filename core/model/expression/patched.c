#include "model/expression/patched.h"

#include "model/part_stream.h"
#include "model/verify.h"
#include "stream/layout/patch.h"

static void add_blobs(const struct tmt_part *part, struct tmt_buffer *blobs)
{
	if (!tmt_part_is_patched(part))
		return;
	add_blobs(tmt_patched_beneath(part), blobs);
	tmt_buffer_add(blobs, tmt_patched_blob(part), sizeof(*part));
}

const struct tmt_part *tmt_part_unpatch(const struct tmt_part *part, struct tmt_buffer *blobs)
{
	if (blobs)
		add_blobs(part, blobs);
	while (tmt_part_is_patched(part))
		part = tmt_patched_beneath(part);
	return part;
}

int tmt_part_open_patches(struct tmt_runtime *runtime, const struct tmt_part *part,
			  struct tmt_buffer *patches, struct tmt_error *err)
{
	TMT_AUTOSTREAM struct tmt_stream *blob = NULL;
	if (!tmt_part_is_patched(part))
		return 0;
	TMT_TRY(tmt_part_open_patches(runtime, tmt_patched_beneath(part), patches, err));
	/* Only some of a blob may ever be read, and its index says where every byte goes. */
	int rc = tmt_verify_part(runtime, tmt_patched_blob(part), err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "a patch in the overlay");
	TMT_TRY(tmt_part_open(runtime, tmt_patched_blob(part), &blob, err));
	return tmt_patches_add(patches, blob, err);
}

bool tmt_part_patches_fresh_bytes(const struct tmt_part *part)
{
	return tmt_part_is_patched(part) && tmt_part_unpatch(part, NULL)->is_fresh;
}

bool tmt_original_is_checked(const struct tmt_runtime *runtime, const struct tmt_part *part)
{
	part = tmt_part_unpatch(part, NULL);
	return !runtime->ignores_checksums && !part->is_fresh &&
	       (part->digest.bytes || part->member || part->shard || part->expression);
}

static int open_patched(struct tmt_runtime *runtime, const struct tmt_part *part,
			struct tmt_stream **out, struct tmt_error *err)
{
	const struct tmt_part *original = tmt_part_unpatch(part, NULL);
	TMT_AUTOSTREAM struct tmt_stream *bytes = NULL;
	TMT_AUTOSTREAM struct tmt_stream *patched = NULL;
	TMT_PATCHES(patches);
	TMT_TRY(tmt_part_open_patches(runtime, part, &patches, err));
	TMT_TRY(tmt_part_open(runtime, original, &bytes, err));
	TMT_TRY(tmt_patched_open(bytes, &patches, tmt_original_is_checked(runtime, part), &patched,
				 err));
	if (patched->size != part->size)
		return tmt_malformed(err, "its patches give %" PRIu64 " bytes instead of %" PRIu64,
				     patched->size, part->size);
	*out = TMT_TAKE(patched);
	return 0;
}

static int check_patched(struct tmt_runtime *runtime, const struct tmt_part *part,
			 struct tmt_error *err)
{
	const struct tmt_part *beneath = tmt_patched_beneath(part), *blob = tmt_patched_blob(part);
	int rc = blob->is_fresh ? 0 : tmt_part_check(runtime, blob, err);
	if (rc < 0)
		return tmt_fail_in(err, rc, "a patch in the overlay");
	return beneath->is_fresh ? 0 : tmt_part_check(runtime, beneath, err);
}

bool tmt_part_is_patched(const struct tmt_part *part)
{
	return part->expression && part->expression->open == open_patched;
}

/* A copy as plain bytes, which no longer grow in place. NULL without memory. */
static const struct tmt_part *keep_input(struct tmt_arena *arena, const struct tmt_part *part)
{
	struct tmt_part copy = part->origin ? *part->origin->part : *part;
	if (!part->origin) {
		copy.name = TMT_DATA;
		copy.dtype = tmt_u8;
		copy.foreign_type = copy.native = TMT_NO_SPAN;
		copy.can_grow = false;
		copy.reserved = 0;
		struct tmt_span *spans[] = { &copy.digest, &copy.fault, &copy.foreign_encoding,
					     &copy.bases };
		TMT_FOR_ARRAY(span, spans)
			if ((*span)->bytes && !(**span = tmt_arena_copy(arena, **span)).bytes)
				return NULL;
	}
	return tmt_arena_dup(arena, &copy, sizeof(copy));
}

int tmt_part_patch(struct tmt_arena *arena, const struct tmt_part *beneath,
		   const struct tmt_part *blob, uint64_t size, struct tmt_part *out,
		   struct tmt_error *err)
{
	const struct tmt_part *inputs[] = { keep_input(arena, beneath), keep_input(arena, blob) };
	if (!inputs[0] || !inputs[1])
		return tmt_fail_memory(err);
	struct tmt_expression expression = { .open = open_patched,
					     .inputs = inputs,
					     .input_count = TMT_COUNT(inputs),
					     .adds_check = true,
					     .check = check_patched };
	*out = (struct tmt_part){
		.name = beneath->name,
		.dtype = beneath->dtype,
		.foreign_type = beneath->foreign_type,
		.size = size,
		.stored_size = beneath->stored_size + blob->stored_size,
		.foreign_encoding = TMT_SPAN("patched"),
		.expression = tmt_expression_copy(arena, expression, 0),
		.fault = inputs[0]->fault.bytes ? inputs[0]->fault : inputs[1]->fault,
	};
	return out->expression ? 0 : tmt_fail_memory(err);
}
