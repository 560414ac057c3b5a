/* Walks protobuf messages within the file, without loading them. Failures stick to the cursor. */
#include "format/onnx/onnx.h"

bool tmt_onnx_next_field(struct onnx *onnx, struct message *message, struct field *field)
{
	struct tmt_cursor *cursor = &onnx->cursor;
	if (message->start >= message->end || cursor->rc < 0)
		return false;
	cursor->at = message->start;
	struct tmt_span window = tmt_cursor_peek(
		cursor, tmt_min(TMT_PROTOBUF_HEAD_MAX, message->end - message->start));
	struct tmt_span rest = window;
	bool valid = tmt_protobuf_take_field(&rest, &field->head);
	uint64_t start = message->start + (window.len - rest.len);
	uint64_t len = valid && field->head.wire_type == TMT_WIRE_BYTES ? field->head.value : 0;
	if (valid && len <= message->end - start) {
		field->body = (struct message){ start, start + len };
		message->start = start + len;
		return true;
	}
	if (valid && message->end == onnx->input->size && len < INT64_MAX)
		tmt_cursor_fail(cursor,
				tmt_format_cut_short(message->end, start + len, cursor->err));
	tmt_cursor_fail(cursor,
			tmt_malformed(cursor->err, "its ONNX data is damaged at byte %" PRIu64,
				      message->start));
	return false;
}

struct tmt_span tmt_onnx_text(struct onnx *onnx, struct message body, struct tmt_arena *arena)
{
	onnx->cursor.at = body.start;
	onnx->text_bytes += body.end - body.start;
	tmt_cursor_fail(&onnx->cursor,
			tmt_format_check_header_size(onnx->text_bytes, onnx->cursor.err));
	return tmt_cursor_copy(&onnx->cursor, body.end - body.start, arena);
}

struct message tmt_onnx_find(struct onnx *onnx, struct message message, unsigned number)
{
	FOR_FIELDS(field, onnx, message)
		if (field.head.number == number)
			return field.body;
	return (struct message){ 0 };
}

struct tmt_span tmt_onnx_find_text(struct onnx *onnx, struct message message, unsigned number,
				   struct tmt_arena *arena)
{
	return tmt_onnx_text(onnx, tmt_onnx_find(onnx, message, number), arena);
}
