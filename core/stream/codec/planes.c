#include "stream/codec/planes.h"

#include "base/workspace.h"

static struct tmt_per_thread workspaces = TMT_WORKSPACES;

/* `scratch` has room for `size` bytes. */
static int decode(struct tmt_span frame, uint8_t *scratch, uint8_t *out, size_t size,
		  struct tmt_error *err)
{
	if (frame.len < TMT_PLANES_AT_LENGTHS)
		return tmt_malformed(err, "a frame of planes is cut short");
	unsigned width = (uint8_t)frame.bytes[TMT_PLANES_AT_WIDTH];
	unsigned rotates = (uint8_t)frame.bytes[TMT_PLANES_AT_ROTATES];
	if (width == 0 || width > TMT_MAX_PLANES || width & (width - 1) || rotates > (width > 1))
		return tmt_malformed(err, "a frame of planes has width %u and rotation %u", width,
				     rotates);
	if (frame.len < tmt_planes_header_size(width))
		return tmt_malformed(err, "a frame of planes is cut short");

	size_t count = size / width, tail = size % width;
	struct tmt_span rest = tmt_span_after(frame, tmt_planes_header_size(width));
	const uint8_t *planes[TMT_MAX_PLANES];
	for (unsigned i = 0; i < width; i++) {
		size_t len =
			tmt_load_le32(frame.bytes + TMT_PLANES_AT_LENGTHS + i * sizeof(uint32_t));
		if (len > count || len > rest.len)
			return tmt_malformed(err, "a plane of %zu bytes does not fit its frame",
					     len);
		planes[i] = len == count ? (const uint8_t *)rest.bytes : scratch + i * count;
		if (len < count)
			TMT_TRY(tmt_zstd_decode_frame((struct tmt_span){ rest.bytes, len },
						      scratch + i * count, count, err));
		rest = tmt_span_after(rest, len);
	}
	if (rest.len != tail)
		return tmt_malformed(err, "a frame has %zu bytes behind its planes instead of %zu",
				     rest.len, tail);
	tmt_planes_join((struct tmt_plane_order){ width, rotates }, planes, count, out);
	memcpy(out + size - tail, rest.bytes, tail);
	return 0;
}

int tmt_planes_decode_unchecked(struct tmt_span frame, void *out, size_t size,
				struct tmt_error *err)
{
	uint8_t *scratch = tmt_workspace_get(&workspaces, size);
	int rc = scratch ? decode(frame, scratch, out, size, err) : tmt_fail_memory(err);
	tmt_workspace_done(&workspaces, scratch);
	return rc;
}

int tmt_planes_decode_frame(struct tmt_span frame, void *out, size_t size, struct tmt_error *err)
{
	TMT_TRY(tmt_planes_decode_unchecked(frame, out, size, err));
	if (tmt_hash(out, size, 0) != tmt_load_le64(frame.bytes + TMT_PLANES_AT_CHECKSUM))
		return tmt_malformed(err, "a frame of planes does not match its checksum");
	return 0;
}
