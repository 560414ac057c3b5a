#include "model/block_type.h"

#include "base/cbor.h"

static const struct tmt_block_type types[] = {
	{ "gguf.q4_0", 2, 32, 18 },	 { "gguf.q4_1", 3, 32, 20 },
	{ "gguf.q5_0", 6, 32, 22 },	 { "gguf.q5_1", 7, 32, 24 },
	{ "gguf.q8_0", 8, 32, 34 },	 { "gguf.q8_1", 9, 32, 36 },
	{ "gguf.q2_k", 10, 256, 84 },	 { "gguf.q3_k", 11, 256, 110 },
	{ "gguf.q4_k", 12, 256, 144 },	 { "gguf.q5_k", 13, 256, 176 },
	{ "gguf.q6_k", 14, 256, 210 },	 { "gguf.q8_k", 15, 256, 292 },
	{ "gguf.iq2_xxs", 16, 256, 66 }, { "gguf.iq2_xs", 17, 256, 74 },
	{ "gguf.iq3_xxs", 18, 256, 98 }, { "gguf.iq1_s", 19, 256, 50 },
	{ "gguf.iq4_nl", 20, 32, 18 },	 { "gguf.iq3_s", 21, 256, 110 },
	{ "gguf.iq2_s", 22, 256, 82 },	 { "gguf.iq4_xs", 23, 256, 136 },
	{ "gguf.iq1_m", 29, 256, 56 },	 { "gguf.tq1_0", 34, 256, 54 },
	{ "gguf.tq2_0", 35, 256, 66 },	 { "gguf.mxfp4", 39, 32, 17 },
	{ "gguf.nvfp4", 40, 64, 36 },	 { "gguf.q1_0", 41, 128, 18 },
	{ "gguf.q2_0", 42, 64, 18 },
};

const struct tmt_block_type *tmt_block_type_of(struct tmt_span layout)
{
	TMT_FOR_ARRAY(type, types)
		if (tmt_span_is(layout, type->layout))
			return type;
	return NULL;
}

const struct tmt_block_type *tmt_block_type_numbered(uint64_t number)
{
	TMT_FOR_ARRAY(type, types)
		if (type->number == number)
			return type;
	return NULL;
}

bool tmt_block_type_is_big_endian(struct tmt_span attributes)
{
	return tmt_cbor_text_is(tmt_cbor_get(attributes, "byte_order"), "big");
}
