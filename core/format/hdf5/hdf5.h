/* HDF5, through libhdf5. That library crashes on some damaged files, so it runs in a program of
 * its own, tensormount-hdf5, which also keeps it out of the start of every other mount.
 *
 * The helper gets the file as descriptor 3, and its offset and size as arguments. On descriptor 0
 * it reads requests, each followed by a dataset's path, and writes replies, each followed by bytes.
 * Those of a listing are a CBOR array of maps with these keys:
 *
 *     name        bytes; "" for the root
 *     why         text, if it is not served
 *     is_object   beside why, if it is no array of numbers
 *     attributes  a map
 *     dtype, shape, stored_size, encoding: for a dataset
 *     offset, is_big_endian: if its bytes are one plain range */
#pragma once

#include "format/format.h"

enum { TMT_HDF5_FILE_FD = 3 };
#define TMT_HDF5_MAGIC "\x89HDF\r\n\x1a\n"
#define TMT_HDF5_BLOCK TMT_MIB

struct tmt_hdf5_request {
	uint64_t path_len;    /* 0 for the listing */
	uint64_t offset, len; /* of decoded bytes: whole elements, and at most a block */
	uint64_t ignores_checksums;
};

struct tmt_hdf5_reply {
	uint64_t failed; /* then the bytes say why */
	uint64_t len;
};

/* An HDF5 file within a local file, or within a source that has a descriptor. */
struct tmt_hdf5_file {
	uint64_t id; /* unique in the process */
	struct tmt_source *source;
	uint64_t offset, size;
	bool ignores_checksums;
};

/* Sends one request to a helper for the file, and adds the reply's bytes to `out`. Thread-safe:
 * one helper serves the whole process, and is started anew for another file or after a crash. */
int tmt_hdf5_ask(const struct tmt_hdf5_file *file, struct tmt_span path, uint64_t offset,
		 uint64_t len, struct tmt_buffer *out, struct tmt_error *err);

/* Reads the HDF5 file that a part holds. */
int tmt_hdf5_read_part(const struct tmt_format_input *input, const struct tmt_part *whole,
		       struct tmt_error *err);

/* Copies a stream to `*offset` of a new source, which has a descriptor. The disk space is given
 * back when the source goes. Thread-safe. */
int tmt_hdf5_copy(struct tmt_stream *stream, const char *name, struct tmt_source **out,
		  uint64_t *offset, struct tmt_error *err);
