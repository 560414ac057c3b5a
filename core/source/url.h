/* Telling URLs from paths, and writing them down without their secrets. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

/* Whether a SOURCE starts with "scheme://". */
bool tmt_is_url(const char *source);

/* Where the host starts in a URL: behind its scheme, user and password. */
const char *tmt_url_host(const char *url);

/* Adds a SOURCE as a message may show it, and returns the buffer as a string: a path as it is, a
 * URL without its user, password and query. */
const char *tmt_url_add_public(struct tmt_buffer *out, const char *source);

/* Percent-encodes all but letters, digits, "-._~" and the characters of `also_plain`. */
void tmt_url_add_encoded(struct tmt_buffer *out, const char *text, const char *also_plain);

/* A copy with its percent-encoding undone, or NULL without memory. What is not an escape, and %00,
 * stay as they are. */
const char *tmt_url_decode(struct tmt_arena *arena, struct tmt_span text);
