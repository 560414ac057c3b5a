/* Small parsers for the text of servers, settings files and credential programs. */
#pragma once

#include "base/buffer.h"

/* Moves the text before the first of `delimiters` to `out`, and skips the delimiter. If there is
 * none, moves all of it and returns false. */
bool tmt_take_until(struct tmt_span *text, const char *delimiters, struct tmt_span *out);

/* The member of `words` that equals `text`, or NULL. */
const char *tmt_find_word(struct tmt_span text, const char *const *words);

/* Whether a value, which may be NULL, is "1", "true", "yes" or "on" in any case. */
bool tmt_is_yes(const char *value);

/* Whether a value is unfit for an HTTP header. */
bool tmt_has_control_character(struct tmt_span value);

/* Reads "2024-02-19T11:09:53", with or without a fraction and a zone (default: UTC). Returns 0 if
 * it is not such a time. */
time_t tmt_parse_iso_time(struct tmt_span text);

/* Called at the end of each element, with a path like "/Error/Code" and its trailing text. */
typedef int tmt_xml_visitor(void *context, const char *path, struct tmt_span text,
			    struct tmt_error *err);

/* Stops visiting at the first failure. -EIO if the document is not XML. */
int tmt_xml_walk(struct tmt_span document, tmt_xml_visitor *visit, void *context,
		 struct tmt_error *err);
