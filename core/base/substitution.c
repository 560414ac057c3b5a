#include "base/substitution.h"

#include <ctype.h>

enum { MAX_GROUPS = 10 };

/* Takes what comes before the next delimiter that has no backslash. Absent if there is none. */
static struct tmt_span take_field(const char **text, char delimiter)
{
	const char *start = *text, *end = start;
	while (*end && *end != delimiter)
		end += 1 + (end[0] == '\\' && end[1]);
	if (!*end)
		return TMT_NO_SPAN;
	*text = end + 1;
	return (struct tmt_span){ start, (size_t)(end - start) };
}

/* An escaped delimiter stands for itself, so it keeps its backslash only if it is an operator. */
static int compile(struct tmt_span pattern, char delimiter, int flags, regex_t *out,
		   struct tmt_error *err)
{
	TMT_BUFFER(plain);
	for (size_t i = 0; i < pattern.len; i++) {
		if (pattern.bytes[i] == '\\') {
			char escaped = pattern.bytes[++i];
			if (escaped == 'd' || escaped == 'D')
				return tmt_fail(err, EINVAL, "POSIX has no \\%c; a digit is [0-9]",
						escaped);
			if (escaped != delimiter || strchr(".[]()*+?{}|^$", delimiter))
				tmt_buffer_add_byte(&plain, '\\');
		}
		tmt_buffer_add_byte(&plain, (uint8_t)pattern.bytes[i]);
	}
	const char *text = tmt_buffer_string(&plain);
	TMT_TRY(tmt_buffer_check(&plain, err));
	int code = regcomp(out, text, REG_EXTENDED | flags);
	if (code == 0)
		return 0;
	char why[100];
	regerror(code, out, why, sizeof(why));
	return tmt_fail(err, EINVAL, "%s", why);
}

int tmt_substitution_parse(const char *text, struct tmt_substitution *out, struct tmt_error *err)
{
	char delimiter = text[0] == 's' ? text[1] : '\0';
	if (!ispunct((unsigned char)delimiter) || delimiter == '\\')
		return tmt_fail(err, EINVAL, "it is not s/REGEX/TEXT/");
	text += 2;
	struct tmt_span pattern = take_field(&text, delimiter);
	out->replacement = take_field(&text, delimiter);
	if (!pattern.bytes || !out->replacement.bytes)
		return tmt_fail(err, EINVAL, "it lacks its last '%c'; a comma in it is written \\,",
				delimiter);
	if (text[strspn(text, "giI")])
		return tmt_fail(err, EINVAL, "only the flags g and i can follow its last '%c'",
				delimiter);
	out->is_global = strchr(text, 'g');
	TMT_TRY(compile(pattern, delimiter, strpbrk(text, "iI") ? REG_ICASE : 0, &out->regex, err));
	out->is_compiled = true;
	for (size_t i = 0; i < out->replacement.len; i++) {
		char escaped = out->replacement.bytes[i] == '\\' ? out->replacement.bytes[++i] : 0;
		if (isalpha((unsigned char)escaped))
			return tmt_fail(err, EINVAL, "its TEXT cannot have \\%c", escaped);
		if (isdigit((unsigned char)escaped) && (size_t)(escaped - '0') > out->regex.re_nsub)
			return tmt_fail(err, EINVAL, "its REGEX has no group for \\%c", escaped);
	}
	return 0;
}

void tmt_substitution_free(struct tmt_substitution *substitution)
{
	if (substitution->is_compiled)
		regfree(&substitution->regex);
}

static void add_replacement(struct tmt_buffer *out, struct tmt_span text, const char *subject,
			    const regmatch_t groups[static MAX_GROUPS])
{
	for (size_t i = 0; i < text.len; i++) {
		bool is_escaped = text.bytes[i] == '\\';
		char letter = text.bytes[i += is_escaped];
		if (is_escaped ? !isdigit((unsigned char)letter) : letter != '&') {
			tmt_buffer_add_byte(out, (uint8_t)letter);
			continue;
		}
		regmatch_t group = groups[is_escaped ? letter - '0' : 0];
		if (group.rm_so >= 0)
			tmt_buffer_add(out, subject + group.rm_so,
				       (size_t)(group.rm_eo - group.rm_so));
	}
}

bool tmt_substitution_apply(const struct tmt_substitution *substitution, struct tmt_span subject,
			    struct tmt_buffer *out)
{
	TMT_BUFFER(copy); /* sanitizers want a NUL behind it, though REG_STARTEND needs none */
	tmt_buffer_add_span(&copy, subject);
	const char *text = tmt_buffer_string(&copy);
	out->failed |= copy.failed;
	regoff_t len = copy.failed ? 0 : (regoff_t)subject.len, copied = 0;
	bool has_matched = false;
	for (regoff_t from = 0; from <= len && (substitution->is_global || !has_matched);) {
		regmatch_t groups[MAX_GROUPS] = { { from, len } };
		if (regexec(&substitution->regex, text, MAX_GROUPS, groups, REG_STARTEND) != 0)
			break;
		bool is_empty = groups->rm_so == groups->rm_eo;
		/* As in sed, an empty match right behind another match does not count. */
		if (!is_empty || !has_matched || groups->rm_so > copied) {
			tmt_buffer_add(out, text + copied, (size_t)(groups->rm_so - copied));
			add_replacement(out, substitution->replacement, text, groups);
			copied = groups->rm_eo;
			has_matched = true;
		}
		from = groups->rm_eo + is_empty;
	}
	tmt_buffer_add(out, text + copied, (size_t)(len - copied));
	return has_matched;
}
