/* What several groups of tests share. */
#pragma once

#include "faults.h"

#include <check.h>

/* Tests run in an empty temporary directory. */
void fixture_enter_directory(void);
void fixture_leave_directory(void);

/* For calls that take `&err`. */
extern struct tmt_error err;
#define MUST(call)                                                                                 \
	do {                                                                                       \
		int result_ = (call);                                                              \
		ENSURE(result_ == 0, "%s gave %d: %s", #call, result_, err.text);                  \
	} while (0)

/* For use while allocations fail: Check's own assertions allocate even when they hold. */
#define ENSURE(condition, ...)                                                                     \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			faults_disarm();                                                           \
			ck_abort_msg(__VA_ARGS__);                                                 \
		}                                                                                  \
	} while (0)

#define assert_span_is(span, text) ck_assert_str_eq(TMT_SHOW(span), text)

/* The next number of a seeded sequence. */
uint64_t fixture_random(uint64_t *state);

/* Adds seeded bytes that compress to about half, and whose repeats reach far back. */
void fixture_add_data(struct tmt_buffer *out, size_t len, uint64_t seed);

void fixture_write_file(const char *path, struct tmt_span bytes);
void fixture_read_file(const char *path, struct tmt_buffer *out);
