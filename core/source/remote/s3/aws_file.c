#include "source/remote/s3/aws_file.h"

#include "source/environment.h"
#include "source/remote/text.h"

#include <ctype.h>

/* A heading has an entry of its own, with an empty key. */
struct entry {
	const char *heading;	 /* all that is between the brackets */
	const char *kind, *name; /* its words, if it has two; else NULL */
	const char *key, *value;
};

struct parser {
	struct tmt_aws_file *file;
	struct entry section;
	/* The key whose value may go on in the next line, or an absent span. */
	struct tmt_span key;
	size_t indent;
	struct tmt_buffer value;
};

static int take_word(struct tmt_span *line, struct tmt_buffer *word, struct tmt_error *err)
{
	char quote = 0;
	const char *at = line->bytes, *end = at + line->len;
	for (; at < end && (quote || !isspace((uint8_t)*at)); at++)
		if (*at == '\\' && at + 1 < end &&
		    (!quote || (quote == '"' && (at[1] == '"' || at[1] == '\\'))))
			tmt_buffer_add_byte(word, (uint8_t) * ++at);
		else if (quote ? *at == quote : *at == '"' || *at == '\'')
			quote = quote ? '\0' : *at;
		else
			tmt_buffer_add_byte(word, (uint8_t)*at);
	*line = tmt_span_after(*line, (size_t)(at - line->bytes));
	return quote ? tmt_fail(err, EINVAL, "a quote is not closed") : tmt_buffer_check(word, err);
}

int tmt_aws_split_words(struct tmt_span line, struct tmt_arena *arena, struct tmt_buffer *words,
			struct tmt_error *err)
{
	while (line.len > 0) {
		if (isspace((uint8_t)*line.bytes)) {
			line = tmt_span_after(line, 1);
			continue;
		}
		TMT_BUFFER(word);
		TMT_TRY(take_word(&line, &word, err));
		const char *kept = tmt_arena_copy(arena, tmt_buffer_span(&word)).bytes;
		tmt_buffer_add(words, &kept, sizeof(kept));
		words->failed |= !kept;
	}
	tmt_buffer_add(words, &(char *){ NULL }, sizeof(char *));
	return tmt_buffer_check(words, err);
}

static void add_entry(struct parser *parser, struct tmt_span parent, struct tmt_span key,
		      struct tmt_span value)
{
	struct tmt_aws_file *file = parser->file;
	struct entry entry = parser->section;
	/* A parent that is too long for any key of ours need not be kept whole. */
	entry.key = tmt_arena_printf(&file->arena, "%.*s%s%.*s", (int)tmt_min(parent.len, 16),
				     parent.bytes, parent.len ? "." : "", (int)key.len, key.bytes);
	entry.value = tmt_arena_copy(&file->arena, tmt_span_trim(value)).bytes;
	tmt_buffer_add(&file->entries, &entry, sizeof(entry));
	file->entries.failed |= !entry.heading || !entry.key || !entry.value;
}

static void end_value(struct parser *parser)
{
	struct tmt_span value = tmt_buffer_span(&parser->value), line, key;
	if (parser->key.bytes && !tmt_span_starts(value, "\n"))
		add_entry(parser, TMT_SPAN(""), parser->key, value);
	else
		while (value.len > 0) {
			tmt_take_until(&value, "\n", &line);
			if (tmt_take_until(&line, "=", &key))
				add_entry(parser, parser->key, tmt_span_trim(key), line);
		}
	parser->key = TMT_NO_SPAN;
	parser->value.len = 0;
}

static void begin_section(struct parser *parser, struct tmt_span heading)
{
	TMT_BUFFER(words);
	struct tmt_error ignored;
	struct tmt_arena *arena = &parser->file->arena;
	parser->section = (struct entry){ .heading = tmt_arena_copy(arena, heading).bytes };
	if (tmt_aws_split_words(heading, arena, &words, &ignored) == 0 &&
	    TMT_ITEM_COUNT(&words, char *) == 3) {
		parser->section.kind = TMT_ITEMS(&words, char *)[0];
		parser->section.name = TMT_ITEMS(&words, char *)[1];
	}
	add_entry(parser, TMT_SPAN(""), TMT_SPAN(""), TMT_SPAN(""));
}

static void parse_line(struct parser *parser, struct tmt_span whole)
{
	struct tmt_span line = tmt_span_trim(whole), key;
	if (line.len == 0 || *line.bytes == '#' || *line.bytes == ';')
		return;
	size_t indent = (size_t)(line.bytes - whole.bytes);
	if (parser->key.bytes && indent > parser->indent) {
		tmt_buffer_add_byte(&parser->value, '\n');
		tmt_buffer_add_span(&parser->value, line);
		return;
	}
	end_value(parser);
	const char *bracket = memrchr(line.bytes, ']', line.len);
	if (*line.bytes == '[' && bracket) {
		begin_section(parser,
			      tmt_span_trim((struct tmt_span){
				      line.bytes + 1, (size_t)(bracket - line.bytes - 1) }));
	} else if (tmt_take_until(&line, "=:", &key)) {
		parser->key = tmt_span_trim(key);
		parser->indent = indent;
		tmt_buffer_add_span(&parser->value, tmt_span_trim(line));
	}
}

int tmt_aws_file_read(const char *path, struct tmt_aws_file *out, struct tmt_error *err)
{
	TMT_BUFFER(text);
	TMT_TRY(tmt_read_settings(path, &text, err));
	struct parser parser = { .file = out, .section.heading = "" };
	for (struct tmt_span line, rest = tmt_span_trim_text(tmt_buffer_span(&text));
	     rest.len > 0;) {
		tmt_take_until(&rest, "\r\n", &line);
		parse_line(&parser, line);
	}
	end_value(&parser);
	out->entries.failed |= parser.value.failed;
	tmt_buffer_free(&parser.value);
	return tmt_buffer_check(&out->entries, err);
}

void tmt_aws_file_free(struct tmt_aws_file *file)
{
	tmt_buffer_free(&file->entries);
	tmt_arena_free(&file->arena);
}

static bool has_heading(const struct entry *entry, struct tmt_aws_section section)
{
	if (section.kind && entry->kind)
		return strcmp(entry->kind, section.kind) == 0 &&
		       strcmp(entry->name, section.name) == 0;
	/* The default profile needs no "profile" before its name. */
	return strcmp(entry->heading, section.name) == 0 &&
	       (!section.kind ||
		(strcmp(section.kind, "profile") == 0 && strcmp(section.name, "default") == 0));
}

/* A later section replaces an earlier one, so that keys of the two are never combined. */
static const struct entry *find(struct tmt_aws_section section, const char *key)
{
	const struct entry *entries = TMT_ITEMS(&section.file->entries, struct entry),
			   *found = NULL;
	bool is_within = false;
	for (size_t i = 0; i < TMT_ITEM_COUNT(&section.file->entries, struct entry); i++) {
		if (i == 0 || entries[i].heading != entries[i - 1].heading) {
			is_within = has_heading(&entries[i], section);
			found = is_within ? NULL : found;
		}
		if (is_within && strcasecmp(entries[i].key, key) == 0)
			found = &entries[i];
	}
	return found;
}

bool tmt_aws_section_exists(struct tmt_aws_section section)
{
	return find(section, "");
}

const char *tmt_aws_section_get(struct tmt_aws_section section, const char *key)
{
	const struct entry *found = find(section, key);
	/* Every section inherits from one that is called DEFAULT in capitals. */
	if (!found && tmt_aws_section_exists(section))
		found = find((struct tmt_aws_section){ section.file, NULL, "DEFAULT" }, key);
	return found && *found->value ? found->value : NULL;
}
