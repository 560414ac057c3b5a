#include "model/pipeline.h"

#include "base/json.h"
#include "model/attributes.h"
#include "model/name.h"
#include "model/side_file.h"

enum { MAX_COMPONENTS = 1024 };

const char *const tmt_pipeline_lists[] = { "model_index.json", "modular_model_index.json",
					   "modules.json", NULL };

/* A path that cannot be a folder of the model, such as "../x", names no component. */
static int add_component(struct tmt_buffer *out, struct tmt_span path, struct tmt_arena *arena,
			 struct tmt_error *err)
{
	TMT_BUFFER(clean);
	struct tmt_name_cursor cursor = { path, false, 0 };
	for (struct tmt_span name; tmt_name_next(&cursor, &name);) {
		if (tmt_span_is(name, "."))
			continue;
		if (tmt_side_file_check_path(name, err) < 0)
			return 0;
		tmt_buffer_add_span(&clean, name);
		tmt_buffer_add_byte(&clean, '/');
	}
	TMT_FOR_ITEMS(struct tmt_span, known, out)
		if (tmt_span_equal(*known, tmt_buffer_span(&clean)))
			return 0;
	if (TMT_ITEM_COUNT(out, struct tmt_span) == MAX_COMPONENTS)
		return tmt_malformed(err, "it lists more than %d components", MAX_COMPONENTS);
	struct tmt_span kept = tmt_arena_copy(arena, tmt_buffer_span(&clean));
	tmt_buffer_add(out, &kept, sizeof(kept));
	return clean.failed || !kept.bytes ? tmt_fail_memory(err) : tmt_buffer_check(out, err);
}

int tmt_pipeline_add_components(struct tmt_buffer *out, struct tmt_span text,
				struct tmt_arena *arena, struct tmt_error *err)
{
	TMT_BUFFER(parsed);
	TMT_TRY(tmt_json_parse_python(tmt_span_trim_text(text), &parsed, err));
	struct tmt_span list = tmt_buffer_span(&parsed), path;
	if (tmt_cbor_kind(list) == TMT_CBOR_ARRAY) {
		TMT_FOR_CBOR_ITEMS(module, list)
			if (tmt_cbor_kind(module) == TMT_CBOR_MAP &&
			    tmt_cbor_text(tmt_cbor_get(module, "path"), &path))
				TMT_TRY(add_component(out, path, arena, err));
		return 0;
	}
	/* diffusers gives each component's library and class. */
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(list);
	for (struct tmt_span value; tmt_attributes_next(&cursor, &path, &value);)
		if (tmt_cbor_kind(value) == TMT_CBOR_ARRAY && path.len > 0)
			TMT_TRY(add_component(out, path, arena, err));
	return 0;
}
