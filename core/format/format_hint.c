#include "format/format_hint.h"

#include <ctype.h>
#include <fnmatch.h>
#include <strings.h>

#define NOT_READ ", which tensormount does not read"

#define NAME_FOLDER "; name the folder instead"

#define BARE_PICKLE "it is a pickle, but not one that torch.save wrote"

#define OLD_GGML "it is in a format of ggml that came before GGUF" NOT_READ

struct hint {
	const char *pattern; /* the start of the content, or a shell pattern for the name */
	const char *description;
};

static const struct hint binaries[] = {
	{ "\x80\x02", BARE_PICKLE },
	{ "\x80\x03", BARE_PICKLE },
	{ "\x80\x04", BARE_PICKLE },
	{ "\x80\x05", BARE_PICKLE },
	{ "\x1f\x8b", "it is compressed twice; decompress it first" },
	{ "\x28\xb5\x2f\xfd", "it is compressed twice; decompress it first" },
	{ "\x0e\x03\x13\x01", "it is an HDF4 file" NOT_READ },
	{ "CDF\x01", "it is a classic netCDF file" NOT_READ },
	{ "CDF\x02", "it is a classic netCDF file" NOT_READ },
	{ "MATLAB 5.0", "it is a MATLAB file older than version 7.3" NOT_READ },
	{ "lmgg", OLD_GGML },
	{ "fmgg", OLD_GGML },
	{ "tjgg", OLD_GGML },
	{ "BZh", "it is compressed with bzip2; decompress it first" },
	{ "\xfd\x37zXZ", "it is compressed with xz; decompress it first" },
	{ "\x89ZT2",
	  "it is a zTensor file whose first bytes are damaged, as by a copy in text mode" },
	{ "\xff\xfe", "it is UTF-16 text; a shard index must be saved as UTF-8" },
	{ "\xfe\xff", "it is UTF-16 text; a shard index must be saved as UTF-8" },
};

#define WEB_PAGE "it is an HTML page, not a model; download the file itself, not the page about it"

static const struct hint texts[] = {
	{ "version https://git-lfs", "it is a Git LFS pointer, not the model; run 'git lfs pull'" },
	{ "/annex/objects/", "it is a git-annex pointer, not the model; run 'git annex get'" },
	{ "<!doctype html", WEB_PAGE },
	{ "<html", WEB_PAGE },
	{ "<head", WEB_PAGE },
	{ "<?xml", "it is an XML document, probably a server's error message, not a model" },
};

static const char *match(struct tmt_span head, const struct hint *table, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		size_t len = strlen(table[i].pattern);
		if (head.len >= len && strncasecmp(head.bytes, table[i].pattern, len) == 0)
			return table[i].description;
	}
	return NULL;
}

bool tmt_format_hint_is_placeholder(struct tmt_span head)
{
	return head.len == 0 || match(tmt_span_trim_text(head), texts, TMT_COUNT(texts));
}

bool tmt_format_hint_is_tar(struct tmt_span head)
{
	return head.len > 262 && memcmp(head.bytes + 257, "ustar", 5) == 0;
}

bool tmt_looks_like_text(struct tmt_span bytes)
{
	for (size_t i = 0; i < bytes.len; i++)
		if ((uint8_t)bytes.bytes[i] < ' ' && !isspace(bytes.bytes[i]))
			return false;
	for (size_t cut = 0; cut < 4 && cut <= bytes.len; cut++)
		if (tmt_utf8_valid((struct tmt_span){ bytes.bytes, bytes.len - cut }))
			return cut == 0 || (uint8_t)bytes.bytes[bytes.len - cut] >= 0xc2;
	return false;
}

bool tmt_name_matches(const char *name, const char *const *patterns)
{
	while (*patterns && fnmatch(*patterns, name, FNM_CASEFOLD) != 0)
		patterns++;
	return *patterns;
}

bool tmt_name_is_leftover(const char *name)
{
	static const char *const names[] = {
		"._*", ".DS_Store", "*~", "#*#", ".#*", ".*.sw?", NULL
	};
	return tmt_name_matches(name, names);
}

const char *tmt_format_hint_describe(struct tmt_span head)
{
	if (head.len == 0)
		return "it is empty";
	if (head.len >= 8 && memcmp(head.bytes + 4, "TFL3", 4) == 0)
		return "it is a TensorFlow Lite model" NOT_READ;
	if (tmt_all_zero(head.bytes, head.len))
		return "it starts with nothing but zeros, like a download that never arrived";
	const char *known = match(head, binaries, TMT_COUNT(binaries)) ?:
				    match(tmt_span_trim_text(head), texts, TMT_COUNT(texts));
	if (known)
		return known;
	if (tmt_looks_like_text(head))
		return "it is a text file, not a model; if it was downloaded, read it for an error";
	return "it is not a tensor file of any format that tensormount reads";
}

const char *tmt_format_hint_of_name(const char *path)
{
	static const struct hint names[] = {
		{ "*.distcp", "it is part of a PyTorch distributed checkpoint" NAME_FOLDER },
		{ "*.data-[0-9]*-of-[0-9]*",
		  "it is part of a TensorFlow checkpoint; name its .index or its folder" },
		{ "*saved_model.pb", "it is part of a TensorFlow SavedModel" NAME_FOLDER },
		{ "*.zarray", "it is part of a Zarr store" NAME_FOLDER },
		{ "*zarr.json", "it is part of a Zarr store" NAME_FOLDER },
	};
	for (size_t i = 0; i < TMT_COUNT(names); i++)
		if (fnmatch(names[i].pattern, path, 0) == 0)
			return names[i].description;
	return NULL;
}

bool tmt_path_may_be_on_hub(const char *path)
{
	size_t owner_len = strcspn(path, "/.~: ");
	TMT_AUTOFREE char *owner = strndup(path, owner_len);
	if (!owner || owner_len == 0 || path[owner_len] != '/' || !path[owner_len + 1])
		return false;
	/* If its first folder is here, it is more likely a slip in a local path. */
	return access(owner, F_OK) < 0;
}
