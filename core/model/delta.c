#include "model/delta.h"

#include "base/cbor_write.h"

/* A base is an array of its offset, its length and, unless it is raw, its encoding. */
static bool read_base(struct tmt_span item, struct tmt_part *base)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(item);
	struct tmt_span offset, length, id;
	if (tmt_cbor_kind(item) != TMT_CBOR_ARRAY || tmt_cbor_count(item) > 3 ||
	    !tmt_cbor_next(&cursor, &offset) || !tmt_cbor_next(&cursor, &length) ||
	    !tmt_cbor_uint(offset, &base->offset) || !tmt_cbor_uint(length, &base->stored_size))
		return false;
	base->encoding = !tmt_cbor_next(&cursor, &id) ? &tmt_encoding_raw :
			 tmt_cbor_text(id, &id)	      ? tmt_encoding_of_id(id) :
							NULL;
	return base->encoding;
}

static void add_base(struct tmt_buffer *out, const struct tmt_part *base)
{
	tmt_cbor_add_head(out, TMT_CBOR_ARRAY, base->encoding->id ? 3 : 2);
	tmt_cbor_add_uint(out, base->offset);
	tmt_cbor_add_uint(out, base->stored_size);
	if (base->encoding->id)
		tmt_cbor_add_text(out, tmt_span_of(base->encoding->id));
}

bool tmt_bases_are_valid(struct tmt_span bases, uint64_t end)
{
	uint64_t left = tmt_cbor_count(bases);
	if (tmt_cbor_kind(bases) != TMT_CBOR_ARRAY || left == 0 || left > TMT_MAX_BASES)
		return false;
	TMT_FOR_CBOR_ITEMS(item, bases) {
		struct tmt_part base;
		bool is_last = --left == 0;
		if (!read_base(item, &base) || base.stored_size == 0 ||
		    !tmt_within(base.offset, base.stored_size, end) ||
		    (base.encoding == &tmt_encoding_delta) == is_last)
			return false;
	}
	return true;
}

size_t tmt_part_base_count(const struct tmt_part *part)
{
	return part->encoding == &tmt_encoding_delta ? tmt_cbor_count(part->bases) : 0;
}

struct tmt_part tmt_part_base(const struct tmt_part *part, size_t index)
{
	struct tmt_part base = tmt_part_of_range(part->source, 0, part->size);
	base.dtype = part->dtype;
	TMT_FOR_CBOR_ITEMS(item, part->bases)
		if (index-- == 0)
			read_base(item, &base);
	return base;
}

void tmt_part_add_as_base(struct tmt_buffer *out, const struct tmt_part *part)
{
	size_t count = tmt_part_base_count(part);
	tmt_cbor_add_head(out, TMT_CBOR_ARRAY, 1 + count);
	add_base(out, part);
	for (size_t i = 0; i < count; i++) {
		struct tmt_part base = tmt_part_base(part, i);
		add_base(out, &base);
	}
}

int tmt_part_move_bases(struct tmt_part *part, tmt_base_mover *new_offset, const void *context,
			struct tmt_arena *arena, struct tmt_error *err)
{
	size_t count = tmt_part_base_count(part);
	if (count == 0)
		return 0;
	TMT_BUFFER(bases);
	tmt_cbor_add_head(&bases, TMT_CBOR_ARRAY, count);
	for (size_t i = 0; i < count; i++) {
		struct tmt_part base = tmt_part_base(part, i);
		base.offset = new_offset(context, &base);
		add_base(&bases, &base);
	}
	struct tmt_span moved = tmt_arena_copy(arena, tmt_buffer_span(&bases));
	if (bases.failed || !moved.bytes)
		return tmt_fail_memory(err);
	part->bases = moved;
	return 0;
}
