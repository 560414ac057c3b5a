/* The command info: describes a model from its headers and its config.json. */
#include "cli/info.h"

#include "cli/command.h"
#include "cli/report.h"
#include "edit/attribute_type.h"
#include "format/gguf/types.h"
#include "messages.h"
#include "model/attributes.h"
#include "open/states.h"

static void info_free(struct info *info)
{
	tmt_description_free(&info->description);
	tmt_buffer_free(&info->attributes);
	tmt_history_free(&info->history);
	tmt_arena_free(&info->arena);
}

/* As user.tensor.type has it, except that an array which GGUF holds says what its members are. */
static struct tmt_span type_name(struct tmt_span recorded, struct tmt_span value,
				 struct tmt_arena *arena)
{
	TMT_BUFFER(made);
	struct tmt_span name = TMT_SPAN("[array]");
	if (tmt_cbor_kind(value) != TMT_CBOR_ARRAY || !tmt_gguf_holds(value)) {
		tmt_attribute_add_type_name(&made, value, recorded);
		name = tmt_buffer_span(&made);
	} else if (recorded.bytes) {
		tmt_cbor_text(recorded, &name);
	} else {
		tmt_gguf_add_suggested_type(&made, value);
		tmt_cbor_text(made.failed ? TMT_NO_SPAN : tmt_buffer_span(&made), &name);
	}
	return made.failed ? TMT_NO_SPAN : tmt_arena_copy(arena, name);
}

static int list_attributes(struct info *info, struct tmt_error *err)
{
	TMT_ATTRIBUTE_INDEX(types);
	TMT_TRY(tmt_attribute_index_build(&types, tmt_model_attribute_types(info->model), err));
	struct tmt_cbor_cursor cursor = tmt_cbor_enter(info->model->attributes);
	for (struct info_attribute found; tmt_attributes_next(&cursor, &found.key, &found.value);) {
		if (tmt_span_is(found.key, TMT_GGUF_TYPES_KEY))
			continue;
		found.type = type_name(tmt_attribute_index_get(&types, found.key), found.value,
				       &info->arena);
		info->attributes.failed |= !found.type.bytes;
		tmt_buffer_add(&info->attributes, &found, sizeof(found));
	}
	return tmt_buffer_check(&info->attributes, err);
}

int command_info(struct invocation *invocation, struct tmt_error *err)
{
	TMT_BATCH(batch);
	TMT_BUFFER(text);
	const struct tmt_container *container;
	TMT_TRY(tmt_batch_open_model(&batch, invocation->operands[0], &invocation->options,
				     &container, err));
	TMT_TRY(tmt_batch_check_globs(&batch, 1, err));
	TMT_CLEANUP(info_free)
	struct info info = { container->model, .totals = tmt_totals_of(container->model) };
	TMT_TRY(tmt_describe(container, &info.description, err));
	TMT_TRY(list_attributes(&info, err));
	TMT_TRY(tmt_states_list(container, &info.history, err));
	(invocation->as_json ? info_add_json : info_add_text)(&text, &info);
	return messages_output_buffer(&text, err);
}
