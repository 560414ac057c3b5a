#include "format/zt/part_encoding.h"

#include "format/zt/zt.h"
#include "model/delta.h"

/* A program that knows no deltas drops their key, or moves them and leaves their bases behind. */
static bool read_bases(const struct tmt_format_input *input, struct tmt_span delta,
		       struct tmt_part *part)
{
	uint64_t offset;
	struct tmt_span bases = tmt_cbor_get(delta, "bases");
	if (part->shard || !tmt_cbor_uint(tmt_cbor_get(delta, "at"), &offset) ||
	    offset != part->offset || !tmt_bases_are_valid(bases, input->size))
		return false;
	part->bases = bases;
	return true;
}

int tmt_zt_read_encoding(const struct tmt_format_input *input, struct tmt_span id,
			 struct tmt_span delta, struct tmt_part *part, struct tmt_error *err)
{
	part->encoding = tmt_encoding_of_id(id);
	if (!part->encoding)
		tmt_error_set(err, "its encoding '%s' is unknown", TMT_SHOW(id));
	else if (part->encoding == &tmt_encoding_delta && !read_bases(input, delta, part))
		tmt_error_set(err, "it is a delta whose base is gone; a program that knows no "
				   "deltas may have rewritten the file");
	else
		return 0;
	part->encoding = NULL;
	part->foreign_encoding = id;
	return tmt_model_set_fault(input->model, part, err->text, err);
}

void tmt_zt_add_encoding(struct tmt_cbor_map *map, const struct tmt_part *part)
{
	if (part->encoding == &tmt_encoding_raw)
		return;
	tmt_zt_add_text(map, "encoding",
			part->encoding ? tmt_span_of(part->encoding->id) : part->foreign_encoding);
	tmt_cbor_add_uint(tmt_cbor_map_key(map, TMT_SPAN("decoded_length")), part->size);
	if (tmt_part_base_count(part) == 0)
		return;
	TMT_CBOR_MAP(delta);
	tmt_cbor_add_uint(tmt_cbor_map_key(&delta, TMT_SPAN("at")), part->offset);
	tmt_buffer_add_span(tmt_cbor_map_key(&delta, TMT_SPAN("bases")), part->bases);
	tmt_cbor_map_finish(&delta, tmt_cbor_map_key(map, TMT_SPAN(TMT_ZT_DELTA_KEY)));
}
