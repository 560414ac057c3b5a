#include "stream/codec/filters.h"

#include "base/buffer.h"
#include "base/digest.h"
#include "base/library.h"
#include "base/units.h"
#include "base/workspace.h"

#define ZLIB_CONST
#define ZSTD_STATIC_LINKING_ONLY
#include <blosc.h>
#include <lz4.h>
#include <zlib.h>
#include <zstd.h>
#include <zstd_errors.h>

/* Loaded when a file needs them. Linking libblosc would bring the C++ library and four others into
 * the start of every command. */
static struct {
	__typeof__(blosc_cbuffer_validate) *validate_blosc;
	__typeof__(blosc_decompress_ctx) *decode_blosc;
	__typeof__(LZ4_decompress_safe) *decode_lz4;
} loaded;

int tmt_filter_load(enum tmt_filter_kind kind, struct tmt_error *err)
{
	if (kind == TMT_FILTER_LZ4 || kind == TMT_FILTER_LZ4_BLOCK)
		return tmt_library_load("liblz4.so.1", "LZ4_decompress_safe",
					(void **)&loaded.decode_lz4, err);
	if (kind != TMT_FILTER_BLOSC)
		return 0;
	TMT_TRY(tmt_library_load("libblosc.so.1", "blosc_cbuffer_validate",
				 (void **)&loaded.validate_blosc, err));
	return tmt_library_load("libblosc.so.1", "blosc_decompress_ctx",
				(void **)&loaded.decode_blosc, err);
}

/* One filter's work. It sets `len` to how much of `room` it has filled. */
struct step {
	struct tmt_filter filter;
	struct tmt_span in;
	bool checks;
	uint8_t *out;
	size_t room, len;
};

static void *make_context(void)
{
	return ZSTD_createDCtx();
}

static void destroy_context(void *context)
{
	ZSTD_freeDCtx(context);
}

static struct tmt_per_thread contexts = { .make = make_context, .destroy = destroy_context };

static int decode_zstd(struct step *step, struct tmt_error *err)
{
	ZSTD_DCtx *context = tmt_per_thread_get(&contexts);
	if (!context)
		return tmt_fail_memory(err);
	ZSTD_DCtx_setParameter(context, ZSTD_d_forceIgnoreChecksum, !step->checks);
	step->len =
		ZSTD_decompressDCtx(context, step->out, step->room, step->in.bytes, step->in.len);
	if (ZSTD_isError(step->len))
		return tmt_malformed(err, "its zstd data is damaged: %s",
				     ZSTD_getErrorName(step->len));
	return 0;
}

int tmt_zstd_decode_all(struct tmt_span stored, size_t limit, struct tmt_buffer *out,
			struct tmt_error *err)
{
	for (size_t room = 4 * stored.len + TMT_KIB;; room *= 4) {
		tmt_buffer_resize(out, tmt_min(room, limit));
		TMT_TRY(tmt_buffer_check(out, err));
		struct step step = {
			.in = stored, .checks = true, .out = (uint8_t *)out->bytes, .room = out->len
		};
		int rc = decode_zstd(&step, err);
		if (ZSTD_getErrorCode(step.len) != ZSTD_error_dstSize_tooSmall) {
			out->len = rc < 0 ? 0 : step.len;
			return rc;
		}
		if (room >= limit)
			return tmt_fail(err, EFBIG, "it decodes to more than the limit of %s",
					TMT_SHOW_SIZE(limit));
	}
}

static int decode_deflate(struct step *step, struct tmt_error *err)
{
	bool is_gzip = step->filter.kind == TMT_FILTER_GZIP;
	z_stream zlib = { .next_in = (const Bytef *)step->in.bytes,
			  .avail_in = (uInt)step->in.len,
			  .next_out = step->out,
			  .avail_out = (uInt)step->room };
	if (inflateInit2(&zlib, is_gzip ? MAX_WBITS + 16 : MAX_WBITS) != Z_OK)
		return tmt_fail_memory(err);
	inflateValidate(&zlib, step->checks);
	int status = inflate(&zlib, Z_FINISH);
	while (is_gzip && status == Z_STREAM_END && zlib.avail_in > 0 &&
	       inflateReset(&zlib) == Z_OK)
		status = inflate(&zlib, Z_FINISH);
	step->len = step->room - zlib.avail_out;
	const char *why = zlib.msg ?: "it has the wrong length";
	inflateEnd(&zlib);
	if (status != Z_STREAM_END)
		return tmt_malformed(err, "its %s data is damaged: %s", is_gzip ? "gzip" : "zlib",
				     why);
	return 0;
}

static int decode_lz4(struct step *step, struct tmt_error *err)
{
	size_t head = step->filter.kind == TMT_FILTER_LZ4 ? sizeof(uint32_t) : 0;
	int got = step->in.len < head || step->in.len > INT32_MAX ?
			  -1 :
			  loaded.decode_lz4(step->in.bytes + head, (char *)step->out,
					    (int)(step->in.len - head),
					    (int)tmt_min(step->room, INT32_MAX));
	step->len = (size_t)got;
	if (got < 0 || (head && step->len != tmt_load_le32(step->in.bytes)))
		return tmt_malformed(err, "its LZ4 data is damaged");
	return 0;
}

static int decode_blosc(struct step *step, struct tmt_error *err)
{
	if (loaded.validate_blosc(step->in.bytes, step->in.len, &step->len) < 0 ||
	    step->len > step->room ||
	    loaded.decode_blosc(step->in.bytes, step->out, step->len, 1) != (int)step->len)
		return tmt_malformed(err, "its Blosc data is damaged");
	return 0;
}

static void unshuffle(const struct step *step)
{
	size_t width = step->filter.width, count = step->len / width;
	for (size_t byte = 0; byte < width; byte++)
		for (size_t i = 0; i < count; i++)
			step->out[i * width + byte] = (uint8_t)step->in.bytes[byte * count + i];
}

static void add_up_integers(const struct step *step)
{
	size_t width = step->filter.width;
	uint64_t sum = 0;
	for (size_t at = 0; at < step->len; at += width) {
		uint8_t word[sizeof(sum)] = { 0 };
		memcpy(word, step->in.bytes + at, width);
		tmt_store_le64(word, sum += tmt_load_le64(word));
		memcpy(step->out + at, word, width);
	}
}

/* Each sum is rounded to the element's type, as NumPy's are. */
static void add_up_floats(const struct step *step)
{
	union {
		float f32;
		double f64;
	} sum, next;
	size_t width = step->filter.width;
	for (size_t at = 0; at < step->len; at += width) {
		memcpy(at ? &next : &sum, step->in.bytes + at, width);
		if (at && width == sizeof(float))
			sum.f32 += next.f32;
		else if (at)
			sum.f64 += next.f64;
		memcpy(step->out + at, &sum, width);
	}
}

static int decode_elements(struct step *step, struct tmt_error *err)
{
	step->len = step->in.len;
	if (step->len > step->room || step->len % step->filter.width)
		return tmt_malformed(err, "it has the wrong length, %zu bytes", step->len);
	if (step->filter.kind == TMT_FILTER_SHUFFLE)
		unshuffle(step);
	else if (step->filter.kind == TMT_FILTER_DELTA)
		add_up_integers(step);
	else
		add_up_floats(step);
	return 0;
}

static int decode(struct step *step, struct tmt_error *err)
{
	TMT_TRY(tmt_filter_load(step->filter.kind, err));
	switch (step->filter.kind) {
	case TMT_FILTER_ZSTD:
		return decode_zstd(step, err);
	case TMT_FILTER_GZIP:
	case TMT_FILTER_ZLIB:
		return decode_deflate(step, err);
	case TMT_FILTER_LZ4:
	case TMT_FILTER_LZ4_BLOCK:
		return decode_lz4(step, err);
	case TMT_FILTER_BLOSC:
		return decode_blosc(step, err);
	default:
		return decode_elements(step, err);
	}
}

static int take_checksum(struct tmt_filter filter, bool checks, struct tmt_span *data,
			 struct tmt_error *err)
{
	if (data->len < sizeof(uint32_t))
		return tmt_malformed(err, "it is too short to have a checksum");
	data->len -= sizeof(uint32_t);
	uint32_t recorded = tmt_load_le32(data->bytes + (filter.is_at_start ? 0 : data->len));
	data->bytes += filter.is_at_start ? sizeof(uint32_t) : 0;
	if (!checks)
		return 0;
	const Bytef *bytes = (const Bytef *)data->bytes;
	uint64_t found = filter.kind == TMT_FILTER_CRC32C ? tmt_crc32c(*data) :
			 filter.kind == TMT_FILTER_CRC32  ? crc32_z(0, bytes, data->len) :
							    adler32_z(1, bytes, data->len);
	return found == recorded ? 0 : tmt_malformed(err, "it does not match its checksum");
}

static struct tmt_per_thread between = TMT_WORKSPACES;

/* Undoes the first `count` filters. */
static int decode_first(const struct tmt_filters *filters, size_t count, struct step whole,
			struct tmt_error *err)
{
	while (count > 0 && tmt_filter_is_checksum(filters->at[count - 1]))
		TMT_TRY(take_checksum(filters->at[--count], whole.checks, &whole.in, err));
	struct step step = whole;
	if (count > 0)
		step.filter = filters->at[count - 1];
	if (count > 1) {
		step.room = tmt_filtered_bound(whole.room);
		if (!(step.out = tmt_workspace_get(&between, step.room)))
			return tmt_fail_memory(err);
		int rc = decode(&step, err);
		whole.in = (struct tmt_span){ (char *)step.out, step.len };
		if (rc == 0)
			rc = decode_first(filters, count - 1, whole, err);
		tmt_workspace_done(&between, step.out);
		return rc;
	}
	if (count == 1)
		TMT_TRY(decode(&step, err));
	else if ((step.len = whole.in.len) == whole.room)
		memcpy(whole.out, whole.in.bytes, whole.room);
	if (step.len != whole.room)
		return tmt_malformed(err, "it holds %zu bytes instead of %zu", step.len,
				     whole.room);
	return 0;
}

int tmt_filters_decode(const struct tmt_filters *filters, struct tmt_span stored, bool checks,
		       void *out, size_t size, struct tmt_error *err)
{
	if (size > TMT_MAX_FILTERED || stored.len > tmt_filtered_bound(size))
		return tmt_malformed(err, "its %zu bytes cannot be a chunk of %zu", stored.len,
				     size);
	struct step whole = { .in = stored, .checks = checks, .out = out, .room = size };
	return decode_first(filters, filters->count, whole, err);
}

bool tmt_filter_declared_size(enum tmt_filter_kind kind, struct tmt_span frame, uint64_t *out)
{
	enum { BLOSC_SIZE_AT = 4 };
	if (kind == TMT_FILTER_ZSTD)
		return (*out = ZSTD_findDecompressedSize(frame.bytes, frame.len)) <
		       ZSTD_CONTENTSIZE_ERROR;
	if (frame.len < BLOSC_MIN_HEADER_LENGTH)
		return false;
	*out = tmt_load_le32(frame.bytes + BLOSC_SIZE_AT);
	return true;
}
