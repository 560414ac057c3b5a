/* Queries on the values that pickle.c has read. */
#include "format/python/pickle.h"

enum { MAX_NAME = 2 * TMT_SHOW_MAX };

bool tmt_pickle_is_foreign_array(struct tmt_span function)
{
	static const char *const prefixes[] = {
		"array.",
		"numpy.ma.core._mareconstruct",
		"jax._src.array.",
		"jax._src.device_array.",
		"cupy.",
		"mlx.core.array",
		"torch.storage._load_from_bytes",
	};
	for (size_t i = 0; i < TMT_COUNT(prefixes); i++)
		if (tmt_span_starts(function, prefixes[i]))
			return true;
	return false;
}

bool tmt_pickled_add_number(struct tmt_buffer *out, const struct tmt_pickled *value)
{
	if (tmt_pickled_is(value, TMT_PICKLED_BOOL))
		tmt_buffer_add_byte(out, value->integer ? TMT_CBOR_TRUE : TMT_CBOR_FALSE);
	else if (tmt_pickled_is(value, TMT_PICKLED_FLOAT))
		tmt_cbor_add_float(out, value->number);
	else if (!tmt_pickled_is(value, TMT_PICKLED_INTEGER))
		return false;
	else if (value->integer < 0)
		tmt_cbor_add_head(out, TMT_CBOR_NEGATIVE, ~(uint64_t)value->integer);
	else
		tmt_cbor_add_uint(out, (uint64_t)value->integer);
	return true;
}

struct tmt_pickled *tmt_pickled_item(const struct tmt_pickled *sequence, size_t index)
{
	return sequence && index < sequence->items.count ? sequence->items.at[index] : NULL;
}

struct tmt_pickled *tmt_pickled_argument(const struct tmt_pickled *object, size_t index)
{
	return object ? tmt_pickled_item(object->arguments, index) : NULL;
}

struct tmt_pickled *tmt_pickled_get(const struct tmt_pickled *dict, const char *key)
{
	for (size_t i = dict ? dict->pairs.count : 0; i >= 2; i -= 2)
		if (dict->pairs.at[i - 2]->kind == TMT_PICKLED_TEXT &&
		    tmt_span_is(dict->pairs.at[i - 2]->text, key))
			return dict->pairs.at[i - 1];
	return NULL;
}

struct tmt_pickled *tmt_pickled_field(const struct tmt_pickled *object, const char *key)
{
	/* No class that we read has more, and the bound keeps each lookup cheap. */
	enum { MAX_FIELDS = 64 };
	const struct tmt_pickled *state = object ? object->state : NULL;
	const struct tmt_pickled *dicts[] = { state, tmt_pickled_item(state, 1),
					      tmt_pickled_item(state, 0) };
	struct tmt_pickled *found = NULL;
	for (size_t i = 0; !found && i < TMT_COUNT(dicts); i++)
		if (dicts[i] && dicts[i]->pairs.count / 2 <= MAX_FIELDS)
			found = tmt_pickled_get(dicts[i], key);
	return found;
}

bool tmt_pickled_size(const struct tmt_pickled *value, uint64_t *out)
{
	if (!tmt_pickled_is(value, TMT_PICKLED_INTEGER) || value->integer < 0)
		return false;
	*out = (uint64_t)value->integer;
	return true;
}

struct tmt_span tmt_pickled_text(const struct tmt_pickled *value)
{
	bool has_text =
		value && value->kind >= TMT_PICKLED_TEXT && value->kind <= TMT_PICKLED_GLOBAL;
	return has_text ? value->text : TMT_NO_SPAN;
}

struct tmt_span tmt_pickled_name(const struct tmt_pickled *value)
{
	struct tmt_span text = tmt_pickled_text(
		tmt_pickled_is(value, TMT_PICKLED_OBJECT) ? value->callable : value);
	return text.len <= MAX_NAME ? text : TMT_NO_SPAN;
}
