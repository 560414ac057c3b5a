#include "stream/encoding.h"

#include "stream/seekable.h"
#include "stream/unseekable.h"

static int open_raw(struct tmt_stream *stored, uint64_t size, struct tmt_stream **out,
		    struct tmt_error *err)
{
	assert(stored->size == size);
	*out = tmt_stream_ref(stored);
	return 0;
}

static int open_any_zstd(struct tmt_stream *stored, uint64_t size, struct tmt_stream **out,
			 struct tmt_error *err)
{
	int rc = tmt_seekable_open(stored, size, out, err);
	return rc == -EBADMSG ? tmt_unseekable_open(stored, size, out, err) : rc;
}

const struct tmt_encoding tmt_encoding_raw = { "raw", open_raw };
const struct tmt_encoding tmt_encoding_seekable_zstd = { "zstd", tmt_seekable_open };
const struct tmt_encoding tmt_encoding_zstd = { "zstd", open_any_zstd };
