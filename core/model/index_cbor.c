/* Writes .meta/index.cbor. Only tensormount reads it, so any change to it raises its version. */
#include "model/index.h"

/* Names need not be UTF-8, so all text is written as bytes. */
static void add_bytes(struct tmt_buffer *out, struct tmt_span text)
{
	tmt_cbor_add_head(out, TMT_CBOR_BYTES, text.len);
	tmt_buffer_add_span(out, text);
}

/* A field that is absent is left out. */
static void add_text(struct tmt_buffer *out, const char *key, struct tmt_span text)
{
	if (!text.bytes)
		return;
	tmt_cbor_add_text(out, tmt_span_of(key));
	add_bytes(out, text);
}

static void add_item(struct tmt_buffer *out, const char *key, struct tmt_span item)
{
	if (!item.bytes)
		return;
	tmt_cbor_add_text(out, tmt_span_of(key));
	tmt_buffer_add_span(out, item);
}

static void add_head(struct tmt_buffer *out, const char *key, enum tmt_cbor_kind kind,
		     uint64_t argument)
{
	tmt_cbor_add_text(out, tmt_span_of(key));
	tmt_cbor_add_head(out, kind, argument);
}

static void begin_map(struct tmt_buffer *out)
{
	tmt_buffer_add_byte(out, TMT_CBOR_MAP << 5 | TMT_CBOR_INDEFINITE);
}

static void end_map(struct tmt_buffer *out)
{
	tmt_buffer_add_byte(out, TMT_CBOR_BREAK);
}

static void add_tensor(struct tmt_buffer *out, const struct tmt_tensor *tensor)
{
	begin_map(out);
	add_text(out, "name", tensor->name);
	add_text(out, "path", tensor->path);
	add_text(out, "layout", tensor->layout);
	add_text(out, "native_layout", tensor->native_layout);
	add_item(out, "attributes", tensor->attributes);
	add_head(out, "gguf_faults", TMT_CBOR_UINT, tensor->gguf_faults);
	add_head(out, "shape", TMT_CBOR_ARRAY, tensor->rank);
	for (size_t i = 0; i < tensor->rank; i++)
		tmt_cbor_add_uint(out, tensor->shape[i]);
	add_head(out, "parts", TMT_CBOR_ARRAY, tensor->part_count);
	TMT_FOR_PARTS(part, tensor) {
		begin_map(out);
		add_text(out, "name", part->name);
		add_text(out, "dtype", tmt_span_of(part->dtype->name));
		add_text(out, "foreign_type", part->foreign_type);
		add_text(out, "fault", part->fault);
		add_head(out, "size", TMT_CBOR_UINT, part->size);
		end_map(out);
	}
	end_map(out);
}

void tmt_index_add_cbor(struct tmt_buffer *out, const struct tmt_model *model)
{
	begin_map(out);
	add_head(out, "version", TMT_CBOR_UINT, TMT_INDEX_VERSION);
	add_text(out, "format", tmt_span_of(model->format));
	add_item(out, "attributes", model->attributes);
	add_item(out, "attribute_types", model->attribute_types);
	add_head(out, "tensors", TMT_CBOR_ARRAY, tmt_model_count(model));
	TMT_FOR_TENSORS(tensor, model)
		add_tensor(out, tensor);
	add_head(out, "files", TMT_CBOR_ARRAY, TMT_ITEM_COUNT(&model->files, struct tmt_tensor));
	TMT_FOR_SIDE_FILES(file, model)
	add_bytes(out, file->name);
	add_head(out, "skipped", TMT_CBOR_ARRAY,
		 TMT_ITEM_COUNT(&model->skipped, struct tmt_skipped));
	TMT_FOR_SKIPPED(entry, model) {
		begin_map(out);
		add_text(out, "name", entry->name);
		add_text(out, "why", tmt_span_of(entry->why));
		add_head(out, "kind", TMT_CBOR_UINT, entry->kind);
		end_map(out);
	}
	end_map(out);
}
