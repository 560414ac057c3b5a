#include "format/format.h"

#include "base/json.h"
#include "base/units.h"
#include "format/format_hint.h"
#include "format/hdf5/hdf5.h"
#include "format/header_limits.h"

/* YAJL scans a string again from its start with each piece, so pieces are large. */
#define JSON_PIECE (32 * TMT_MIB)

/* In the order in which they are probed: safetensors starts with a length, which can imitate the
 * shorter magics, and ONNX has none at all. */
static const struct tmt_format *const formats[] = {
	&tmt_format_zt2,  &tmt_format_zt1,	   &tmt_format_gguf, &tmt_format_npy,
	&tmt_format_hdf5, &tmt_format_safetensors, &tmt_format_zip,  &tmt_format_torch,
	&tmt_format_idx,  &tmt_format_onnx,
};

const struct tmt_format *tmt_format_probe(struct tmt_span head, uint64_t size)
{
	head.len = tmt_min(head.len, TMT_PROBE_BYTES);
	for (size_t i = 0; i < TMT_COUNT(formats); i++)
		if (formats[i]->probe(head, size))
			return formats[i];
	return NULL;
}

int tmt_format_detect(struct tmt_source *source, const struct tmt_format **out,
		      struct tmt_error *err)
{
	char bytes[TMT_PROBE_BYTES];
	struct tmt_span head = { bytes, tmt_min(source->size, sizeof(bytes)) };
	/* These hold other formats' files back to back, and so start like one. */
	if (tmt_span_ends(tmt_span_of(source->name), ".distcp"))
		return tmt_fail(err, ENOEXEC, "%s", tmt_format_hint_of_name(source->name));
	TMT_TRY(tmt_source_read(source, bytes, head.len, 0, err));
	if ((*out = tmt_format_probe(head, source->size)))
		return 0;
	*out = &tmt_format_hdf5;
	if (tmt_hdf5_follows_user_block(source, head))
		return 0;
	return tmt_fail(err, ENOEXEC, "%s",
			tmt_format_hint_of_name(source->name) ?: tmt_format_hint_describe(head));
}

const struct tmt_format *tmt_format_of_name(const char *name)
{
	for (size_t i = 0; i < TMT_COUNT(formats); i++)
		if (tmt_name_matches(name, formats[i]->file_names))
			return formats[i];
	return NULL;
}

int tmt_format_read(const struct tmt_format *format, struct tmt_runtime *runtime,
		    struct tmt_source *source, uint64_t size, struct tmt_model **out,
		    struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	if (!model)
		return tmt_fail_memory(err);
	model->format = format->name;
	TMT_TRY(tmt_model_hold(model, source, err));
	TMT_TRY(format->read(&(struct tmt_format_input){ runtime, source, size, model }, err));
	*out = TMT_TAKE(model);
	return 0;
}

int tmt_format_check_header_size(uint64_t size, struct tmt_error *err)
{
	if (size > TMT_MAX_HEADER)
		return tmt_fail(err, EFBIG, "its header of %s is over the limit of 1 GiB",
				TMT_SHOW_SIZE(size));
	return 0;
}

int tmt_format_check_rank(uint64_t rank, struct tmt_error *err)
{
	if (rank > TMT_MAX_RANK)
		return tmt_fail(err, EFBIG, "a rank is over the limit of 64");
	return 0;
}

static int check_header(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
			struct tmt_error *err)
{
	TMT_TRY(tmt_format_check_header_size(len, err));
	if (!tmt_within(offset, len, input->size))
		return tmt_malformed(err, "it is cut short: it ends after %s, within its header",
				     TMT_SHOW_SIZE(input->size));
	return 0;
}

int tmt_format_load(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
		    struct tmt_span *out, struct tmt_error *err)
{
	TMT_TRY(check_header(input, offset, len, err));
	char *bytes = tmt_arena_alloc(&input->model->arena, len, 1);
	if (!bytes)
		return tmt_fail_memory(err);
	*out = (struct tmt_span){ bytes, len };
	return tmt_source_read(input->source, bytes, len, offset, err);
}

struct json_range {
	struct tmt_source *source;
	uint64_t at, end;
	char *piece;
};

static int read_json_piece(void *context, struct tmt_span *out, struct tmt_error *err)
{
	struct json_range *range = context;
	*out = (struct tmt_span){ range->piece, tmt_min(range->end - range->at, JSON_PIECE) };
	TMT_TRY(tmt_source_read(range->source, range->piece, out->len, range->at, err));
	range->at += out->len;
	return 0;
}

int tmt_format_load_json(const struct tmt_format_input *input, uint64_t offset, uint64_t len,
			 struct tmt_span *out, struct tmt_error *err)
{
	TMT_TRY(check_header(input, offset, len, err));
	TMT_TRY(tmt_header_limits_check_json(input, offset, len, err));
	TMT_AUTOFREE char *piece = malloc(tmt_min(len + 1, JSON_PIECE));
	if (!piece)
		return tmt_fail_memory(err);

	TMT_BUFFER(item);
	struct json_range range = { input->source, offset, offset + len, piece };
	TMT_TRY(tmt_json_parse_pieces(read_json_piece, &range, &item, err));
	*out = tmt_arena_copy(&input->model->arena, tmt_buffer_span(&item));
	return out->bytes ? 0 : tmt_fail_memory(err);
}

int tmt_format_set_attributes(const struct tmt_format_input *input, const struct tmt_buffer *map,
			      struct tmt_error *err)
{
	input->model->attributes = tmt_arena_copy(&input->model->arena, tmt_buffer_span(map));
	return map->failed || !input->model->attributes.bytes ? tmt_fail_memory(err) : 0;
}

int tmt_format_skip(struct tmt_model *model, struct tmt_span name, int rc, struct tmt_error *err)
{
	if (rc == -EBADMSG)
		return tmt_model_skip_damaged(model, name, err->text, err);
	return rc == -ENOTSUP ? tmt_model_skip(model, name, err->text, err) : rc;
}

int tmt_format_cut_short(uint64_t size, uint64_t expected, struct tmt_error *err)
{
	return tmt_malformed(err,
			     "it is cut short: has %s of %s (%" PRIu64
			     " bytes are missing); if it was downloaded, download it again",
			     TMT_SHOW_SIZE(size), TMT_SHOW_SIZE(expected), expected - size);
}
