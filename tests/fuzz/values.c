/* CBOR and JSON, and the text that users put in extended attributes and in -o rename. */
#include "base/cbor_write.h"
#include "base/json.h"
#include "base/substitution.h"
#include "fuzz.h"
#include "model/attributes.h"
#include "model/type_spec.h"

static const struct tmt_cbor_rules loose = { false, TMT_MAX_NESTING };

static void check_item(struct tmt_span item)
{
	struct tmt_error err;
	TMT_BUFFER(joined);
	TMT_BUFFER(sorted);
	TMT_BUFFER(again);
	TMT_BUFFER(shown);
	TMT_BUFFER(parsed);
	TMT_BUFFER(json);
	PROMISE(tmt_span_equal(tmt_cbor_item(item.bytes), item));
	tmt_cbor_normalize(&joined, item, false);
	item = tmt_buffer_span(&joined);
	PROMISE(tmt_cbor_check(item, loose, &err) == 0);

	tmt_cbor_normalize(&sorted, item, true);
	PROMISE(tmt_cbor_check(tmt_buffer_span(&sorted), loose, &err) == 0);
	tmt_cbor_normalize(&again, tmt_buffer_span(&sorted), true);
	PROMISE(tmt_span_equal(tmt_buffer_span(&sorted), tmt_buffer_span(&again)));

	tmt_json_add_cbor(&json, item);
	PROMISE(tmt_json_parse(tmt_buffer_span(&json), &again, &err) == 0);

	tmt_attribute_show(&shown, item);
	if (tmt_attribute_parse(&parsed, tmt_buffer_span(&shown), item, &err) == 0)
		PROMISE(tmt_cbor_check(tmt_buffer_span(&parsed), loose, &err) == 0);
}

static void try_as_cbor(struct tmt_span input)
{
	struct tmt_error err;
	bool is_valid = tmt_cbor_check(input, loose, &err) >= 0;
	if (is_valid)
		check_item(input);
	if (tmt_cbor_check(input, (struct tmt_cbor_rules){ true, TMT_MAX_NESTING }, &err) < 0)
		return;
	TMT_BUFFER(sorted);
	PROMISE(is_valid);
	tmt_cbor_normalize(&sorted, input, true);
	PROMISE(tmt_span_equal(tmt_buffer_span(&sorted), input));
}

static void try_as_json(struct tmt_span input)
{
	struct tmt_error err;
	TMT_BUFFER(item);
	if (tmt_json_parse(input, &item, &err) < 0)
		return;
	PROMISE(tmt_cbor_check(tmt_buffer_span(&item), loose, &err) == 0);
	check_item(tmt_buffer_span(&item));
}

static void try_as_typing(struct tmt_span input)
{
	struct tmt_error err;
	struct tmt_type_spec type = { .dtype = tmt_u8, .layout = TMT_DENSE };
	tmt_type_spec_set_dtype(&type, input, &err);
	tmt_type_spec_set_layout(&type, input, &err);
	if (tmt_type_spec_set_shape(&type, input, &err) == 0)
		PROMISE(type.dtype && type.rank <= TMT_MAX_RANK);
}

static void try_as_substitution(struct tmt_span input)
{
	/* The C library takes exponential time over nested repeats and back-references. */
	if (input.len > 24 || tmt_span_has(input, '{'))
		return;
	struct tmt_error err;
	TMT_AUTOFREE char *text = strndup(input.bytes, input.len);
	TMT_CLEANUP(tmt_substitution_free) struct tmt_substitution substitution = { 0 };
	TMT_BUFFER(renamed);
	if (text && tmt_substitution_parse(text, &substitution, &err) == 0 &&
	    !tmt_substitution_apply(&substitution, TMT_SPAN("a.1/b"), &renamed))
		PROMISE(tmt_span_is(tmt_buffer_span(&renamed), "a.1/b"));
}

bool fuzz_values(struct tmt_span input)
{
	try_as_cbor(input);
	try_as_json(input);
	try_as_typing(input);
	try_as_substitution(input);
	return true;
}
