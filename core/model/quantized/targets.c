#include "model/quantized/targets.h"

#include "base/cbor_write.h"
#include "model/lora/pattern.h"

enum closeness { NO_MATCH, PERHAPS, BY_EXPRESSION, BY_NAME };

/* These return an enum closeness, or a negative errno. */

static int match_expression(struct tmt_span expression, struct tmt_span module,
			    struct tmt_error *err)
{
	TMT_BUFFER(key);
	TMT_BUFFER(map);
	tmt_buffer_printf(&key, "^%.*s.*", (int)expression.len, expression.bytes);
	tmt_cbor_add_head(&map, TMT_CBOR_MAP, 1);
	tmt_cbor_add_text(&map, tmt_buffer_span(&key));
	tmt_cbor_add_uint(&map, BY_EXPRESSION);
	if (key.failed || map.failed)
		return tmt_fail_memory(err);
	TMT_CLEANUP(tmt_patterns_free) struct tmt_patterns patterns = { 0 };
	double closeness = NO_MATCH;
	int rc = tmt_patterns_read(tmt_buffer_span(&map), &patterns, err);
	if (rc == 0)
		rc = tmt_patterns_find(&patterns, module, &closeness, err);
	return rc == -ENOMEM ? rc : rc < 0 ? PERHAPS : (int)closeness;
}

static int match_group(struct tmt_span group, struct tmt_span module, struct tmt_error *err)
{
	int best = NO_MATCH;
	TMT_FOR_CBOR_ITEMS(item, tmt_cbor_get(group, "targets")) {
		struct tmt_span target = TMT_SPAN("");
		tmt_cbor_text(item, &target);
		int found = tmt_span_has(target, '.') ? NO_MATCH : PERHAPS;
		if (tmt_span_equal(target, module))
			found = BY_NAME;
		else if (tmt_span_starts(target, "re:"))
			found = match_expression(tmt_span_after(target, strlen("re:")), module,
						 err);
		TMT_TRY(found);
		best = found > best ? found : best;
	}
	return best;
}

int tmt_targets_narrow(struct tmt_buffer *groups, struct tmt_span module, struct tmt_error *err)
{
	int best = NO_MATCH;
	size_t kept = 0;
	TMT_FOR_ITEMS(struct tmt_span, group, groups) {
		int found = match_group(*group, module, err);
		TMT_TRY(found);
		if (found > best)
			kept = 0;
		if (found >= best) {
			best = found;
			TMT_ITEMS(groups, struct tmt_span)[kept++] = *group;
		}
	}
	groups->len = kept * sizeof(struct tmt_span);
	return 0;
}
