#include "format/metadata.h"

#include "base/json.h"
#include "model/attributes.h"
#include "model/layout.h"

#include <math.h>

#define TENSORS_KEY "tensormount.tensor_attributes"
#define TYPES_KEY "tensormount.types"

/* Adds the text item that stands for a value. */
static void add_as_text(struct tmt_buffer *out, struct tmt_span value)
{
	TMT_BUFFER(shown);
	TMT_BUFFER(escaped);
	tmt_attribute_show(&shown, value);
	if (!tmt_utf8_valid(tmt_buffer_span(&shown)))
		tmt_buffer_add_escaped(&escaped, tmt_buffer_span(&shown));
	tmt_cbor_add_text(out, tmt_buffer_span(escaped.len ? &escaped : &shown));
	out->failed |= shown.failed || escaped.failed;
}

static bool survives_json(struct tmt_span item)
{
	struct tmt_cbor_head head = tmt_cbor_head(item.bytes);
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(item);
	struct tmt_span member;
	switch (head.kind) {
	case TMT_CBOR_UINT:
	case TMT_CBOR_BOOL:
		return true;
	case TMT_CBOR_NEGATIVE:
		return head.argument < UINT64_MAX;
	case TMT_CBOR_FLOAT:
		return isfinite(tmt_cbor_number(item));
	case TMT_CBOR_TEXT:
		return tmt_utf8_valid(tmt_span_after(item, head.len));
	case TMT_CBOR_ARRAY:
	case TMT_CBOR_MAP:
		for (size_t i = 0; tmt_cbor_next(&cursor, &member); i++) {
			bool is_key = head.kind == TMT_CBOR_MAP && i % 2 == 0;
			if ((is_key && tmt_cbor_kind(member) != TMT_CBOR_TEXT) ||
			    !survives_json(member))
				return false;
		}
		return true;
	default:
		return tmt_cbor_is_null(item);
	}
}

/* `json` is the map of that name under TYPES_KEY. */
static void pack_as_text(struct tmt_cbor_map *metadata, struct tmt_cbor_map *json,
			 struct tmt_span key, struct tmt_span value)
{
	add_as_text(tmt_cbor_map_key(metadata, key), value);
	struct tmt_buffer *exact = tmt_cbor_map_key(json, key);
	if (survives_json(value)) {
		tmt_buffer_add_byte(exact, TMT_CBOR_NULL);
	} else {
		/* JSON writes bytes in hex. */
		tmt_cbor_add_head(exact, TMT_CBOR_BYTES, value.len);
		tmt_buffer_add_span(exact, value);
	}
}

static void add_tensor_attributes(struct tmt_buffer *out, const struct tmt_model *model)
{
	TMT_CBOR_MAP(tensors);
	TMT_FOR_TENSORS(tensor, model) {
		if (tmt_cbor_count(tensor->attributes) == 0)
			continue;
		TMT_BUFFER(own);
		tmt_layout_add_other_attributes(&own, tensor);
		out->failed |= own.failed;
		if (!own.failed && tmt_cbor_count(tmt_buffer_span(&own)) > 0)
			tmt_buffer_add_span(tmt_cbor_map_key(&tensors, tensor->name),
					    tmt_buffer_span(&own));
	}
	tmt_cbor_map_finish(&tensors, out);
}

static int check_unused(const struct tmt_model *model, const char *key, struct tmt_error *err)
{
	if (tmt_cbor_get(model->attributes, key).bytes)
		return tmt_fail(err, ENOTSUP,
				"its attribute '%s' is in the way of the metadata of that name",
				key);
	return 0;
}

static int pack_types(struct tmt_cbor_map *metadata, const struct tmt_cbor_map *json,
		      struct tmt_span gguf_types, struct tmt_error *err)
{
	TMT_CBOR_MAP(fields);
	TMT_BUFFER(types);
	tmt_cbor_map_finish(json, tmt_cbor_map_key(&fields, TMT_SPAN("json")));
	if (tmt_cbor_count(gguf_types) > 0)
		tmt_buffer_add_span(tmt_cbor_map_key(&fields, TMT_SPAN("gguf")), gguf_types);
	tmt_cbor_map_finish(&fields, &types);
	TMT_TRY(tmt_buffer_check(&types, err));
	add_as_text(tmt_cbor_map_key(metadata, TMT_SPAN(TYPES_KEY)), tmt_buffer_span(&types));
	return 0;
}

int tmt_metadata_pack(struct tmt_buffer *out, const struct tmt_model *model,
		      tmt_metadata_holds *holds, struct tmt_span gguf_types, struct tmt_error *err)
{
	TMT_CBOR_MAP(metadata);
	TMT_CBOR_MAP(json);
	TMT_ATTRIBUTE_INDEX(index);
	TMT_TRY(tmt_attribute_index_build(&index, model->attributes, err));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(model->attributes);
	for (struct tmt_span key, value; tmt_attributes_next(&cursor, &key, &value);) {
		/* Of a key that is repeated, the last value counts. */
		if (tmt_attribute_index_get(&index, key).bytes != value.bytes ||
		    tmt_span_is(key, TMT_GGUF_TYPES_KEY))
			continue;
		if (holds(value))
			tmt_buffer_add_span(tmt_cbor_map_key(&metadata, key), value);
		else
			pack_as_text(&metadata, &json, key, value);
	}

	TMT_BUFFER(tensors);
	add_tensor_attributes(&tensors, model);
	TMT_TRY(tmt_buffer_check(&tensors, err));
	if (tmt_cbor_count(tmt_buffer_span(&tensors)) > 0) {
		TMT_TRY(check_unused(model, TENSORS_KEY, err));
		pack_as_text(&metadata, &json, TMT_SPAN(TENSORS_KEY), tmt_buffer_span(&tensors));
	}
	if (json.count > 0) {
		TMT_TRY(check_unused(model, TYPES_KEY, err));
		TMT_TRY(pack_types(&metadata, &json, gguf_types, err));
	}
	tmt_attributes_finish(&metadata, out);
	return tmt_buffer_check(out, err);
}

/* Adds the value whose JSON is in the text item. False, with nothing added, if there is none. */
static bool add_parsed(struct tmt_buffer *out, struct tmt_span item)
{
	TMT_BUFFER(parsed);
	struct tmt_error ignored;
	struct tmt_span text;
	bool is_json = tmt_cbor_text(item, &text) && tmt_json_parse(text, &parsed, &ignored) == 0;
	if (is_json)
		tmt_cbor_normalize(out, tmt_buffer_span(&parsed), false);
	out->failed |= parsed.failed;
	return is_json;
}

/* The same for CBOR in hex, which counts only while the text item still stands for it. */
static bool add_exact(struct tmt_buffer *out, struct tmt_span item, struct tmt_span hex)
{
	static const struct tmt_cbor_rules rules = { .max_depth = TMT_MAX_NESTING };
	TMT_BUFFER(exact);
	TMT_BUFFER(text);
	struct tmt_error ignored;
	if (!tmt_attribute_unhex(&exact, hex))
		return false;
	if (tmt_cbor_check(tmt_buffer_span(&exact), rules, &ignored) == 0)
		add_as_text(&text, tmt_buffer_span(&exact));
	out->failed |= exact.failed || text.failed;
	if (!tmt_span_equal(tmt_buffer_span(&text), item))
		return false;
	tmt_buffer_add_span(out, tmt_buffer_span(&exact));
	return true;
}

static int unpack_tensor_attributes(struct tmt_model *model, struct tmt_span tensors,
				    struct tmt_error *err)
{
	TMT_ATTRIBUTE_INDEX(index);
	TMT_TRY(tmt_attribute_index_build(&index, tensors, err));
	/* Each entry is copied for a tensor of its name, and a file can repeat a name endlessly. */
	size_t left = tensors.len;
	TMT_FOR_TENSORS(tensor, model) {
		struct tmt_span own = tmt_attribute_index_get(&index, tensor->key);
		if (tmt_cbor_kind(own) != TMT_CBOR_MAP)
			continue;
		if (__builtin_sub_overflow(left, own.len, &left))
			return tmt_malformed(err,
					     "its metadata describes the tensor '%s', of which "
					     "there are several",
					     TMT_SHOW(tensor->key));
		/* What the tensor has so far are its layout's parameters. */
		TMT_BUFFER(all);
		tmt_attributes_patch(&all, own, tensor->attributes, TMT_NO_SPAN);
		TMT_TRY(tmt_model_keep(model, &all, &tensor->attributes, err));
	}
	return 0;
}

int tmt_metadata_unpack(struct tmt_model *model, struct tmt_error *err)
{
	TMT_BUFFER(types);
	bool has_types = add_parsed(&types, tmt_cbor_get(model->attributes, TYPES_KEY));
	TMT_TRY(tmt_buffer_check(&types, err));
	struct tmt_span fields = has_types ? tmt_buffer_span(&types) : TMT_NO_SPAN;
	if (tmt_cbor_kind(fields) != TMT_CBOR_MAP ||
	    tmt_cbor_kind(tmt_cbor_get(fields, "json")) != TMT_CBOR_MAP)
		return 0;
	TMT_ATTRIBUTE_INDEX(json);
	TMT_TRY(tmt_attribute_index_build(&json, tmt_cbor_get(fields, "json"), err));

	TMT_CBOR_MAP(attributes);
	TMT_ATTRIBUTE_INDEX(index);
	TMT_TRY(tmt_attribute_index_build(&index, model->attributes, err));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(model->attributes);
	for (struct tmt_span key, item; tmt_attributes_next(&cursor, &key, &item);) {
		if (tmt_span_is(key, TYPES_KEY) ||
		    tmt_attribute_index_get(&index, key).bytes != item.bytes)
			continue;
		TMT_BUFFER(value);
		struct tmt_span exact = tmt_attribute_index_get(&json, key);
		if (!exact.bytes || (!add_exact(&value, item, exact) && !add_parsed(&value, item)))
			tmt_buffer_add_span(&value, item);
		TMT_TRY(tmt_buffer_check(&value, err));
		struct tmt_span unpacked = tmt_buffer_span(&value);
		if (tmt_span_is(key, TENSORS_KEY) && tmt_cbor_kind(unpacked) == TMT_CBOR_MAP)
			TMT_TRY(unpack_tensor_attributes(model, unpacked, err));
		else
			tmt_buffer_add_span(tmt_cbor_map_key(&attributes, key), unpacked);
	}

	struct tmt_span gguf_types = tmt_cbor_get(fields, "gguf");
	if (tmt_cbor_kind(gguf_types) == TMT_CBOR_MAP && !model->attribute_types.bytes &&
	    !(model->attribute_types = tmt_arena_copy(&model->arena, gguf_types)).bytes)
		return tmt_fail_memory(err);
	TMT_BUFFER(map);
	tmt_attributes_finish(&attributes, &map);
	return tmt_model_keep(model, &map, &model->attributes, err);
}
