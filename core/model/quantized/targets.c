#include "model/quantized/targets.h"

static bool names_module(struct tmt_span group, struct tmt_span module)
{
	struct tmt_span name;
	TMT_FOR_CBOR_ITEMS(target, tmt_setting(group, "targets"))
		if (tmt_cbor_text(target, &name) && tmt_span_equal(name, module))
			return true;
	return false;
}

int tmt_targets_add_groups(struct tmt_buffer *out, const struct tmt_quantization *config,
			   struct tmt_span stem, struct tmt_error *err)
{
	struct tmt_span groups = tmt_quantization_get(config, "config_groups");
	struct tmt_span module = tmt_span_after(stem, tmt_min(config->folder.len, stem.len));
	module.len -= tmt_span_ends(module, ".");
	for (int takes_all = 0; takes_all <= 1 && out->len == 0; takes_all++)
		TMT_FOR_CBOR_PAIRS(name, group, groups)
			if (tmt_setting(group, "weights").bytes &&
			    (takes_all || names_module(group, module)))
				tmt_buffer_add(out, &group, sizeof(group));
	return tmt_buffer_check(out, err);
}
