#include "batch/diff/attributes.h"

#include "base/json.h"
#include "model/attributes.h"
#include "model/canonical.h"
#include "model/model.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

struct pair {
	struct tmt_span key, value;
};

/* These describe the file rather than the model, or repeat what the tensors say. */
static bool is_added_by_writer(struct pair pair)
{
	static const char *const keys[] = {
		TMT_GGUF_TYPES_KEY,
		/* A shard index. */
		"total_size",
		"total_parameters",
		/* GGUF. */
		"general.alignment",
		"general.file_type",
		"general.quantization_version",
		"split.no",
		"split.count",
		"split.tensors.count",
		/* ONNX and Keras. */
		"ir_version",
		"producer_name",
		"producer_version",
		"keras_version",
	};
	/* In safetensors, "format" names the framework that saved the file. */
	static const char *const frameworks[] = { "pt", "tf", "flax", "np", "mlx" };
	TMT_FOR_ARRAY(key, keys)
		if (tmt_span_is(pair.key, *key))
			return true;
	TMT_FOR_ARRAY(framework, frameworks)
		if (tmt_span_is(pair.key, "format") && tmt_cbor_text_is(pair.value, *framework))
			return true;
	return false;
}

/* Whether `single` is an f32, and `decimal` the number with the fewest digits that rounds to it. */
static bool is_f32_of(double single, double decimal)
{
	if (!(fabs(single) <= FLT_MAX) || (float)single != single)
		return false;
	char text[32];
	for (int digits = 1; digits <= FLT_DECIMAL_DIG; digits++) {
		snprintf(text, sizeof(text), "%.*g", digits, single);
		if (strtof(text, NULL) == single)
			break;
	}
	return strtod(text, NULL) == decimal;
}

/* Without rounding the integer to a double. */
static bool integer_equals(struct tmt_cbor_head integer, double number)
{
	if (number != floor(number) || fabs(number) >= 0x1p64)
		return false;
	if (integer.kind == TMT_CBOR_UINT)
		return number >= 0 && (uint64_t)number == integer.argument;
	return number < 0 && (uint64_t)-number - 1 == integer.argument;
}

static bool float_equals(double number, struct tmt_span other, bool has_f32)
{
	struct tmt_cbor_head head = tmt_cbor_head(other.bytes);
	if (head.kind == TMT_CBOR_UINT || head.kind == TMT_CBOR_NEGATIVE)
		return integer_equals(head, number);
	if (head.kind != TMT_CBOR_FLOAT)
		return false;
	double value = tmt_cbor_number(other);
	return number == value || (isnan(number) && isnan(value)) ||
	       (has_f32 && (is_f32_of(number, value) || is_f32_of(value, number)));
}

/* The keys of maps must be in order. */
static bool items_equal(struct tmt_span a, struct tmt_span b, bool has_f32)
{
	struct tmt_cbor_head first = tmt_cbor_head(a.bytes), second = tmt_cbor_head(b.bytes);
	if (first.kind == TMT_CBOR_FLOAT)
		return float_equals(tmt_cbor_number(a), b, has_f32);
	if (second.kind == TMT_CBOR_FLOAT)
		return float_equals(tmt_cbor_number(b), a, has_f32);
	if (first.kind != second.kind)
		return false;
	if (first.kind != TMT_CBOR_ARRAY && first.kind != TMT_CBOR_MAP)
		return first.argument == second.argument &&
		       tmt_span_equal(tmt_span_after(a, first.len), tmt_span_after(b, second.len));
	struct tmt_cbor_cursor left = tmt_cbor_enter(a), right = tmt_cbor_enter(b);
	while (tmt_cbor_next(&left, &a))
		if (!tmt_cbor_next(&right, &b) || !items_equal(a, b, has_f32))
			return false;
	return !tmt_cbor_next(&right, &b);
}

/* Returns 1 or 0, or a negative errno. */
static int typed_values_equal(struct tmt_span a, struct tmt_span b, bool has_f32,
			      struct tmt_error *err)
{
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	tmt_canonical_add(&first, a);
	tmt_canonical_add(&second, b);
	if (first.failed || second.failed)
		return tmt_fail_memory(err);
	return items_equal(tmt_buffer_span(&first), tmt_buffer_span(&second), has_f32);
}

/* Whether a format that holds only text would store `value` as `text`. Returns as above. */
static int text_stands_for(struct tmt_span text, struct tmt_span value, bool has_f32,
			   struct tmt_error *err)
{
	TMT_BUFFER(written);
	struct tmt_span other;
	if (!tmt_cbor_text(value, &other))
		tmt_attribute_show(&written, value);
	else if (!tmt_utf8_valid(other)) /* which safetensors cannot hold as it is */
		tmt_buffer_add_escaped(&written, other);
	else
		return tmt_span_equal(text, other);
	TMT_TRY(tmt_buffer_check(&written, err));
	if (tmt_span_equal(text, tmt_buffer_span(&written)))
		return true;
	if (tmt_cbor_kind(value) == TMT_CBOR_TEXT)
		return false;

	/* Other writers spell the same JSON differently. */
	TMT_BUFFER(parsed);
	int rc = tmt_json_parse(text, &parsed, err);
	if (rc < 0)
		return rc == -ENOMEM ? rc : false;
	return typed_values_equal(tmt_buffer_span(&parsed), value, has_f32, err);
}

static int values_equal(struct tmt_span a, struct tmt_span b, bool has_f32, struct tmt_error *err)
{
	struct tmt_span text;
	if (tmt_span_equal(a, b))
		return true;
	if (tmt_cbor_text(a, &text) && tmt_utf8_valid(text))
		return text_stands_for(text, b, has_f32, err);
	if (tmt_cbor_text(b, &text) && tmt_utf8_valid(text))
		return text_stands_for(text, a, has_f32, err);
	return typed_values_equal(a, b, has_f32, err);
}

static int compare_keys(const struct pair *a, const struct pair *b)
{
	return tmt_span_compare_natural(a->key, b->key) ?: tmt_span_compare(a->key, b->key);
}

static int compare_pairs(const void *left, const void *right)
{
	const struct pair *a = left, *b = right;
	return compare_keys(a, b) ?:
				    tmt_order((uintptr_t)a->value.bytes, (uintptr_t)b->value.bytes);
}

/* Lists the attributes in the order of their keys. Of a repeated key the last value counts. */
static int list_pairs(struct tmt_buffer *list, struct tmt_span attributes, bool of_container,
		      struct tmt_arena *arena, struct tmt_error *err)
{
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(attributes);
	for (struct pair pair; tmt_attributes_next(&cursor, &pair.key, &pair.value);) {
		if (!tmt_utf8_valid(pair.key)) {
			TMT_BUFFER(escaped);
			tmt_buffer_add_escaped(&escaped, pair.key);
			pair.key = tmt_arena_copy(arena, tmt_buffer_span(&escaped));
			list->failed |= escaped.failed || !pair.key.bytes;
		}
		tmt_buffer_add(list, &pair, sizeof(pair));
	}
	TMT_TRY(tmt_buffer_check(list, err));
	tmt_buffer_sort(list, sizeof(struct pair), compare_pairs);
	struct pair *pairs = TMT_ITEMS(list, struct pair);
	size_t count = TMT_ITEM_COUNT(list, struct pair), kept = 0;
	for (size_t i = 0; i < count; i++) {
		bool is_repeated = i + 1 < count && compare_keys(&pairs[i], &pairs[i + 1]) == 0;
		if (!is_repeated && !(of_container && is_added_by_writer(pairs[i])))
			pairs[kept++] = pairs[i];
	}
	list->len = kept * sizeof(*pairs);
	return 0;
}

static const struct pair *pair_at(const struct tmt_buffer *list, size_t index)
{
	return index < TMT_ITEM_COUNT(list, struct pair) ? TMT_ITEMS(list, struct pair) + index :
							   NULL;
}

int tmt_attributes_diff(const struct tmt_attribute_comparison *comparison,
			const struct tmt_tensor *tensor, struct tmt_span a, struct tmt_span b,
			struct tmt_error *err)
{
	TMT_ARENA(arena);
	TMT_BUFFER(first);
	TMT_BUFFER(second);
	TMT_TRY(list_pairs(&first, a, !tensor, &arena, err));
	TMT_TRY(list_pairs(&second, b, !tensor, &arena, err));
	for (size_t i = 0, j = 0;;) {
		const struct pair *left = pair_at(&first, i), *right = pair_at(&second, j);
		if (!left && !right)
			return 0;
		int order = !left ? 1 : !right ? -1 : compare_keys(left, right);
		struct tmt_attribute_difference difference = {
			.tensor = tensor,
			.key = order <= 0 ? left->key : right->key,
			.a = order <= 0 ? left->value : TMT_NO_SPAN,
			.b = order >= 0 ? right->value : TMT_NO_SPAN,
		};
		int are_equal = false;
		if (order == 0)
			are_equal =
				values_equal(left->value, right->value, comparison->has_f32, err);
		TMT_TRY(are_equal);
		if (!are_equal)
			comparison->visit(comparison->context, &difference);
		i += order <= 0;
		j += order >= 0;
	}
}

uint64_t tmt_attribute_members_diff(struct tmt_span a, struct tmt_span b,
				    struct tmt_member_difference *first)
{
	if (tmt_cbor_kind(a) != TMT_CBOR_ARRAY || tmt_cbor_kind(b) != TMT_CBOR_ARRAY ||
	    tmt_cbor_count(a) != tmt_cbor_count(b))
		return 0;
	uint64_t count = 0;
	struct tmt_cbor_cursor left = tmt_cbor_enter(a), right = tmt_cbor_enter(b);
	for (uint64_t i = 0; tmt_cbor_next(&left, &a) && tmt_cbor_next(&right, &b); i++)
		if (!items_equal(a, b, false) && count++ == 0)
			*first = (struct tmt_member_difference){ i, a, b };
	return count;
}
