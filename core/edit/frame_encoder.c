#include "edit/frame_encoder.h"

#include "base/workspace.h"
#include "edit/plane_choice.h"
#include "stream/codec/planes.h"

#include <zstd.h>

static void *make_context(void)
{
	return ZSTD_createCCtx();
}

static void destroy_context(void *context)
{
	ZSTD_freeCCtx(context);
}

static struct tmt_per_thread contexts = { .make = make_context, .destroy = destroy_context };
static struct tmt_per_thread workspaces = TMT_WORKSPACES;

enum style { CHECKED, UNCHECKED, RUNS_ONLY };

/* `out` has room for the bound. Returns 0 without memory. */
static size_t compress(enum style style, int level, struct tmt_span plain, char *out)
{
	ZSTD_CCtx *context = tmt_per_thread_get(&contexts);
	if (!context)
		return 0;
	ZSTD_CCtx_reset(context, ZSTD_reset_session_and_parameters);
	ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, level);
	ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, style == CHECKED);
	/* A plane of exponents is full of short matches by chance. They take more bits than its
	 * Huffman codes and are slow to decode, so this leaves zstd next to no way to find them. */
	if (style == RUNS_ONLY) {
		ZSTD_CCtx_setParameter(context, ZSTD_c_minMatch, 7);
		ZSTD_CCtx_setParameter(context, ZSTD_c_hashLog, 6);
	}
	size_t len =
		ZSTD_compress2(context, out, TMT_FRAME_BOUND(plain.len), plain.bytes, plain.len);
	return ZSTD_isError(len) ? 0 : len;
}

struct plane_encoder {
	int level;
	bool seeks_repeats;
	char *trial; /* has room for any plane's bound */
};

/* Replaces the `*len` bytes in `out` by the trial, if that is enough smaller to be worth its slower
 * decoding. */
static bool take_trial(const struct plane_encoder *encoder, size_t trial_len, char *out,
		       size_t *len)
{
	if (trial_len >= *len - *len / 64)
		return false;
	memcpy(out, encoder->trial, trial_len);
	*len = trial_len;
	return true;
}

static bool encode_plane(struct plane_encoder *encoder, struct tmt_span plane, char *out,
			 size_t *len)
{
	*len = plane.len;
	size_t trial_len = compress(RUNS_ONLY, 1, plane, encoder->trial);
	if (trial_len == 0)
		return false;
	if (!take_trial(encoder, trial_len, out, len))
		memcpy(out, plane.bytes, plane.len);
	if (!encoder->seeks_repeats)
		return true;
	trial_len = compress(UNCHECKED, encoder->level, plane, encoder->trial);
	/* Repeated elements show in every plane, so if a noisy one has none, stop looking. */
	if (trial_len > 0 && !take_trial(encoder, trial_len, out, len) && *len > plane.len / 2)
		encoder->seeks_repeats = false;
	return trial_len > 0;
}

/* `workspace` has room for the frame and its bound. */
static size_t encode_planes(struct tmt_frame_settings settings, struct tmt_span plain,
			    char *workspace, char *out)
{
	struct tmt_plane_order order = tmt_choose_planes(plain, settings.widest_planes);
	size_t count = plain.len / order.width, tail = plain.len % order.width;
	uint8_t *planes[TMT_MAX_PLANES];
	for (unsigned i = 0; i < order.width; i++)
		planes[i] = (uint8_t *)workspace + i * count;
	tmt_planes_split(order, (const uint8_t *)plain.bytes, count, planes);

	out[TMT_PLANES_AT_WIDTH] = (char)order.width;
	out[TMT_PLANES_AT_ROTATES] = order.rotates;
	tmt_store_le64(out + TMT_PLANES_AT_CHECKSUM, tmt_hash(plain.bytes, plain.len, 0));
	struct plane_encoder encoder = { settings.level, true, workspace + plain.len };
	size_t used = tmt_planes_header_size(order.width);
	for (unsigned i = 0; i < order.width; i++) {
		size_t len;
		if (!encode_plane(&encoder, (struct tmt_span){ (char *)planes[i], count },
				  out + used, &len))
			return 0;
		tmt_store_le32(out + TMT_PLANES_AT_LENGTHS + i * sizeof(uint32_t), (uint32_t)len);
		used += len;
	}
	memcpy(out + used, plain.bytes + plain.len - tail, tail);
	return used + tail;
}

size_t tmt_encode_frame(struct tmt_frame_settings settings, struct tmt_span plain, char *out)
{
	if (settings.widest_planes == 0)
		return compress(CHECKED, settings.level, plain, out);
	char *workspace = tmt_workspace_get(&workspaces, plain.len + TMT_FRAME_BOUND(plain.len));
	size_t len = workspace ? encode_planes(settings, plain, workspace, out) : 0;
	tmt_workspace_done(&workspaces, workspace);
	return len;
}
