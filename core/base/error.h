/* Failures. A function returns zero or a negative errno, and explains itself in a tmt_error. */
#pragma once

#include "base/util.h"

struct tmt_error {
	char text[1024];
};

void tmt_error_set(struct tmt_error *err, const char *format, ...) TMT_PRINTF(2, 3);

/* Puts "CONTEXT: " in front of the explanation. */
void tmt_error_prefix(struct tmt_error *err, const char *format, ...) TMT_PRINTF(2, 3);

/* Explains errno as "WHAT: strerror" and returns its negative. */
int tmt_error_from_errno(struct tmt_error *err, const char *format, ...) TMT_PRINTF(2, 3);

static inline int tmt_negative(int rc)
{
	return rc < 0 ? rc : -EIO;
}

/* These are macros so that static analysis sees that their value is negative. */
#define tmt_fail(err, code, ...) (tmt_error_set((err), __VA_ARGS__), -(code))
#define tmt_fail_errno(err, ...) tmt_negative(tmt_error_from_errno((err), __VA_ARGS__))
#define tmt_fail_memory(err) tmt_fail((err), ENOMEM, "out of memory")
#define tmt_fail_in(err, rc, ...) (tmt_error_prefix((err), __VA_ARGS__), (rc))

/* For input that breaks the rules of its format. */
#define tmt_malformed(err, ...) tmt_fail((err), EBADMSG, __VA_ARGS__)
