#include "model/canonical.h"

#include "base/cbor_write.h"

static void add_members(struct tmt_buffer *out, struct tmt_span item)
{
	TMT_FOR_CBOR_ITEMS(member, item)
		tmt_canonical_add(out, member);
}

void tmt_canonical_add(struct tmt_buffer *out, struct tmt_span item)
{
	TMT_CBOR_MAP(map);
	switch (tmt_cbor_kind(item)) {
	case TMT_CBOR_MAP:
		map.count = tmt_cbor_count(item);
		add_members(&map.pairs, item);
		tmt_cbor_map_finish(&map, out);
		break;
	case TMT_CBOR_ARRAY:
		tmt_cbor_add_head(out, TMT_CBOR_ARRAY, tmt_cbor_count(item));
		add_members(out, item);
		break;
	case TMT_CBOR_FLOAT:
		tmt_cbor_add_float(out, tmt_cbor_number(item));
		break;
	case TMT_CBOR_ABSENT:
		break;
	default:
		tmt_cbor_normalize(out, item, true);
	}
}
