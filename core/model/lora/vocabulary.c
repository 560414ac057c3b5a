#include "model/lora/vocabulary.h"

#include "base/json_edit.h"
#include "base/log.h"
#include "model/side_file.h"

#include <stdio.h>

#define TIE_KEY "tie_word_embeddings"

static const char *const embedding_names[] = {
	"shared.weight",   "embed_tokens.weight",   "wte.weight",	   "word_embeddings.weight",
	"embed_in.weight", "tok_embeddings.weight", "tokens_embed.weight",
};

/* By model_type, where it is not lm_head. */
static const char *const head_names[][2] = {
	{ "gpt_neox", "embed_out.weight" },
	{ "gpt_neox_japanese", "embed_out.weight" },
	{ "biogpt", "output_projection.weight" },
	{ "trocr", "output_projection.weight" },
	{ "rwkv", "head.weight" },
	{ "whisper", "proj_out.weight" },
};

static struct tmt_tensor *at(const struct tmt_lora_base *base, size_t index)
{
	return tmt_model_at(base->model, index);
}

static bool is_flag(struct tmt_span value, uint8_t wanted)
{
	return value.bytes && (uint8_t)value.bytes[0] == wanted;
}

static struct tmt_span head_name(const struct tmt_lora_base *base, size_t embedding)
{
	for (size_t i = 0; i < TMT_COUNT(head_names); i++)
		if (tmt_cbor_text_is(tmt_cbor_get(base->config, "model_type"), head_names[i][0]))
			return tmt_span_of(head_names[i][1]);
	return tmt_span_starts(at(base, embedding)->key, "language_model.model.") ?
		       TMT_SPAN("language_model.lm_head.weight") :
		       TMT_SPAN("lm_head.weight");
}

/* By its usual name, or else as the only matrix with a row for each token. */
static size_t find_embedding(const struct tmt_lora_base *base)
{
	size_t found = TMT_NO_TENSOR, count = 0;
	TMT_FOR_ARRAY(name, embedding_names)
		if (tmt_lora_base_count_ending(base, tmt_span_of(*name), 0, &found) == 1 &&
		    at(base, found)->rank == 2)
			return found;
	uint64_t size;
	if (!tmt_cbor_uint(tmt_lora_base_setting(base, "vocab_size"), &size))
		return TMT_NO_TENSOR;
	for (size_t i = 0; i < tmt_model_count(base->model); i++)
		if (at(base, i)->rank == 2 && at(base, i)->shape[0] == size &&
		    !tmt_span_ends(at(base, i)->key, "head.weight")) {
			found = i;
			count++;
		}
	return count == 1 ? found : TMT_NO_TENSOR;
}

static bool has_architecture(const struct tmt_lora_base *base, const char *const *endings)
{
	struct tmt_span name;
	TMT_FOR_CBOR_ITEMS(item, tmt_cbor_get(base->config, "architectures"))
		for (const char *const *end = endings; *end && tmt_cbor_text(item, &name); end++)
			if (tmt_span_ends(name, *end))
				return true;
	return false;
}

/* Whether the model that was trained has a head, though the adapter leaves it alone. */
static bool implies_head(const struct tmt_lora_base *base, const struct tmt_lora_config *config)
{
	if (tmt_cbor_kind(config->task) == TMT_CBOR_TEXT)
		return base->config.bytes && (tmt_cbor_text_is(config->task, "CAUSAL_LM") ||
					      tmt_cbor_text_is(config->task, "SEQ_2_SEQ_LM"));
	return has_architecture(
		base, TMT_WORDS("LM", "LMHeadModel", "ForConditionalGeneration", "ForPreTraining"));
}

/* These tie more than two matrices, or compute otherwise once they are untied. */
static bool has_other_ties(const struct tmt_lora_base *base)
{
	size_t index;
	return is_flag(tmt_cbor_get(base->config, "is_encoder_decoder"), TMT_CBOR_TRUE) ||
	       has_architecture(base, TMT_WORDS("ForMaskedLM", "ForPreTraining")) ||
	       tmt_lora_base_count_ending(base, TMT_SPAN("predictions.bias"), 0, &index) > 0 ||
	       tmt_lora_base_count_ending(base, TMT_SPAN("lm_head.dense.weight"), 0, &index) > 0;
}

static bool is_head_name(struct tmt_span name, struct tmt_span head)
{
	static const char *const usual[] = { "lm_head.weight", "language_model.lm_head.weight",
					     "cls.predictions.decoder.weight",
					     "lm_head.decoder.weight", "vocab_projector.weight" };
	TMT_FOR_ARRAY(known, usual)
		if (tmt_span_is(name, *known))
			return true;
	return tmt_span_equal(name, head);
}

int tmt_lora_vocabulary_open(struct tmt_lora_base *base, const struct tmt_lora_adapter *adapter,
			     struct tmt_lora_vocabulary *out, struct tmt_error *err)
{
	*out = (struct tmt_lora_vocabulary){ .embedding = find_embedding(base),
					     .head = TMT_NO_TENSOR };
	if (out->embedding == TMT_NO_TENSOR)
		return 0;
	struct tmt_span name = head_name(base, out->embedding),
			flag = tmt_lora_base_setting(base, TIE_KEY);
	if (tmt_lora_base_count_ending(base, name, 0, &out->head) != 1 ||
	    out->head == out->embedding || at(base, out->head)->rank != 2)
		out->head = TMT_NO_TENSOR;
	const struct tmt_lora_change *on_embedding = NULL, *on_head = NULL;
	TMT_FOR_CHANGES(change, adapter)
	{
		struct tmt_error ignored;
		size_t index;
		if (is_head_name(change->name, name))
			on_head = change;
		else if (tmt_lora_base_find(base, change->name, 0, &index, &ignored) == 0 &&
			 index == out->embedding)
			on_embedding = change;
	}
	bool is_stored = out->head != TMT_NO_TENSOR;
	bool has_head = is_stored || on_head || implies_head(base, &adapter->config);
	out->may_be_tied = has_head && (on_embedding || on_head) && !is_flag(flag, TMT_CBOR_FALSE);
	out->is_tied = out->may_be_tied && (!is_stored || is_flag(flag, TMT_CBOR_TRUE));
	if (out->may_be_tied && has_other_ties(base)) {
		tmt_error_set(
			err, "it is tied to other tensors, and only a decoder's embedding and head "
			     "can be untied");
		return tmt_lora_fail_in(err, -ENOTSUP, on_head ?: on_embedding);
	}
	if (out->is_tied && !is_stored) {
		TMT_TRY(tmt_lora_base_add(base, name, *at(base, out->embedding), &out->head, err));
		out->has_made_head = true;
	}
	out->size = at(base, out->embedding)->shape[0];
	out->embedding_parts = at(base, out->embedding)->parts;
	if (out->head != TMT_NO_TENSOR) {
		out->head_size = at(base, out->head)->shape[0];
		out->head_parts = at(base, out->head)->parts;
	}
	return 0;
}

static size_t find_bias(const struct tmt_lora_base *base, size_t head)
{
	char name[TMT_SHOW_MAX];
	struct tmt_span key = at(base, head)->key;
	size_t found;
	snprintf(name, sizeof(name), "%.*sbias", (int)(key.len - strlen("weight")), key.bytes);
	return tmt_lora_base_count_ending(base, tmt_span_of(name), 0, &found) == 1 ? found :
										     TMT_NO_TENSOR;
}

bool tmt_lora_vocabulary_has(const struct tmt_lora_base *base,
			     const struct tmt_lora_vocabulary *vocabulary, size_t index)
{
	return index == vocabulary->embedding || index == vocabulary->head ||
	       (vocabulary->head != TMT_NO_TENSOR && index == find_bias(base, vocabulary->head));
}

static void take_values(struct tmt_lora_base *base, struct tmt_tensor *to, struct tmt_tensor from)
{
	tmt_buffer_add(base->input->hidden, to, sizeof(*to));
	from.key = to->key;
	from.name = to->name;
	from.path = to->path;
	from.owner = to->owner;
	*to = from;
}

void tmt_lora_vocabulary_share(struct tmt_lora_base *base, struct tmt_lora_vocabulary *vocabulary)
{
	if (!vocabulary->is_tied)
		return;
	struct tmt_tensor *embedding = at(base, vocabulary->embedding),
			  *head = at(base, vocabulary->head);
	bool has_new_embedding = embedding->parts != vocabulary->embedding_parts,
	     has_new_head = head->parts != vocabulary->head_parts;
	if (has_new_embedding && !has_new_head)
		take_values(base, head, *embedding);
	if (has_new_head && !has_new_embedding)
		take_values(base, embedding, *head);
	vocabulary->embedding_parts = embedding->parts;
	vocabulary->head_parts = head->parts;
}

struct config_edit {
	bool unties;
	char old_size[TMT_U64_DIGITS + 1], new_size[TMT_U64_DIGITS + 1];
};

static struct tmt_span edit_member(void *context, struct tmt_span key, struct tmt_span value)
{
	const struct config_edit *edit = context;
	if (edit->unties && tmt_span_is(key, TIE_KEY))
		return TMT_SPAN("false");
	return tmt_span_is(key, "vocab_size") && tmt_span_is(value, edit->old_size) ?
		       tmt_span_of(edit->new_size) :
		       value;
}

/* Adds a JSON object with the flag as its first member. */
static void add_untied(struct tmt_buffer *out, struct tmt_span object)
{
	const char *brace = memchr(object.bytes, '{', object.len);
	size_t head = brace ? (size_t)(brace + 1 - object.bytes) : 0;
	struct tmt_span members = tmt_span_after(object, head);
	tmt_buffer_add(out, object.bytes, head);
	tmt_buffer_add_string(out, "\n  \"" TIE_KEY "\": false");
	if (!tmt_span_starts(tmt_span_trim(members), "}"))
		tmt_buffer_add_byte(out, ',');
	tmt_buffer_add_span(out, members);
}

static struct tmt_span untie_text_config(void *inner, struct tmt_span key, struct tmt_span value)
{
	if (!tmt_span_is(key, "text_config") || !tmt_span_starts(value, "{"))
		return value;
	((struct tmt_buffer *)inner)->len = 0;
	add_untied(inner, value);
	return tmt_buffer_span(inner);
}

/* Where a config does not say, most models are tied. */
static int edit_config(struct tmt_lora_base *base, struct tmt_tensor *file,
		       struct config_edit *edit, struct tmt_error *err)
{
	TMT_BUFFER(text);
	TMT_BUFFER(edited);
	TMT_BUFFER(inner);
	TMT_TRY(tmt_side_file_read(base->input->runtime, file, &text, err));
	tmt_json_edit(&edited, tmt_buffer_span(&text), edit_member, edit);
	if (edit->unties &&
	    !tmt_cbor_get(tmt_cbor_get(base->config, "text_config"), TIE_KEY).bytes) {
		TMT_SWAP(text, edited);
		edited.len = 0;
		tmt_json_edit(&edited, tmt_buffer_span(&text), untie_text_config, &inner);
	}
	if (edit->unties && !tmt_cbor_get(base->config, TIE_KEY).bytes) {
		TMT_SWAP(text, edited);
		edited.len = 0;
		add_untied(&edited, tmt_buffer_span(&text));
	}
	if (text.failed || edited.failed || inner.failed)
		return tmt_fail_memory(err);
	tmt_buffer_add(base->input->hidden, file, sizeof(*file));
	return tmt_side_file_replace(base->model, file, tmt_buffer_span(&edited), err);
}

static int check_sizes(const struct tmt_lora_base *base,
		       const struct tmt_lora_vocabulary *vocabulary, struct tmt_error *err)
{
	if (vocabulary->head == TMT_NO_TENSOR)
		return 0;
	const struct tmt_tensor *embedding = at(base, vocabulary->embedding);
	size_t others[] = { vocabulary->head, find_bias(base, vocabulary->head) };
	TMT_FOR_ARRAY(index, others) {
		const struct tmt_tensor *other = *index == TMT_NO_TENSOR ? NULL : at(base, *index);
		bool has_changed = embedding->shape[0] != vocabulary->size ||
				   at(base, vocabulary->head)->shape[0] != vocabulary->head_size;
		if (other && other->rank > 0 && has_changed &&
		    other->shape[0] != embedding->shape[0])
			return tmt_malformed(
				err, "'%s' would have %" PRIu64 " tokens, but '%s' %" PRIu64,
				TMT_SHOW(embedding->key), embedding->shape[0], TMT_SHOW(other->key),
				other->shape[0]);
	}
	return 0;
}

int tmt_lora_vocabulary_finish(struct tmt_lora_base *base,
			       const struct tmt_lora_vocabulary *vocabulary, struct tmt_error *err)
{
	if (vocabulary->embedding == TMT_NO_TENSOR)
		return 0;
	TMT_TRY(check_sizes(base, vocabulary, err));
	const struct tmt_tensor *embedding = at(base, vocabulary->embedding);
	uint64_t size = embedding->shape[0];
	struct config_edit edit = { .unties =
					    vocabulary->may_be_tied &&
					    at(base, vocabulary->head)->parts != embedding->parts };
	if (vocabulary->has_made_head && !edit.unties) {
		struct tmt_tensor *head = at(base, vocabulary->head);
		size_t behind = tmt_model_count(base->model) - vocabulary->head - 1;
		memmove(head, head + 1, behind * sizeof(*head));
		base->model->tensors.len -= sizeof(*head);
	}
	if (!edit.unties && size == vocabulary->size)
		return 0;
	tmt_write_u64(edit.old_size, vocabulary->size);
	tmt_write_u64(edit.new_size, size);
	struct tmt_tensor *file = tmt_side_file_find(base->model, TMT_SPAN("config.json"));
	if (file)
		return edit_config(base, file, &edit, err);
	tmt_log_once(TMT_WARNING,
		     "%s: the merged model needs a config.json with \"vocab_size\": %s%s",
		     base->input->source->name, edit.new_size,
		     edit.unties ? " and \"" TIE_KEY "\": false" : "");
	return 0;
}
