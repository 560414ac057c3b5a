#include "base/protobuf.h"

static bool take_varint(struct tmt_span *input, uint64_t *out)
{
	*out = 0;
	for (size_t i = 0; i < tmt_min(input->len, 10); i++) {
		*out |= (uint64_t)(input->bytes[i] & 0x7f) << 7 * i;
		if (!(input->bytes[i] & 0x80)) {
			*input = tmt_span_after(*input, i + 1);
			return true;
		}
	}
	return false;
}

bool tmt_protobuf_take_value(struct tmt_span *input, enum tmt_wire_type wire_type, uint64_t *out)
{
	if (wire_type == TMT_WIRE_VARINT || wire_type == TMT_WIRE_BYTES)
		return take_varint(input, out);
	size_t len = wire_type == TMT_WIRE_FIXED64 ? 8 : wire_type == TMT_WIRE_FIXED32 ? 4 : 0;
	if (len == 0 || input->len < len)
		return false;
	*out = len == 8 ? tmt_load_le64(input->bytes) : tmt_load_le32(input->bytes);
	*input = tmt_span_after(*input, len);
	return true;
}

bool tmt_protobuf_take_field(struct tmt_span *input, struct tmt_protobuf_field *out)
{
	uint64_t key;
	if (!take_varint(input, &key) || key >> 3 == 0)
		return false;
	out->number = key >> 3;
	out->wire_type = (enum tmt_wire_type)(key & 7);
	return tmt_protobuf_take_value(input, out->wire_type, &out->value);
}
