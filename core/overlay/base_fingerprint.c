#include "overlay/base_fingerprint.h"

#include "base/log.h"
#include "base/units.h"

/* Reading more than this takes long enough to be announced. */
#define ANNOUNCE_ABOVE (2 * (uint64_t)TMT_GIB)

static bool is_quick(struct tmt_hash_cost cost)
{
	return cost.bytes <= TMT_SAMPLED_WHOLE_UP_TO;
}

bool tmt_fingerprint_needs_hashing(const struct tmt_fingerprint *fingerprint)
{
	struct tmt_hash_cost cost = tmt_base_hash_cost(fingerprint->tensors);
	return !*fingerprint->content.text && (is_quick(cost) || !cost.needs_server);
}

static int hash_content(struct tmt_fingerprint *fingerprint, struct tmt_error *err)
{
	return tmt_base_hash_content(fingerprint->runtime, fingerprint->tensors, NULL,
				     &fingerprint->content, err);
}

/* Accepts a base whose files are not the recorded ones. A writable overlay will record these. */
static int take_from_base(struct tmt_fingerprint *fingerprint, const struct tmt_model *base,
			  struct tmt_error *err)
{
	if (!fingerprint->is_writable)
		return 0;
	fingerprint->due = TMT_RECORD_NOW;
	if (!*fingerprint->content.text && is_quick(tmt_base_hash_cost(fingerprint->tensors)))
		TMT_TRY(hash_content(fingerprint, err));
	return tmt_base_samples_take(fingerprint->runtime, base, &fingerprint->samples, err);
}

static bool has_same_list(const struct tmt_fingerprint *fingerprint, struct tmt_span recorded)
{
	return tmt_cbor_text_is(tmt_cbor_get(recorded, "list"), fingerprint->list.text);
}

/* Accepts a base whose files are unchanged, so that what is recorded still holds. */
static int take_from_record(struct tmt_fingerprint *fingerprint, struct tmt_span recorded,
			    struct tmt_error *err)
{
	struct tmt_span content;
	/* Another release may find other tensors in the same files; then they are hashed again. */
	if (has_same_list(fingerprint, recorded) &&
	    tmt_cbor_text(tmt_cbor_get(recorded, "content"), &content) &&
	    content.len < sizeof(fingerprint->content.text))
		memcpy(fingerprint->content.text, content.bytes, content.len);
	tmt_buffer_add_span(&fingerprint->samples, recorded);
	return tmt_buffer_check(&fingerprint->samples, err);
}

/* Compares the hash of the base's tensors. If the samples differ, `difference` says how; else it is
 * NULL. */
static int match_by_content(struct tmt_fingerprint *fingerprint, const struct tmt_model *base,
			    struct tmt_span recorded, const char *difference, struct tmt_error *err)
{
	struct tmt_span content = tmt_cbor_get(recorded, "content");
	bool may_match = has_same_list(fingerprint, recorded);
	if (may_match && content.bytes && tmt_fingerprint_needs_hashing(fingerprint)) {
		uint64_t bytes = tmt_base_hash_cost(fingerprint->tensors).bytes;
		if (bytes > ANNOUNCE_ABOVE)
			tmt_log(TMT_WARNING,
				"the overlay's base was moved or changed; reading its %s to compare it",
				TMT_SHOW_SIZE(bytes));
		TMT_TRY(hash_content(fingerprint, err));
		if (tmt_cbor_text_is(content, fingerprint->content.text))
			return take_from_base(fingerprint, base, err);
	} else if (may_match && !difference) {
		return tmt_fail(err, EINVAL,
				"its base was moved or changed, and %s; if this is the same model, "
				"mount it once with '-o rebase'",
				content.bytes ? "it would have to be downloaded to be compared" :
						"no hash of it had been recorded");
	}
	return tmt_fail(err, EINVAL, "%s; '-o rebase' moves it onto this one",
			difference ?: "it was made for another base, with other content");
}

int tmt_fingerprint_match(struct tmt_fingerprint *fingerprint, const struct tmt_model *base,
			  struct tmt_span recorded, uint64_t version, struct tmt_error *err)
{
	uint64_t stamp, size;
	fingerprint->stamp = tmt_base_stamp(base);
	TMT_TRY(tmt_base_hash_list(fingerprint->tensors, &fingerprint->list, err));
	if (version == 0)
		return take_from_base(fingerprint, base, err);
	if (fingerprint->stamp && tmt_cbor_uint(tmt_cbor_get(recorded, "stamp"), &stamp) &&
	    stamp == fingerprint->stamp)
		return take_from_record(fingerprint, recorded, err);

	struct tmt_error difference;
	int rc = tmt_base_samples_check(fingerprint->runtime, base, recorded, &difference);
	if (rc < 0 && rc != -EINVAL)
		return tmt_fail(err, -rc, "%s", difference.text);
	bool samples_match = rc == 0;
	if (fingerprint->rebases) {
		fingerprint->is_other_base = !samples_match;
		fingerprint->may_have_other_types =
			!samples_match && !has_same_list(fingerprint, recorded);
		return take_from_base(fingerprint, base, err);
	}
	if (samples_match && version == 1) {
		fingerprint->due = TMT_RECORD_AT_EDIT;
		return take_from_record(fingerprint, recorded, err);
	}
	if (samples_match && tmt_cbor_uint(tmt_cbor_get(recorded, "size"), &size) &&
	    size <= TMT_SAMPLED_WHOLE_UP_TO)
		return take_from_record(fingerprint, recorded, err);
	return match_by_content(fingerprint, base, recorded, samples_match ? NULL : difference.text,
				err);
}

void tmt_fingerprint_encode(const struct tmt_fingerprint *fingerprint, struct tmt_buffer *out)
{
	TMT_CBOR_MAP(map);
	tmt_cbor_map_copy_others(&map, tmt_buffer_span(&fingerprint->samples),
				 (const char *const[]){ "stamp", "list", "content", NULL });
	if (fingerprint->stamp)
		tmt_cbor_add_uint(tmt_cbor_map_key(&map, TMT_SPAN("stamp")), fingerprint->stamp);
	tmt_cbor_add_text(tmt_cbor_map_key(&map, TMT_SPAN("list")),
			  tmt_span_of(fingerprint->list.text));
	if (*fingerprint->content.text)
		tmt_cbor_add_text(tmt_cbor_map_key(&map, TMT_SPAN("content")),
				  tmt_span_of(fingerprint->content.text));
	tmt_cbor_map_finish(&map, out);
}
