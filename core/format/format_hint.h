/* Tells what a file is when it is no tensor file that we read, for messages and for directories. */
#pragma once

#include "base/span.h"

/* Says what a file that starts with `head`, and is of no format that we read, really is. */
const char *tmt_format_hint_describe(struct tmt_span head);

/* Says which checkpoint a file that cannot be read alone belongs to, by its name; or NULL. */
const char *tmt_format_hint_of_name(const char *path);

/* Whether the file stands in for one that was never downloaded: it is empty, a pointer of Git LFS
 * or git-annex, or a server's error page. */
bool tmt_format_hint_is_placeholder(struct tmt_span head);

bool tmt_format_hint_is_tar(struct tmt_span head);

/* Whether the bytes are UTF-8 with no control characters but white space. The last character may
 * be cut off. */
bool tmt_looks_like_text(struct tmt_span bytes);

/* Whether macOS or an editor leaves files of this name beside the user's. */
bool tmt_name_is_leftover(const char *name);

/* Whether a name matches, in any letter case, one of the shell patterns that come before a NULL. */
bool tmt_name_matches(const char *name, const char *const *patterns);

static inline bool tmt_span_contains(struct tmt_span span, const char *text)
{
	return span.len > 0 && memmem(span.bytes, span.len, text, strlen(text));
}

/* Whether a path that does not exist reads like a repository of the Hugging Face hub, OWNER/NAME,
 * or like a file in one. */
bool tmt_path_may_be_on_hub(const char *path);
