#include "base/units.h"

#include "base/span.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

static const char prefixes[] = "KMGTPE";

/* Divides a number of 1000 or more by 1000 until it shows as less, and counts how often from 0. */
static size_t scale_down(uint64_t number, size_t most, double *value)
{
	size_t step = 0;
	for (*value = (double)number / 1000; *value >= 999.95 && step < most; step++)
		*value /= 1000;
	return step;
}

const char *tmt_size_show(uint64_t bytes, char out[static TMT_SIZE_TEXT_MAX])
{
	double value;
	size_t prefix = scale_down(bytes, strlen(prefixes) - 1, &value);
	if (bytes < 1000)
		snprintf(out, TMT_SIZE_TEXT_MAX, "%" PRIu64 " B", bytes);
	else
		snprintf(out, TMT_SIZE_TEXT_MAX, "%.1f %cB", value,
			 prefix ? prefixes[prefix] : 'k');
	return out;
}

const char *tmt_count_show(uint64_t count, char out[static TMT_SIZE_TEXT_MAX])
{
	static const char suffixes[] = "KMBT";
	double value;
	size_t suffix = scale_down(count, strlen(suffixes) - 1, &value);
	if (count < 1000)
		snprintf(out, TMT_SIZE_TEXT_MAX, "%" PRIu64, count);
	else
		snprintf(out, TMT_SIZE_TEXT_MAX, "%.1f%c", value, suffixes[suffix]);
	return out;
}

bool tmt_size_parse(const char *text, uint64_t *out)
{
	struct tmt_span digits = { text, strspn(text, "0123456789") };
	const char *unit = text + digits.len;
	const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
	uint64_t count, scale = 1;
	if (prefix) {
		scale <<= 10 * (prefix - prefixes + 1);
		unit += strcasecmp(unit + 1, "iB") == 0 ? 2 : 1;
	}
	return (*unit == '\0' || strcasecmp(unit, "B") == 0) && tmt_span_to_u64(digits, &count) &&
	       !__builtin_mul_overflow(count, scale, out);
}
