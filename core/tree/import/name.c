#include "tree/import/name.h"

#include "base/path.h"
#include "format/format.h"
#include "format/format_hint.h"
#include "format/recognize.h"

#include <limits.h>
#include <stdio.h>

bool tmt_import_name_is_temporary(const char *name)
{
	/* The last is that of Python's tempfile, with whatever suffix. */
	static const char *const temporary[] = {
		".*",	  "*[._-]tmp", "*[._-]temp",   "*.tmp[._0-9-]*", "*.temp[._0-9-]*",
		"*.part", "*.partial", "*.incomplete", "tmp????????",	 "tmp????????.*",
		NULL,
	};
	if (tmt_name_is_leftover(name) || tmt_name_matches(name, temporary))
		return true;
	if (tmt_is_tensor_file_name(name))
		return false;
	/* So is a checkpoint's name with anything behind it, such as model.pt.4711. */
	char start[NAME_MAX + 1];
	snprintf(start, sizeof(start), "%s", name);
	for (char *dot; (dot = strrchr(start, '.'));) {
		*dot = '\0';
		if (tmt_format_is_usual_name(start))
			return true;
	}
	return false;
}

static struct tmt_span without_extension(struct tmt_span name)
{
	const char *dot = memrchr(name.bytes, '.', name.len);
	return dot ? (struct tmt_span){ name.bytes, (size_t)(dot - name.bytes) } : name;
}

struct tmt_span tmt_import_name_stem(const char *name)
{
	struct tmt_span stem = tmt_span_of(name);
	if (tmt_name_matches(name, TMT_WORDS("*.*.gz", "*.*.zst", "*.*.zstd", "*.pt.tar",
					     "*.pth.tar", "*.ckpt.tar")))
		stem = without_extension(stem);
	return without_extension(stem);
}
