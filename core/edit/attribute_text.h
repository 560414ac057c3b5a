/* Judging the text that a program writes to an attribute's file. */
#pragma once

#include "base/span.h"

/* In both, `previous` is the CBOR item that the attribute has now, or absent. */

/* Drops the line end that echo adds, if one line is replacing a string of one line. */
struct tmt_span tmt_attribute_text_trim(struct tmt_span text, struct tmt_span previous);

/* Whether it is time to parse `text`, whose bytes from `start` on were just appended: no further
 * bytes could make it a value of the attribute's type if it is not one now. */
bool tmt_attribute_text_is_decided(struct tmt_span text, size_t start, struct tmt_span previous);
