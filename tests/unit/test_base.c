#include "base/cbor_write.h"
#include "base/digest.h"
#include "base/json.h"
#include "base/units.h"
#include "fixture.h"
#include "suites.h"

#include <math.h>

static struct tmt_span from_hex(struct tmt_buffer *out, const char *hex)
{
	for (; *hex; hex += 2)
		tmt_buffer_add_byte(out, strtoul((char[]){ hex[0], hex[1], 0 }, NULL, 16));
	return tmt_buffer_span(out);
}

static const struct {
	const char *hex;
	enum { INVALID, LOOSE, DETERMINISTIC } form;
	const char *json;
} items[] = {
	{ "1bffffffffffffffff", DETERMINISTIC, "18446744073709551615" },
	{ "3bffffffffffffffff", DETERMINISTIC, "-18446744073709551616" },
	{ "f93c00", DETERMINISTIC, "1.0" },
	{ "f90001", DETERMINISTIC, "5.9604644775390625e-08" },
	{ "f97e00", DETERMINISTIC, "\"NaN\"" },
	{ "fb3fb999999999999a", DETERMINISTIC, "0.1" },
	{ "a2616201626161f6", DETERMINISTIC, "{\"b\":1,\"aa\":null}" },
	{ "a10142ff00", DETERMINISTIC, "{\"1\":\"ff00\"}" },
	{ "64220ac29b", DETERMINISTIC, "\"\\\"\\n\\u009b\"" },
	{ "1801", LOOSE, "1" },
	{ "fa3f800000", LOOSE, "1.0" },
	{ "f97e01", LOOSE, "\"NaN\"" },
	{ "a2626161f6616201", LOOSE, "{\"aa\":null,\"b\":1}" },
	{ "bf61619f01ffff", LOOSE, "{\"a\":[1]}" },
	{ "7f6161626263ff", LOOSE, "\"abc\"" },
	{ "c101", LOOSE, "1" },
	{ "f7", LOOSE, "null" },
	{ "0101", INVALID, NULL },
	{ "ff", INVALID, NULL },
	{ "1c", INVALID, NULL },
	{ "62c080", INVALID, NULL },
	{ "63eda080", INVALID, NULL },
	{ "9bffffffffffffffff", INVALID, NULL },
	{ "bf01ff", INVALID, NULL },
	{ "7f4161ff", INVALID, NULL },
};

START_TEST(cbor_forms)
{
	TMT_BUFFER(bytes);
	TMT_BUFFER(joined);
	TMT_BUFFER(json);
	struct tmt_span item = from_hex(&bytes, items[_i].hex);
	struct tmt_cbor_rules loose = { false, 8 }, strict = { true, 8 };
	ck_assert_int_eq(tmt_cbor_check(item, strict, &err) >= 0, items[_i].form == DETERMINISTIC);
	ck_assert_int_eq(tmt_cbor_check(item, loose, &err) >= 0, items[_i].form != INVALID);
	if (items[_i].form == INVALID)
		return;
	for (size_t len = 0; len < item.len; len++)
		ck_assert_int_lt(tmt_cbor_check((struct tmt_span){ item.bytes, len }, loose, &err),
				 0);
	tmt_cbor_normalize(&joined, item, false);
	tmt_json_add_cbor(&json, tmt_buffer_span(&joined));
	ck_assert_str_eq(tmt_buffer_string(&json), items[_i].json);
}

START_TEST(every_half_precision_float_is_written_as_one)
{
	for (unsigned bits = 0; bits <= UINT16_MAX; bits++) {
		const char item[] = { (char)0xf9, (char)(bits >> 8), (char)bits };
		double value = tmt_cbor_number((struct tmt_span){ item, sizeof(item) });
		uint8_t out[TMT_CBOR_HEAD_MAX];
		if (!isnan(value) && (tmt_cbor_encode_float(out, value) != sizeof(item) ||
				      memcmp(out, item, sizeof(item)) != 0))
			ck_abort_msg("%04x is not written back", bits);
	}
	uint8_t out[TMT_CBOR_HEAD_MAX];
	ck_assert_uint_eq(tmt_cbor_encode_float(out, 65505), 5);
	ck_assert_uint_eq(tmt_cbor_encode_float(out, 0x1p-25), 5);
	ck_assert_uint_eq(tmt_cbor_encode_float(out, 1e300), 9);
}

START_TEST(json_keeps_nul_repeats_and_large_integers)
{
	const char *text =
		"{\"a\\u0000b\":18446744073709551615,\"k\":-1,\"k\":[1.5,\"\xf0\x9f\x98\x80\"]}";
	TMT_BUFFER(item);
	TMT_BUFFER(json);
	MUST(tmt_json_parse(tmt_span_of(text), &item, &err));
	tmt_json_add_cbor(&json, tmt_buffer_span(&item));
	ck_assert_str_eq(tmt_buffer_string(&json), text);
}

START_TEST(json_nests_no_deeper_than_the_limit)
{
	char text[2 * (TMT_MAX_NESTING + 1)];
	memset(text, '[', sizeof(text) / 2);
	memset(text + sizeof(text) / 2, ']', sizeof(text) / 2);
	TMT_BUFFER(item);
	MUST(tmt_json_parse((struct tmt_span){ text + 1, sizeof(text) - 2 }, &item, &err));
	ck_assert_int_eq(tmt_json_parse((struct tmt_span){ text, sizeof(text) }, &item, &err),
			 -EBADMSG);
}

static const char *const digests[][2] = {
	{ "", "xxh3:2d06800538d394c2" },
	{ "123456789", "crc32c:0xE3069283" },
	{ "abc", "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad" },
};

START_TEST(published_digests)
{
	char text[TMT_DIGEST_TEXT_MAX];
	struct tmt_span expected = tmt_span_of(digests[_i][1]);
	TMT_AUTOFREE struct tmt_digest *digest = tmt_digest_new(tmt_digest_kind_of(expected));
	tmt_digest_add(digest, digests[_i][0], strlen(digests[_i][0]));
	tmt_digest_text(digest, text);
	ck_assert_str_eq(text, digests[_i][1]);
	ck_assert(tmt_digest_matches(digest, expected));
	tmt_digest_add(digest, "x", 1);
	ck_assert(!tmt_digest_matches(digest, expected));
}

START_TEST(natural_order)
{
	static const char *const sorted[] = {
		"", "a", "a.02", "a.2", "a.2.b", "a.10", "a.10000000000000000000000", "b"
	};
	for (size_t i = 0; i < TMT_COUNT(sorted); i++)
		for (size_t j = 0; j < TMT_COUNT(sorted); j++) {
			int order = tmt_span_compare_natural(tmt_span_of(sorted[i]),
							     tmt_span_of(sorted[j]));
			ck_assert_int_eq((order > 0) - (order < 0), tmt_order(i, j));
		}
}

START_TEST(sizes)
{
	uint64_t size;
	ck_assert(tmt_size_parse("256M", &size) && size == 256 * TMT_MIB);
	ck_assert(tmt_size_parse("2gib", &size) && size == 2 * TMT_GIB);
	ck_assert(!tmt_size_parse("M", &size) && !tmt_size_parse("1X", &size) &&
		  !tmt_size_parse("-1", &size) && !tmt_size_parse("16E", &size));
	ck_assert_str_eq(TMT_SHOW_SIZE(999), "999 B");
	ck_assert_str_eq(TMT_SHOW_SIZE(999999), "1.0 MB");
	ck_assert_str_eq(TMT_SHOW_SIZE(UINT64_MAX), "18.4 EB");
}

void add_base_tests(TCase *tests)
{
	tcase_add_loop_test(tests, cbor_forms, 0, TMT_COUNT(items));
	tcase_add_test(tests, every_half_precision_float_is_written_as_one);
	tcase_add_test(tests, json_keeps_nul_repeats_and_large_integers);
	tcase_add_test(tests, json_nests_no_deeper_than_the_limit);
	tcase_add_loop_test(tests, published_digests, 0, TMT_COUNT(digests));
	tcase_add_test(tests, natural_order);
	tcase_add_test(tests, sizes);
}
