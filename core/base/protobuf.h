/* Protobuf's wire format. Read by hand, because its libraries copy whole messages and hide
 * where in the file each field lies. */
#pragma once

#include "base/span.h"

enum tmt_wire_type { TMT_WIRE_VARINT, TMT_WIRE_FIXED64, TMT_WIRE_BYTES, TMT_WIRE_FIXED32 = 5 };
enum { TMT_PROTOBUF_HEAD_MAX = 20 };

struct tmt_protobuf_field {
	uint64_t number;
	enum tmt_wire_type wire_type;
	uint64_t value; /* for bytes, how many follow */
};

/* These take from the front of `input`, and are false if it is cut short or invalid. */
bool tmt_protobuf_take_value(struct tmt_span *input, enum tmt_wire_type wire_type, uint64_t *out);
bool tmt_protobuf_take_field(struct tmt_span *input, struct tmt_protobuf_field *out);
