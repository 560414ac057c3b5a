#include "base/units.h"

#include "base/span.h"

#include <ctype.h>
#include <stdio.h>
#include <strings.h>

static const char prefixes[] = "KMGTPE";

const char *tmt_size_show(uint64_t bytes, char out[static TMT_SIZE_TEXT_MAX])
{
	if (bytes < 1000) {
		snprintf(out, TMT_SIZE_TEXT_MAX, "%" PRIu64 " B", bytes);
		return out;
	}
	size_t prefix = 0;
	double value = (double)bytes / 1000;
	for (; value >= 999.95; prefix++)
		value /= 1000;
	snprintf(out, TMT_SIZE_TEXT_MAX, "%.1f %cB", value, prefix ? prefixes[prefix] : 'k');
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
