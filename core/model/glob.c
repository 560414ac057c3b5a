#include "model/glob.h"

#include "model/name.h"

#include <fnmatch.h>

void tmt_glob_subject_free(struct tmt_glob_subject *subject)
{
	tmt_buffer_free(&subject->texts);
}

static void add_text(struct tmt_buffer *texts, struct tmt_span text)
{
	tmt_buffer_add_span(texts, text);
	tmt_buffer_add_byte(texts, '\0');
}

int tmt_glob_subject_set(struct tmt_glob_subject *subject, struct tmt_span file,
			 struct tmt_span name, struct tmt_span path, bool split_dots,
			 struct tmt_error *err)
{
	struct tmt_buffer *texts = &subject->texts;
	TMT_BUFFER(derived);
	if (!path.bytes) {
		struct tmt_name_cursor cursor = { name, split_dots, 0 };
		for (struct tmt_span component; tmt_name_next(&cursor, &component);) {
			if (derived.len > 0)
				tmt_buffer_add_byte(&derived, '/');
			tmt_name_add_escaped(&derived, component);
		}
		path = tmt_buffer_span(&derived);
	}
	texts->len = 0;
	texts->failed |= derived.failed;
	add_text(texts, path);
	/* A name that holds a NUL is matched by its path alone, where that is escaped. */
	if (!tmt_span_equal(name, path) && !tmt_span_has(name, '\0'))
		add_text(texts, name);
	if (file.bytes) {
		tmt_buffer_add_span(texts, file);
		tmt_buffer_add_byte(texts, '/');
		add_text(texts, path);
	}
	return tmt_buffer_check(texts, err);
}

static bool matches_text(const char *glob, const char *text)
{
	if (strcmp(glob, text) == 0 || fnmatch(glob, text, FNM_LEADING_DIR) == 0)
		return true;
	/* A shell completes a directory with a slash at its end. */
	if (!tmt_span_ends(tmt_span_of(glob), "/"))
		return false;
	TMT_BUFFER(contents);
	tmt_buffer_printf(&contents, "%s*", glob);
	return fnmatch(tmt_buffer_string(&contents), text, 0) == 0;
}

static bool matches(const char *glob, const struct tmt_buffer *texts)
{
	for (size_t at = 0; at < texts->len; at += strlen(texts->bytes + at) + 1)
		if (matches_text(glob, texts->bytes + at))
			return true;
	return strncmp(glob, "./", 2) == 0 && matches(glob + 2, texts);
}

bool tmt_globs_match(const char *const *globs, size_t count, const struct tmt_glob_subject *subject,
		     bool *has_matched)
{
	bool any = false;
	for (size_t i = 0; i < count; i++)
		if (matches(globs[i], &subject->texts))
			any = has_matched[i] = true;
	return any;
}
