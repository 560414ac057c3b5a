#include "base/units.h"

#include "base/span.h"

#include <ctype.h>
#include <strings.h>

static const char prefixes[] = "KMGTPE";

/* Writes a number of 1000 or more as "12.3", in the least power of 1000 in which it is under 1000.
 * Gives that power, counted from 0, in `*step`. printf's floats would take a tenth of ls's time. */
static char *write_scaled(char *out, uint64_t number, size_t most, size_t *step)
{
	uint64_t twentieths = number / 50;
	for (*step = 0; (twentieths + 1) / 2 >= 10000 && *step < most; ++*step)
		twentieths /= 1000;
	uint64_t tenths = (twentieths + 1) / 2;
	out += tmt_write_u64(out, tenths / 10);
	*out++ = '.';
	*out++ = (char)('0' + tenths % 10);
	return out;
}

const char *tmt_size_show(uint64_t bytes, char out[static TMT_SIZE_TEXT_MAX])
{
	size_t prefix;
	if (bytes < 1000) {
		memcpy(out + tmt_write_u64(out, bytes), " B", sizeof(" B"));
		return out;
	}
	char *end = write_scaled(out, bytes, strlen(prefixes) - 1, &prefix);
	memcpy(end, " kB", sizeof(" kB"));
	if (prefix > 0)
		end[1] = prefixes[prefix];
	return out;
}

const char *tmt_count_show(uint64_t count, char out[static TMT_SIZE_TEXT_MAX])
{
	static const char suffixes[] = "KMBT";
	size_t suffix;
	char *end = count < 1000 ? out + tmt_write_u64(out, count) :
				   write_scaled(out, count, strlen(suffixes) - 1, &suffix);
	if (count >= 1000)
		*end++ = suffixes[suffix];
	*end = '\0';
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
