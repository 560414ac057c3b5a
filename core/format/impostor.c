#include "format/impostor.h"

#include <strings.h>

#define NOT_READ ", which this version of tensormount does not read"

struct impostor {
	const char *start;
	const char *description;
};

static const struct impostor binaries[] = {
	{ "GGUF", "it is a GGUF file" NOT_READ },
	{ "\x93NUMPY", "it is a NumPy file" NOT_READ },
	{ "\x89HDF", "it is an HDF5 file" NOT_READ },
	{ "PK\x03\x04", "it is a zip archive (PyTorch, NumPy or Keras)" NOT_READ },
	{ "\x80\x02", "it is a pickle" NOT_READ },
	{ "\x1f\x8b", "it is compressed with gzip; decompress it first" },
	{ "\x28\xb5\x2f\xfd", "it is compressed with zstd; decompress it first" },
	{ "\x89ZT2",
	  "it is a zTensor file whose first bytes are damaged, as by a copy in text mode" },
	{ "\xff\xfe", "it is UTF-16 text; a shard index must be saved as UTF-8" },
	{ "\xfe\xff", "it is UTF-16 text; a shard index must be saved as UTF-8" },
};

#define WEB_PAGE "it is an HTML page, not a model; download the file itself, not the page about it"

static const struct impostor texts[] = {
	{ "version https://git-lfs", "it is a Git LFS pointer, not the model; run 'git lfs pull'" },
	{ "/annex/objects/", "it is a git-annex pointer, not the model; run 'git annex get'" },
	{ "<!doctype html", WEB_PAGE },
	{ "<html", WEB_PAGE },
	{ "<head", WEB_PAGE },
	{ "<?xml", "it is an XML document, probably a server's error message, not a model" },
};

static const char *match(struct tmt_span head, const struct impostor *table, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		size_t len = strlen(table[i].start);
		if (head.len >= len && strncasecmp(head.bytes, table[i].start, len) == 0)
			return table[i].description;
	}
	return NULL;
}

const char *tmt_impostor_describe(struct tmt_span head)
{
	if (head.len == 0)
		return "it is empty";
	if (tmt_all_zero(head.bytes, head.len))
		return "it starts with nothing but zeros, like a download that never arrived";
	const char *known = match(head, binaries, TMT_COUNT(binaries)) ?:
				    match(tmt_span_trim_text(head), texts, TMT_COUNT(texts));
	if (known)
		return known;
	if (!tmt_span_has(head, '\0') && tmt_utf8_valid(head))
		return "it is a text file, not a model; if it was downloaded, read it for an error";
	return "it is not a zTensor or safetensors file, nor a shard index";
}
