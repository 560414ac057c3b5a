/* Decodes a frame of the delta encoding. */
#include "stream/codec/delta.h"

#include "base/digest.h"
#include "base/workspace.h"

static struct tmt_per_thread workspaces = TMT_WORKSPACES;

struct plane {
	uint64_t weight; /* of a digit: 256 to the power of the plane's number */
	size_t digit_count;
	const uint8_t *gaps, *digits;
};

TMT_INLINE void add_digit(unsigned width, uint8_t *elements, size_t at, uint8_t digit,
			  uint64_t weight)
{
	uint64_t change = (uint64_t)(int64_t)(int8_t)digit * weight;
	tmt_delta_store(width, elements, at, tmt_delta_load(width, elements, at) + change);
}

TMT_INLINE void add_dense_of(unsigned width, uint8_t *restrict elements,
			     const uint8_t *restrict digits, size_t count, uint64_t weight)
{
	size_t at = 0;
	for (; count - at >= TMT_DELTA_STRIDE; at += TMT_DELTA_STRIDE)
		for (size_t i = 0; i < TMT_DELTA_STRIDE; i++)
			add_digit(width, elements + at * width, i, (digits + at)[i], weight);
	for (; at < count; at++)
		add_digit(width, elements, at, digits[at], weight);
}

/* False if the gaps lead past the last element. */
TMT_INLINE bool add_sparse_of(unsigned width, uint8_t *elements, size_t count, struct plane plane)
{
	size_t at = SIZE_MAX;
	for (size_t i = 0; i < plane.digit_count; i++) {
		at += plane.gaps[i] + 1U;
		if (at >= count)
			return false;
		add_digit(width, elements, at, plane.digits[i], plane.weight);
	}
	return true;
}

/* Takes `len` bytes off `rest`, and gives the `count` that they decode to. */
static int take_bytes(struct tmt_span *rest, size_t len, size_t count, uint8_t *scratch,
		      const uint8_t **out, struct tmt_error *err)
{
	if (len > count || len > rest->len)
		return tmt_malformed(err, "a plane of %zu bytes does not fit its frame", len);
	struct tmt_span stored = { rest->bytes, len };
	*rest = tmt_span_after(*rest, len);
	*out = len == count ? (const uint8_t *)stored.bytes : scratch;
	return len == count ? 0 : tmt_zstd_decode_frame(stored, scratch, count, err);
}

/* `scratch` has room for twice `count` bytes. */
static int take_plane(struct tmt_span *rest, size_t count, uint8_t *scratch, struct plane *plane,
		      struct tmt_error *err)
{
	if (rest->len < TMT_DELTA_PLANE_HEADER)
		return tmt_malformed(err, "a frame of a delta is cut short");
	const char *header = rest->bytes;
	*rest = tmt_span_after(*rest, TMT_DELTA_PLANE_HEADER);
	plane->digit_count = tmt_load_le32(header + TMT_DELTA_AT_DIGIT_COUNT);
	if (plane->digit_count > count)
		return tmt_malformed(err, "a plane has %zu digits for %zu elements",
				     plane->digit_count, count);
	size_t gap_count = plane->digit_count == count ? 0 : plane->digit_count;
	TMT_TRY(take_bytes(rest, tmt_load_le32(header + TMT_DELTA_AT_GAPS_LENGTH), gap_count,
			   scratch, &plane->gaps, err));
	return take_bytes(rest, tmt_load_le32(header + TMT_DELTA_AT_DIGITS_LENGTH),
			  plane->digit_count, scratch + gap_count, &plane->digits, err);
}

static int add_planes(struct tmt_span rest, unsigned width, uint8_t *scratch, uint8_t *elements,
		      size_t count, struct tmt_error *err)
{
	for (unsigned i = 0; i < width; i++) {
		struct plane plane = { .weight = (uint64_t)1 << 8 * i };
		TMT_TRY(take_plane(&rest, count, scratch, &plane, err));
		if (plane.digit_count == count)
			TMT_DELTA_WITH_WIDTH(add_dense_of, width, elements, plane.digits, count,
					     plane.weight);
		else if (!TMT_DELTA_WITH_WIDTH(add_sparse_of, width, elements, count, plane))
			return tmt_malformed(err, "the gaps of a plane lead out of its frame");
	}
	if (rest.len > 0)
		return tmt_malformed(err, "a frame has %zu bytes behind its planes", rest.len);
	return 0;
}

int tmt_delta_decode_unchecked(struct tmt_span frame, void *out, size_t size, struct tmt_error *err)
{
	if (frame.len < TMT_DELTA_HEADER)
		return tmt_malformed(err, "a frame of a delta is cut short");
	unsigned width = (uint8_t)frame.bytes[TMT_DELTA_AT_WIDTH];
	if (width == 0 || width > sizeof(uint64_t) || width & (width - 1) || size % width)
		return tmt_malformed(err, "a delta's frame of %zu bytes has width %u", size, width);
	size_t count = size / width;
	uint8_t *scratch = tmt_workspace_get(&workspaces, 2 * count);
	int rc = scratch ? add_planes(tmt_span_after(frame, TMT_DELTA_HEADER), width, scratch, out,
				      count, err) :
			   tmt_fail_memory(err);
	tmt_workspace_done(&workspaces, scratch);
	return rc;
}

int tmt_delta_decode_frame(struct tmt_span frame, void *out, size_t size, struct tmt_error *err)
{
	if (frame.len >= TMT_DELTA_HEADER &&
	    tmt_hash(out, size, 0) != tmt_load_le64(frame.bytes + TMT_DELTA_AT_BASE_CHECKSUM))
		return tmt_malformed(err, "its base is not the one that the delta was made from");
	TMT_TRY(tmt_delta_decode_unchecked(frame, out, size, err));
	if (tmt_hash(out, size, 0) != tmt_load_le64(frame.bytes + TMT_DELTA_AT_CHECKSUM))
		return tmt_malformed(err, "a frame of a delta does not match its checksum");
	return 0;
}
