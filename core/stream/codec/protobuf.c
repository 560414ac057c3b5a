/* The codec that extracts one repeated numeric field from a protobuf message. Its numbers may come
 * packed, one to a tag, or in several runs among other fields. */
#include "base/protobuf.h"
#include "stream/codec/decoder.h"

struct extractor {
	uint64_t packed_left; /* bytes of the run that is being read */
	uint64_t skip_left;   /* bytes of another field */
	uint64_t value;
	unsigned value_left; /* bytes of it still to go out, lowest first */
};

static int protobuf_start_frame(struct tmt_decoder *decoder, struct tmt_span input,
				struct tmt_error *err)
{
	TMT_TRY(tmt_decoder_claim(decoder, sizeof(struct extractor), err));
	*(struct extractor *)decoder->state = (struct extractor){ 0 };
	return 0;
}

static bool take_next(struct extractor *state, uint64_t parameter, struct tmt_span *input)
{
	uint64_t number = parameter >> 16;
	enum tmt_wire_type wire_type = parameter >> 8 & 7;
	unsigned width = parameter & 0xff;
	if (state->packed_left > 0) {
		size_t before = input->len;
		state->value_left = width;
		return tmt_protobuf_take_value(input, wire_type, &state->value) &&
		       !__builtin_sub_overflow(state->packed_left, before - input->len,
					       &state->packed_left);
	}
	struct tmt_protobuf_field field;
	if (!tmt_protobuf_take_field(input, &field))
		return false;
	if (field.wire_type == TMT_WIRE_BYTES) {
		*(field.number == number ? &state->packed_left : &state->skip_left) = field.value;
	} else if (field.number == number) {
		state->value = field.value;
		state->value_left = width;
		return field.wire_type == wire_type;
	}
	return true;
}

static int protobuf_step(struct tmt_decoder *decoder, struct tmt_codec_io *io,
			 struct tmt_error *err)
{
	struct extractor *state = decoder->state;
	for (;;) {
		for (; state->value_left > 0 && io->room > 0; state->value_left--, io->room--) {
			*io->output++ = (char)state->value;
			state->value >>= 8;
		}
		size_t skipped = tmt_min(state->skip_left, io->input.len);
		io->input = tmt_span_after(io->input, skipped);
		state->skip_left -= skipped;
		if (io->room == 0 || state->skip_left > 0 ||
		    (io->input.len < TMT_PROTOBUF_HEAD_MAX && !io->is_last_input))
			return 0;
		if (io->input.len == 0)
			return state->packed_left == 0;
		if (!take_next(state, decoder->parameter, &io->input))
			return tmt_malformed(err, "its list of numbers is damaged");
	}
}

const struct tmt_codec tmt_codec_protobuf = { "protobuf", protobuf_start_frame, protobuf_step };
