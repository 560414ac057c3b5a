#include "source/remote/http/reply.h"

#include "source/remote/http/libcurl.h"
#include "source/remote/text.h"

void tmt_reply_free(struct tmt_reply *reply)
{
	tmt_buffer_free(&reply->url);
	tmt_buffer_free(&reply->headers);
	tmt_buffer_free(&reply->location);
	tmt_buffer_free(&reply->error_body);
}

/* Takes the text up to the next separator that is not within "" or <>, and trims it. */
static struct tmt_span take_item(struct tmt_span *text, char separator)
{
	size_t len = 0;
	for (char closer = 0; len < text->len && (closer || text->bytes[len] != separator); len++)
		if (closer)
			closer = text->bytes[len] == closer ? '\0' : closer;
		else if (text->bytes[len] == '"' || text->bytes[len] == '<')
			closer = text->bytes[len] == '"' ? '"' : '>';
	struct tmt_span item = { text->bytes, len };
	*text = tmt_span_after(*text, len + (len < text->len));
	return tmt_span_trim(item);
}

static bool is_named(struct tmt_span found, const char *name)
{
	return found.len == strlen(name) && strncasecmp(found.bytes, name, found.len) == 0;
}

/* Advances `lines` past the next header of that name, and returns its value or an absent span. */
static struct tmt_span take_header(struct tmt_span *lines, const char *name)
{
	for (struct tmt_span line; tmt_take_until(lines, "\n", &line);)
		if (is_named(take_item(&line, ':'), name))
			return tmt_span_trim(line);
	return TMT_NO_SPAN;
}

struct tmt_span tmt_reply_header(const struct tmt_reply *reply, const char *name)
{
	struct tmt_span lines = tmt_buffer_span(&reply->headers);
	return take_header(&lines, name);
}

time_t tmt_reply_time(const struct tmt_reply *reply, const char *name)
{
	struct tmt_span value = tmt_reply_header(reply, name);
	time_t moment = value.bytes ? tmt_curl.getdate(TMT_SHOW(value), NULL) : 0;
	return moment > 0 ? moment : 0;
}

/* The members of a list are separated by commas, and may be spread over several headers. */
struct list {
	const char *name;
	struct tmt_span lines, value;
};

static bool next_member(struct list *list, struct tmt_span *member)
{
	while (list->value.len == 0)
		if (!(list->value = take_header(&list->lines, list->name)).bytes)
			return false;
	*member = take_item(&list->value, ',');
	return true;
}

/* The value, without quotes, of a parameter in a member like: "api";r=0;t=55 */
static struct tmt_span parameter(struct tmt_span member, const char *name)
{
	while (member.len > 0) {
		struct tmt_span value = take_item(&member, ';');
		if (!is_named(take_item(&value, '='), name))
			continue;
		value = tmt_span_trim(value);
		bool is_quoted = value.len >= 2 && *value.bytes == '"';
		return is_quoted ? (struct tmt_span){ value.bytes + 1, value.len - 2 } : value;
	}
	return TMT_NO_SPAN;
}

struct tmt_span tmt_reply_next_link(const struct tmt_reply *reply)
{
	struct list links = { .name = "Link", .lines = tmt_buffer_span(&reply->headers) };
	for (struct tmt_span link; next_member(&links, &link);) {
		struct tmt_span target = take_item(&link, ';');
		for (struct tmt_span relations = parameter(link, "rel"); relations.len > 0;)
			if (is_named(take_item(&relations, ' '), "next") && target.len >= 2)
				return (struct tmt_span){ target.bytes + 1, target.len - 2 };
	}
	return TMT_NO_SPAN;
}

uint64_t tmt_reply_retry_after(const struct tmt_reply *reply)
{
	uint64_t seconds;
	if (tmt_span_to_u64(tmt_reply_header(reply, "Retry-After"), &seconds))
		return seconds;
	time_t then = tmt_reply_time(reply, "Retry-After");
	time_t now = tmt_reply_time(reply, "Date") ?: time(NULL);
	return then > now ? (uint64_t)(then - now) : 0;
}

uint64_t tmt_reply_quota_reset(const struct tmt_reply *reply)
{
	struct list quotas = { .name = "RateLimit", .lines = tmt_buffer_span(&reply->headers) };
	uint64_t longest = 0, seconds;
	for (struct tmt_span quota; next_member(&quotas, &quota);)
		if (tmt_span_is(parameter(quota, "r"), "0") &&
		    tmt_span_to_u64(parameter(quota, "t"), &seconds))
			/* The server may have rounded down. */
			longest = tmt_max(longest, seconds + (seconds < UINT64_MAX));
	return longest;
}
