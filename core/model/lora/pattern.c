#include "model/lora/pattern.h"

#include <ctype.h>
#include <math.h>
#include <regex.h>

/* glibc's compiler needs time and memory that grow steeply with anchors and with repeated groups,
 * and an adapter may be a stranger's. */
enum { MAX_EXPRESSIONS = 1000, MAX_COST = 1000, MAX_DEPTH = 4, MAX_ANCHORS = 8, MAX_REPEAT = 20 };
enum { MAX_COST_OF_ALL = 50 * 1000 };

struct entry {
	struct tmt_span key;
	double value;
	regex_t *regex; /* NULL for a key of letters, digits and dots, as most are */
};

/* Turns Python's syntax into POSIX's. */
struct translator {
	const char *at, *end;
	struct tmt_buffer *out;
	unsigned depth, anchors;
	size_t cost; /* about the length with counted repeats written out */
	enum { NOTHING, SINGLE, GROUP } repeatable;
};

bool tmt_lora_number(struct tmt_span item, double *out)
{
	enum tmt_cbor_kind kind = tmt_cbor_kind(item);
	if (kind != TMT_CBOR_UINT && kind != TMT_CBOR_NEGATIVE && kind != TMT_CBOR_FLOAT)
		return false;
	*out = tmt_cbor_number(item);
	return isfinite(*out);
}

static bool is_one_of(char byte, const char *set)
{
	return byte && strchr(set, byte);
}

static bool is_word(char byte)
{
	return byte == '_' || ((unsigned char)byte < 0x80 && isalnum((unsigned char)byte));
}

static bool take(struct translator *from, const char *text)
{
	if (!tmt_span_starts((struct tmt_span){ from->at, (size_t)(from->end - from->at) }, text))
		return false;
	from->at += strlen(text);
	return true;
}

static bool add_set(struct translator *from)
{
	tmt_buffer_add_string(from->out, take(from, "^") ? "[^" : "[");
	for (const char *start = from->at; from->at < from->end;) {
		if (take(from, "]")) {
			tmt_buffer_add_byte(from->out, ']');
			return from->at > start + 1;
		}
		if (take(from, "\\d"))
			tmt_buffer_add_string(from->out, "[:digit:]");
		else if (take(from, "\\w"))
			tmt_buffer_add_string(from->out, "[:alnum:]_");
		else if (take(from, "\\."))
			tmt_buffer_add_byte(from->out, '.');
		else if (is_word(*from->at) || is_one_of(*from->at, ".-|,"))
			tmt_buffer_add_byte(from->out, (unsigned char)*from->at++);
		else
			return false;
	}
	return false;
}

static bool add_escape(struct translator *from)
{
	static const char *const classes[][2] = {
		{ "d", "[0-9]" },
		{ "D", "[^0-9]" },
		{ "w", "[[:alnum:]_]" },
		{ "W", "[^[:alnum:]_]" },
		{ "-", "-" },
		{ "_", "_" },
		{ "/", "/" },
		{ ".", "\\." },
	};
	for (size_t i = 0; i < TMT_COUNT(classes); i++)
		if (take(from, classes[i][0])) {
			tmt_buffer_add_string(from->out, classes[i][1]);
			return true;
		}
	return false;
}

/* What follows "{". */
static bool add_count(struct translator *from)
{
	const char *start = from->at;
	for (unsigned count = 0; !take(from, "}");) {
		if (take(from, ","))
			count = 0;
		else if (from->at < from->end && is_one_of(*from->at, "0123456789"))
			count = 10 * count + (unsigned)(*from->at++ - '0');
		else
			return false;
		if (count > MAX_REPEAT)
			return false;
	}
	tmt_buffer_add(from->out, start, (size_t)(from->at - start));
	from->cost += (size_t)MAX_REPEAT * MAX_REPEAT / 2;
	return true;
}

static bool translate_next(struct translator *from)
{
	char byte = *from->at++;
	bool was_single = from->repeatable == SINGLE, was_group = from->repeatable == GROUP;
	from->repeatable = is_one_of(byte, "(|^$*+?{") ? NOTHING : byte == ')' ? GROUP : SINGLE;
	from->cost++;
	if (byte == '[')
		return add_set(from);
	if (byte == '\\')
		return add_escape(from);
	tmt_buffer_add_byte(from->out, (unsigned char)byte);
	if (byte == '(') {
		take(from, "?:");
		return ++from->depth <= MAX_DEPTH;
	}
	if (byte == ')')
		return from->depth-- > 0;
	if (is_one_of(byte, "^$"))
		return from->depth == 0 && ++from->anchors <= MAX_ANCHORS;
	if (!is_one_of(byte, "*+?{"))
		return is_word(byte) || is_one_of(byte, ".|-/");
	bool is_allowed =
		(was_single || (was_group && byte == '?')) && (byte != '{' || add_count(from));
	/* A lazy repeat matches the same names as a greedy one. */
	take(from, "?");
	from->cost += MAX_COST / 20;
	return is_allowed;
}

static int compile(struct entry *entry, size_t *cost_of_all, struct tmt_error *err)
{
	TMT_BUFFER(posix);
	struct translator from = { entry->key.bytes, entry->key.bytes + entry->key.len,
				   .out = &posix };
	bool is_understood = entry->key.len <= MAX_COST;
	tmt_buffer_add_string(&posix, "^(.*\\.)?(");
	while (is_understood && from.at < from.end)
		is_understood = translate_next(&from);
	tmt_buffer_add_string(&posix, ")$");
	const char *text = tmt_buffer_string(&posix);
	TMT_AUTOFREE regex_t *regex = malloc(sizeof(*regex));
	if (!regex || posix.failed)
		return tmt_fail_memory(err);
	if ((*cost_of_all += tmt_max(from.cost, MAX_COST_OF_ALL / MAX_EXPRESSIONS)) >
	    MAX_COST_OF_ALL)
		return tmt_fail(err, EFBIG, "it has too many regular expressions");
	if (!is_understood || from.depth > 0 || from.cost > MAX_COST ||
	    regcomp(regex, text, REG_EXTENDED | REG_NOSUB) != 0)
		return tmt_fail(err, ENOTSUP, "the regular expression '%s' is not supported",
				TMT_SHOW(entry->key));
	entry->regex = TMT_TAKE(regex);
	return 0;
}

static bool is_plain(struct tmt_span key)
{
	for (size_t i = 0; i < key.len; i++)
		if (!is_word(key.bytes[i]) && key.bytes[i] != '.')
			return false;
	return true;
}

int tmt_patterns_read(struct tmt_span map, struct tmt_patterns *out, struct tmt_error *err)
{
	size_t cost = 0;
	TMT_FOR_CBOR_PAIRS(key, value, map) {
		struct entry *entry = tmt_buffer_extend(&out->entries, sizeof(*entry));
		if (!entry)
			return tmt_fail_memory(err);
		*entry = (struct entry){ 0 };
		if (!tmt_cbor_text(key, &entry->key) || !tmt_lora_number(value, &entry->value))
			return tmt_malformed(err, "'%s' is not given a number",
					     TMT_SHOW(entry->key));
		if (!is_plain(entry->key))
			TMT_TRY(compile(entry, &cost, err));
	}
	return 0;
}

void tmt_patterns_free(struct tmt_patterns *patterns)
{
	TMT_FOR_ITEMS(struct entry, entry, &patterns->entries) {
		if (entry->regex)
			regfree(entry->regex);
		free(entry->regex);
	}
	tmt_buffer_free(&patterns->entries);
}

static bool matches_plain(struct tmt_span key, struct tmt_span module)
{
	if (key.len > module.len)
		return false;
	size_t start = module.len - key.len;
	if (start > 0 && module.bytes[start - 1] != '.')
		return false;
	for (size_t i = 0; i < key.len; i++)
		if (key.bytes[i] != '.' && key.bytes[i] != module.bytes[start + i])
			return false;
	return true;
}

int tmt_patterns_find(const struct tmt_patterns *patterns, struct tmt_span module, double *value,
		      struct tmt_error *err)
{
	TMT_BUFFER(copy);
	tmt_buffer_add_span(&copy, module);
	const char *path = tmt_buffer_string(&copy);
	TMT_TRY(tmt_buffer_check(&copy, err));
	const struct entry *found = NULL;
	TMT_FOR_ITEMS(const struct entry, entry, &patterns->entries) {
		/* In Python, a repeated key keeps its first place and its last value. */
		int rc = found	      ? !tmt_span_equal(entry->key, found->key) :
			 entry->regex ? regexec(entry->regex, path, 0, NULL, 0) :
					!matches_plain(entry->key, module);
		if (rc == REG_ESPACE)
			return tmt_fail_memory(err);
		if (rc == 0)
			*value = (found = entry)->value;
	}
	return 0;
}
