#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

void tmt_error_set(struct tmt_error *err, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	vsnprintf(err->text, sizeof(err->text), format, args);
	va_end(args);
}

TMT_PRINTF(3, 0)
static void explain(struct tmt_error *err, const char *cause, const char *format, va_list args)
{
	struct tmt_error context;
	vsnprintf(context.text, sizeof(context.text), format, args);
	/* The cause matters most, so an overlong context is what gets cut. */
	tmt_error_set(err, "%.500s: %s", context.text, cause);
}

void tmt_error_prefix(struct tmt_error *err, const char *format, ...)
{
	struct tmt_error cause = *err;
	va_list args;
	va_start(args, format);
	explain(err, cause.text, format, args);
	va_end(args);
}

int tmt_error_from_errno(struct tmt_error *err, const char *format, ...)
{
	int code = errno;
	char message[128];
	va_list args;
	va_start(args, format);
	explain(err, strerror_r(code, message, sizeof(message)), format, args);
	va_end(args);
	return -code;
}
