/* Encodes a frame of the delta encoding. */
#include "base/digest.h"
#include "base/workspace.h"
#include "stream/codec/delta.h"
#include "stream/codec/plane_order.h"

/* For ZSTD_c_literalCompressionMode. */
#define ZSTD_STATIC_LINKING_ONLY
#include <zstd.h>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

/* With more digits than one in four, a list is no smaller than the plane, and slower. */
enum { SPARSE_SHARE = 4, MAX_GAP = UINT8_MAX, WORD_BITS = 64 };

#define SIGN_BITS 0x8080808080808080U

/* Digits and gaps are noise to a search for repeats, so this only gives them Huffman codes. */
static void *make_context(void)
{
	enum { HUFFMAN_LITERALS = 1 };
	ZSTD_CCtx *context = ZSTD_createCCtx();
	if (context) {
		ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, ZSTD_minCLevel());
		ZSTD_CCtx_setParameter(context, ZSTD_c_literalCompressionMode, HUFFMAN_LITERALS);
	}
	return context;
}

static void destroy_context(void *context)
{
	ZSTD_freeCCtx(context);
}

static struct tmt_per_thread contexts = { .make = make_context, .destroy = destroy_context };
static struct tmt_per_thread workspaces = TMT_WORKSPACES;

/* Adding 128 to each digit makes it unsigned, and so one byte of an ordinary sum. */
TMT_INLINE void subtract_one(unsigned width, uint8_t *base, const uint8_t *plain, size_t at)
{
	uint64_t difference = tmt_delta_load(width, plain, at) - tmt_delta_load(width, base, at);
	tmt_delta_store(width, base, at, (difference + SIGN_BITS) ^ SIGN_BITS);
}

/* Replaces each element of the base by the digits of its difference. */
TMT_INLINE void subtract_of(unsigned width, uint8_t *restrict base, const uint8_t *restrict plain,
			    size_t count)
{
	size_t at = 0;
	for (; count - at >= TMT_DELTA_STRIDE; at += TMT_DELTA_STRIDE)
		for (size_t i = 0; i < TMT_DELTA_STRIDE; i++)
			subtract_one(width, base + at * width, plain + at * width, i);
	for (; at < count; at++)
		subtract_one(width, base, plain, at);
}

/* Bit i says whether byte i of up to 64 is not zero. */
static uint64_t nonzero_bits(const uint8_t *bytes, size_t len)
{
	uint64_t bits = 0;
#ifdef __SSE2__
	if (len == WORD_BITS) {
#pragma GCC unroll 4
		for (unsigned i = 0; i < WORD_BITS; i += sizeof(__m128i)) {
			__m128i some = _mm_loadu_si128((const void *)(bytes + i));
			bits |= (uint64_t)_mm_movemask_epi8(_mm_cmpeq_epi8(some, (__m128i){ 0 }))
				<< i;
		}
		return ~bits;
	}
#endif
	for (size_t i = 0; i < len; i++)
		bits |= (uint64_t)(bytes[i] != 0) << i;
	return bits;
}

/* Lists the digits that are not zero, and a zero wherever a gap would be too long. Each list has
 * room for `count`. Returns their length, or `count` if the plane is not sparse. */
static size_t list_digits(const uint8_t *plane, size_t count, uint8_t *gaps, uint8_t *digits)
{
	enum { EVIDENCE = 4096 };
	size_t listed = 0, next = 0;
	for (size_t start = 0; start < count; start += WORD_BITS) {
		uint64_t bits = nonzero_bits(plane + start, tmt_min(WORD_BITS, count - start));
		for (; bits; bits &= bits - 1) {
			size_t at = start + (size_t)__builtin_ctzll(bits);
			for (; at - next > MAX_GAP; next += MAX_GAP + 1) {
				gaps[listed] = MAX_GAP;
				digits[listed++] = 0;
			}
			gaps[listed] = (uint8_t)(at - next);
			digits[listed++] = plane[at];
			next = at + 1;
		}
		if (listed > start / SPARSE_SHARE + EVIDENCE)
			return count;
	}
	return listed > count / SPARSE_SHARE ? count : listed;
}

/* Stores bytes as zstd, or as they are unless that saves 1/64. Returns how many that took. */
static uint32_t put_bytes(ZSTD_CCtx *context, const uint8_t *bytes, size_t count, char *out)
{
	size_t len = count ? ZSTD_compress2(context, out, count, bytes, count) : 0;
	if (!ZSTD_isError(len) && len < count - count / 64)
		return (uint32_t)len;
	memcpy(out, bytes, count);
	return (uint32_t)count;
}

/* `lists` has room for twice `count` bytes. */
static size_t put_plane(ZSTD_CCtx *context, const uint8_t *plane, size_t count, uint8_t *lists,
			char *out)
{
	size_t listed = list_digits(plane, count, lists, lists + count);
	bool is_dense = listed == count;
	char *body = out + TMT_DELTA_PLANE_HEADER;
	uint32_t gaps_len = put_bytes(context, lists, is_dense ? 0 : listed, body);
	uint32_t digits_len =
		put_bytes(context, is_dense ? plane : lists + count, listed, body + gaps_len);
	tmt_store_le32(out + TMT_DELTA_AT_DIGIT_COUNT, (uint32_t)listed);
	tmt_store_le32(out + TMT_DELTA_AT_GAPS_LENGTH, gaps_len);
	tmt_store_le32(out + TMT_DELTA_AT_DIGITS_LENGTH, digits_len);
	return TMT_DELTA_PLANE_HEADER + gaps_len + digits_len;
}

/* `workspace` starts with the base's bytes, and has room for three times as many. */
static size_t encode(ZSTD_CCtx *context, uint8_t *workspace, struct tmt_span plain, unsigned width,
		     char *out)
{
	size_t count = plain.len / width, used = TMT_DELTA_HEADER;
	out[TMT_DELTA_AT_WIDTH] = (char)width;
	tmt_store_le64(out + TMT_DELTA_AT_BASE_CHECKSUM, tmt_hash(workspace, plain.len, 0));
	tmt_store_le64(out + TMT_DELTA_AT_CHECKSUM, tmt_hash(plain.bytes, plain.len, 0));
	TMT_DELTA_WITH_WIDTH(subtract_of, width, workspace, (const uint8_t *)plain.bytes, count);

	uint8_t *planes[TMT_MAX_PLANES];
	for (unsigned i = 0; i < width; i++)
		planes[i] = workspace + 2 * plain.len + i * count;
	tmt_planes_split((struct tmt_plane_order){ width, false }, workspace, count, planes);
	for (unsigned i = 0; i < width; i++)
		used += put_plane(context, planes[i], count, workspace, out + used);
	return used;
}

size_t tmt_delta_encode_frame(struct tmt_stream *base, uint64_t offset, struct tmt_span plain,
			      unsigned width, char *out)
{
	assert(plain.len % width == 0);
	struct tmt_error ignored;
	ZSTD_CCtx *context = tmt_per_thread_get(&contexts);
	uint8_t *workspace = tmt_workspace_get(&workspaces, 3 * plain.len);
	bool has_base = context && workspace &&
			tmt_seekable_read_once(base, workspace, plain.len, offset, &ignored) == 0;
	size_t len = has_base ? encode(context, workspace, plain, width, out) : 0;
	tmt_workspace_done(&workspaces, workspace);
	return len;
}
