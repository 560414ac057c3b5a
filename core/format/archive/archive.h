/* Formats that are zip archives. archive.c defines tmt_format_zip, which opens an archive and asks
 * each format that has `in_zip` whether the members are its own. */
#pragma once

#include "format/archive/zip.h"

/* What a member's name says about the format of its archive. */
enum tmt_zip_evidence {
	TMT_ZIP_FOREIGN,
	TMT_ZIP_TYPICAL,  /* the format has such members, but one alone cannot be read */
	TMT_ZIP_READABLE, /* enough to read the archive, if no other format claims it */
	TMT_ZIP_DECISIVE,
};

struct tmt_zip_format {
	enum tmt_zip_evidence (*judge_member)(struct tmt_span name);
	/* A stricter test for the files of a directory, where other archives are common. */
	bool (*confirm)(const struct tmt_zip *zip);
	/* `member` is the first with the best evidence. */
	int (*read)(const struct tmt_zip *zip, const struct tmt_zip_member *member,
		    struct tmt_error *err);
	bool may_be_empty; /* it reads an archive without members, and gets NULL for `member` */
};
