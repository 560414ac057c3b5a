#include "format/reader.h"

#include "base/json.h"
#include "base/units.h"
#include "source/fileset.h"

/* YAJL scans a string again from its start with each piece, so pieces are large. */
#define JSON_PIECE (32 * TMT_MIB)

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
	return tmt_model_keep(input->model, &item, out, err);
}

int tmt_format_siblings(const struct tmt_format_input *input, struct tmt_fileset **out,
			struct tmt_error *err)
{
	TMT_AUTOFILESET struct tmt_fileset *files = NULL;
	TMT_TRY(tmt_fileset_beside(input->source, &files, err));
	files->follows_links = input->runtime->outside_links;
	*out = files;
	return tmt_model_hold(input->model, &files->source, err);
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
