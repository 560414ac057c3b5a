#include "model/name.h"

static bool is_dot_entry(struct tmt_span component)
{
	return tmt_span_is(component, ".") || tmt_span_is(component, "..");
}

static size_t length_until(struct tmt_span text, char separator, char other_separator)
{
	size_t len = 0;
	while (len < text.len && text.bytes[len] != separator && text.bytes[len] != other_separator)
		len++;
	return len;
}

bool tmt_name_next(struct tmt_name_cursor *cursor, struct tmt_span *component)
{
	for (; cursor->at < cursor->name.len; cursor->at++) {
		struct tmt_span rest = tmt_span_after(cursor->name, cursor->at);
		*component = (struct tmt_span){
			rest.bytes,
			length_until(rest, '/', cursor->split_dots ? '.' : '/'),
		};
		/* "." and ".." between slashes are names, even where dots separate. */
		if (component->len == 0 && (cursor->at == 0 || rest.bytes[-1] == '/')) {
			struct tmt_span whole = { rest.bytes, length_until(rest, '/', '/') };
			if (is_dot_entry(whole))
				*component = whole;
		}
		if (component->len > 0) {
			cursor->at += component->len;
			return true;
		}
	}
	return false;
}

bool tmt_name_at_end(struct tmt_name_cursor cursor)
{
	struct tmt_span component;
	return !tmt_name_next(&cursor, &component);
}

void tmt_name_add_escaped(struct tmt_buffer *out, struct tmt_span component)
{
	if (is_dot_entry(component)) {
		tmt_buffer_add_string(out, component.len == 1 ? "%2E" : "%2E%2E");
		return;
	}
	/* A tensor's name has been split at its slashes, but a part's or an attribute's has not. */
	while (tmt_span_has(component, '/')) {
		size_t len = length_until(component, '/', '/');
		tmt_buffer_add_escaped(out, (struct tmt_span){ component.bytes, len });
		tmt_buffer_add_string(out, "%2F");
		component = tmt_span_after(component, len + 1);
	}
	tmt_buffer_add_escaped(out, component);
}

const void *tmt_name_search(const struct tmt_buffer *sorted, size_t item_size, struct tmt_span name)
{
	size_t low = 0, count = sorted->len / item_size;
	for (size_t high = count; low < high;) {
		size_t middle = low + (high - low) / 2;
		const struct tmt_span *item = (const void *)(sorted->bytes + middle * item_size);
		if (tmt_span_compare(*item, name) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < count ? sorted->bytes + low * item_size : NULL;
}
