/* Filters that are undone a whole chunk at a time: the codecs of Zarr, and some of HDF5's. */
#pragma once

#include "base/error.h"
#include "base/span.h"

enum tmt_filter_kind {
	TMT_FILTER_ZSTD,
	TMT_FILTER_GZIP,
	TMT_FILTER_ZLIB,
	TMT_FILTER_LZ4,	      /* a u32 with the decoded size, and one LZ4 block */
	TMT_FILTER_LZ4_BLOCK, /* that block alone */
	TMT_FILTER_BLOSC,
	TMT_FILTER_SHUFFLE,	/* a plane for each byte of an element */
	TMT_FILTER_DELTA,	/* differences between little-endian integers */
	TMT_FILTER_FLOAT_DELTA, /* between f32 or f64 */
	/* These add a u32 with the checksum of the rest. */
	TMT_FILTER_CRC32C,
	TMT_FILTER_CRC32,
	TMT_FILTER_ADLER32,
};

struct tmt_filter {
	enum tmt_filter_kind kind;
	uint8_t width;	  /* of an element, for shuffle and delta; not 0 */
	bool is_at_start; /* for a checksum */
};

enum { TMT_MAX_FILTERS = 8 };

struct tmt_filters {
	size_t count;
	struct tmt_filter at[TMT_MAX_FILTERS]; /* in the order in which they were applied */
};

/* The most that is decoded at once. Blosc and LZ4 have this limit themselves. */
#define TMT_MAX_FILTERED (2 * TMT_GIB - 64)

static inline bool tmt_filter_is_checksum(struct tmt_filter filter)
{
	return filter.kind >= TMT_FILTER_CRC32C;
}

/* Loads the library that a filter needs, if any; -ENOTSUP if it is missing. Thread-safe. */
int tmt_filter_load(enum tmt_filter_kind kind, struct tmt_error *err);

/* The most that `size` bytes can take once they are filtered. */
static inline uint64_t tmt_filtered_bound(uint64_t size)
{
	return size + size / 4 + 64 * TMT_KIB;
}

/* Undoes the filters, which must give exactly `size` bytes. -EBADMSG for damaged data. */
int tmt_filters_decode(const struct tmt_filters *filters, struct tmt_span stored, bool checks,
		       void *out, size_t size, struct tmt_error *err);

/* The decoded size that a zstd or Blosc frame declares. False if it declares none. */
bool tmt_filter_declared_size(enum tmt_filter_kind kind, struct tmt_span frame, uint64_t *out);

/* Decodes zstd of unknown size into `out`. -EFBIG if it is longer than `limit`. */
struct tmt_buffer;
int tmt_zstd_decode_all(struct tmt_span stored, size_t limit, struct tmt_buffer *out,
			struct tmt_error *err);
