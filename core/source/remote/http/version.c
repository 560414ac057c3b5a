#include "source/remote/http/version.h"

#include "base/digest.h"
#include "source/remote/text.h"

#include <stdio.h>

/* Takes a number that ends at the character in `end`, or with "" at the end of the text. */
static bool take_number(struct tmt_span *text, const char *end, uint64_t *out)
{
	struct tmt_span digits;
	return (tmt_take_until(text, end, &digits) || !*end) && tmt_span_to_u64(digits, out) &&
	       *out <= INT64_MAX;
}

/* Content-Range after its unit, or an absent span. */
static struct tmt_span range_text(struct tmt_span header)
{
	size_t len = strlen("bytes ");
	bool has_unit = header.len > len && strncasecmp(header.bytes, "bytes", len - 1) == 0;
	return has_unit ? tmt_span_trim(tmt_span_after(header, len)) : TMT_NO_SPAN;
}

static int read_range(const struct tmt_reply *reply, struct tmt_served_range *out,
		      struct tmt_error *err)
{
	struct tmt_span header = tmt_reply_header(reply, "Content-Range"),
			text = range_text(header);
	uint64_t last, announced = out->len;
	if (!text.bytes)
		return tmt_fail(err, EIO, "the server sends a part without saying which");
	out->version.size = TMT_UNKNOWN_SIZE;
	if (!take_number(&text, "-", &out->offset) || !take_number(&text, "/", &last) ||
	    !(tmt_span_is(text, "*") || take_number(&text, "", &out->version.size)) ||
	    last < out->offset || last >= tmt_min(out->version.size, INT64_MAX))
		return tmt_fail(err, EIO, "the server sends an unusable range, '%s'",
				TMT_SHOW(header));
	out->len = last - out->offset + 1;
	if (announced != TMT_UNKNOWN_SIZE && announced != out->len)
		return tmt_fail(err, EAGAIN, "the server sends %" PRIu64 " bytes as '%s'",
				announced, TMT_SHOW(header));
	return 0;
}

static void read_validators(const struct tmt_reply *reply, struct tmt_version *out)
{
	struct tmt_span etag = tmt_reply_header(reply, "ETag");
	out->modified = tmt_reply_time(reply, "Last-Modified");
	if (etag.len >= sizeof(out->etag) || tmt_span_has(etag, '\0') || tmt_span_has(etag, '\r'))
		snprintf(out->etag, sizeof(out->etag), "W/\"%" PRIx64 "\"",
			 tmt_hash(etag.bytes, etag.len, 0));
	else if (etag.len > 0)
		memcpy(out->etag, etag.bytes, etag.len);
}

int tmt_served_range_read(const struct tmt_reply *reply, uint64_t offset,
			  struct tmt_served_range *out, struct tmt_error *err)
{
	struct tmt_span range = range_text(tmt_reply_header(reply, "Content-Range"));
	/* A proxy that has passed an answer on may call it 203, and some call a part 200. */
	bool is_success = reply->status == 200 || reply->status == 203;
	*out = (struct tmt_served_range){ .is_whole = is_success && !range.bytes };
	read_validators(reply, &out->version);
	/* Servers answer 416 for an empty file, and some for a range that goes past the end. */
	if (reply->status == 416) {
		if (tmt_span_starts(range, "*/") &&
		    !take_number(&(struct tmt_span){ range.bytes + 2, range.len - 2 }, "",
				 &out->version.size))
			out->version.size = 0;
		return 0;
	}
	if (!tmt_span_to_u64(tmt_reply_header(reply, "Content-Length"), &out->len) ||
	    out->len > INT64_MAX)
		out->len = TMT_UNKNOWN_SIZE;
	out->version.size = out->len;
	if (out->is_whole)
		return 0;
	if (reply->status != 206 && !is_success)
		return tmt_fail(err, EIO, "the server answers HTTP %ld", reply->status);
	TMT_TRY(read_range(reply, out, err));
	if (out->offset > offset || out->offset + out->len <= offset)
		return tmt_fail(err, EAGAIN, "the server sends a range that was not asked for");
	return 0;
}

static bool has_strong_etag(const struct tmt_version *version)
{
	return *version->etag && strncmp(version->etag, "W/", 2) != 0;
}

/* nginx makes its ETag of the time, in whole seconds, and the size. */
static bool rests_on_time(const struct tmt_version *version)
{
	char start[32];
	snprintf(start, sizeof(start), "\"%" PRIx64 "-", (uint64_t)version->modified);
	return !has_strong_etag(version) || tmt_span_starts(tmt_span_of(version->etag), start);
}

bool tmt_version_is_unsettled(const struct tmt_version *version, const struct tmt_reply *reply)
{
	return version->modified && rests_on_time(version) &&
	       (tmt_reply_time(reply, "Date") ?: time(NULL)) == version->modified;
}

/* A weak ETag may stay the same when the bytes change. */
bool tmt_version_shows_changes(const struct tmt_version *version, const struct tmt_reply *reply)
{
	return (has_strong_etag(version) || version->modified) &&
	       !tmt_version_is_unsettled(version, reply);
}

bool tmt_version_is_unique(const struct tmt_version *version, const struct tmt_reply *reply)
{
	if (has_strong_etag(version))
		return !tmt_version_is_unsettled(version, reply);
	return version->modified && tmt_reply_time(reply, "Date") > version->modified;
}

bool tmt_version_equal(const struct tmt_version *a, const struct tmt_version *b)
{
	/* The copies behind one address may differ in their times. */
	return a->size == b->size && strcmp(a->etag, b->etag) == 0 &&
	       (has_strong_etag(a) || a->modified == b->modified);
}
