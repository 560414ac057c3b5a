/* The filters that libhdf5 lacks: h5py's LZF, and the registered ones for zstd, LZ4 and Blosc.
 * Each replaces `*bytes` and returns the decoded length, or 0 for a failure. */
#include "stream/codec/filters.h"

#include "format/hdf5/helper/helper.h"

#include <lzf.h>

static size_t replace(void *decoded, size_t len, size_t *capacity, void **bytes)
{
	H5free_memory(len ? *bytes : decoded);
	if (len) {
		*bytes = decoded;
		*capacity = len;
	}
	return len;
}

/* Its third parameter is a chunk's size, where the writer knew that. */
static size_t decode_lzf(unsigned flags, size_t count, const unsigned parameters[], size_t len,
			 size_t *capacity, void **bytes)
{
	size_t size = count >= 3 && parameters[2] ? parameters[2] : *capacity;
	for (; flags & H5Z_FLAG_REVERSE && size > 0 && size <= UINT32_MAX; size *= 2) {
		void *decoded = H5allocate_memory(size, false);
		unsigned got =
			decoded ? lzf_decompress(*bytes, (unsigned)len, decoded, (unsigned)size) :
				  0;
		bool needs_more_room = got == 0 && errno == E2BIG;
		replace(decoded, got, capacity, bytes);
		if (!needs_more_room)
			return got;
	}
	return 0;
}

static bool decode(enum tmt_filter_kind kind, struct tmt_span stored, void *out, size_t size)
{
	struct tmt_error ignored;
	return tmt_filters_decode(&(struct tmt_filters){ 1, { { .kind = kind } } }, stored, true,
				  out, size, &ignored) == 0;
}

static void *allocate(uint64_t size)
{
	return size > 0 && size <= TMT_MAX_FILTERED ? H5allocate_memory(size, false) : NULL;
}

static size_t decode_frame(enum tmt_filter_kind kind, size_t len, size_t *capacity, void **bytes)
{
	struct tmt_span frame = { *bytes, len };
	uint64_t size;
	void *decoded = tmt_filter_declared_size(kind, frame, &size) ? allocate(size) : NULL;
	return replace(decoded, decoded && decode(kind, frame, decoded, size) ? size : 0, capacity,
		       bytes);
}

static size_t decode_zstd(unsigned flags, size_t count, const unsigned parameters[], size_t len,
			  size_t *capacity, void **bytes)
{
	return decode_frame(TMT_FILTER_ZSTD, len, capacity, bytes);
}

static size_t decode_blosc(unsigned flags, size_t count, const unsigned parameters[], size_t len,
			   size_t *capacity, void **bytes)
{
	return decode_frame(TMT_FILTER_BLOSC, len, capacity, bytes);
}

/* 0 if the input is too short. */
static uint64_t take_big_endian(struct tmt_span *input, size_t width)
{
	uint64_t value = 0;
	if (input->len < width)
		return 0;
	for (size_t i = 0; i < width; i++)
		value = value << 8 | (uint8_t)input->bytes[i];
	*input = tmt_span_after(*input, width);
	return value;
}

/* The total size and a block's, then each block after its length. One that did not shrink is raw.
 */
static size_t decode_lz4(unsigned flags, size_t count, const unsigned parameters[], size_t len,
			 size_t *capacity, void **bytes)
{
	struct tmt_span rest = { *bytes, len };
	uint64_t size = take_big_endian(&rest, 8), block_size = take_big_endian(&rest, 4);
	char *decoded = allocate(size);
	bool is_valid = decoded && block_size > 0;
	for (uint64_t done = 0; is_valid && done < size; done += block_size) {
		size_t stored = take_big_endian(&rest, 4),
		       wanted = tmt_min(block_size, size - done);
		is_valid = stored <= rest.len;
		if (is_valid && stored == wanted)
			memcpy(decoded + done, rest.bytes, wanted);
		else if (is_valid)
			is_valid = decode(TMT_FILTER_LZ4_BLOCK,
					  (struct tmt_span){ rest.bytes, stored }, decoded + done,
					  wanted);
		rest = tmt_span_after(rest, is_valid ? stored : 0);
	}
	return replace(decoded, is_valid ? size : 0, capacity, bytes);
}

enum { FILTER_LZF = 32000, FILTER_BLOSC = 32001, FILTER_LZ4 = 32004, FILTER_ZSTD = 32015 };

static const H5Z_class2_t filters[] = {
	{ H5Z_CLASS_T_VERS, FILTER_LZF, 0, 1, "lzf", NULL, NULL, decode_lzf },
	{ H5Z_CLASS_T_VERS, FILTER_BLOSC, 0, 1, "blosc", NULL, NULL, decode_blosc },
	{ H5Z_CLASS_T_VERS, FILTER_LZ4, 0, 1, "lz4", NULL, NULL, decode_lz4 },
	{ H5Z_CLASS_T_VERS, FILTER_ZSTD, 0, 1, "zstd", NULL, NULL, decode_zstd },
};

void helper_register_filters(void)
{
	TMT_FOR_ARRAY(filter, filters)
		H5Zregister(filter);
}

const char *helper_encoding(hid_t creation, struct tmt_error *err)
{
	const char *name = "hdf5";
	for (int i = 0; i < H5Pget_nfilters(creation); i++) {
		H5Z_filter_t id =
			H5Pget_filter2(creation, (unsigned)i, NULL, NULL, NULL, 0, NULL, NULL);
		if (H5Zfilter_avail(id) <= 0) {
			tmt_error_set(err, "it needs the filter %d, which is not read", id);
			return NULL;
		}
		if ((id == FILTER_BLOSC && tmt_filter_load(TMT_FILTER_BLOSC, err) < 0) ||
		    (id == FILTER_LZ4 && tmt_filter_load(TMT_FILTER_LZ4, err) < 0))
			return NULL;
		name = id == H5Z_FILTER_DEFLATE ? "deflate" : id == H5Z_FILTER_SZIP ? "szip" : name;
		TMT_FOR_ARRAY(filter, filters)
			name = filter->id == id ? filter->name : name;
	}
	return name;
}
