#include "overlay/state_base.h"

#include "overlay/record.h"

static struct tmt_span record_of(const struct tmt_model *file)
{
	return tmt_cbor_get(file->attributes, TMT_OVERLAY_KEY);
}

struct tmt_span tmt_overlay_recorded_base(const struct tmt_model *file)
{
	return tmt_cbor_get(record_of(file), "base");
}

static bool agree_on(struct tmt_span a, struct tmt_span b, const char *key)
{
	struct tmt_span value = tmt_cbor_get(a, key);
	return value.bytes && tmt_span_equal(value, tmt_cbor_get(b, key));
}

/* Only the samples can speak for a state that is older than the hash of the base. */
static bool is_same_base(struct tmt_span old, struct tmt_span known)
{
	if (agree_on(old, known, "stamp"))
		return true;
	if (tmt_cbor_get(old, "content").bytes)
		return agree_on(old, known, "content") && agree_on(old, known, "list");
	return agree_on(old, known, "size") && agree_on(old, known, "hash");
}

static int set_record(struct tmt_model *state, const struct tmt_cbor_map *record,
		      struct tmt_error *err)
{
	TMT_BUFFER(encoded);
	TMT_BUFFER(attributes);
	tmt_cbor_map_finish(record, &encoded);
	TMT_TRY(tmt_buffer_check(&encoded, err));
	tmt_attributes_with(&attributes, state->attributes, TMT_SPAN(TMT_OVERLAY_KEY),
			    tmt_buffer_span(&encoded));
	return tmt_model_keep(state, &attributes, &state->attributes, err);
}

int tmt_overlay_update_state_base(struct tmt_model *state, struct tmt_span known,
				  struct tmt_span update, struct tmt_error *err)
{
	if (!is_same_base(tmt_overlay_recorded_base(state), known))
		return 0;
	TMT_CBOR_MAP(record);
	tmt_cbor_map_copy_others(&record, record_of(state), TMT_WORDS("base"));
	tmt_buffer_add_span(tmt_cbor_map_key(&record, TMT_SPAN("base")), update);
	return set_record(state, &record, err);
}

int tmt_overlay_bind_empty_state(struct tmt_model *state, const struct tmt_model *present,
				 struct tmt_error *err)
{
	if (!record_of(present).bytes ||
	    tmt_model_count(state) + tmt_cbor_count(state->attributes) > 0)
		return 0;
	TMT_CBOR_MAP(record);
	tmt_cbor_map_copy_others(&record, record_of(present),
				 TMT_WORDS("set", "unset", TMT_OVERLAY_ENTRIES_KEY));
	tmt_cbor_add_head(tmt_cbor_map_key(&record, TMT_SPAN(TMT_OVERLAY_ENTRIES_KEY)),
			  TMT_CBOR_MAP, 0);
	return set_record(state, &record, err);
}
