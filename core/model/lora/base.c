#include "model/lora/base.h"

#include "base/json.h"
#include "model/side_file.h"

/* transformers has moved the language model within its multimodal models. */
static const char *const moves[][2] = {
	{ "model.language_model.", "language_model.model." },
	{ "language_model.model.", "model.language_model." },
	{ "model.language_model.", "model." },
	{ "model.", "model.language_model." },
};

/* They are sorted from their ends, so that those with one ending lie together. */
struct name {
	struct tmt_span key;
	size_t index;
};

static int compare_ends(struct tmt_span a, struct tmt_span b)
{
	for (size_t i = 1; i <= a.len && i <= b.len; i++)
		if (a.bytes[a.len - i] != b.bytes[b.len - i])
			return tmt_order((uint8_t)a.bytes[a.len - i], (uint8_t)b.bytes[b.len - i]);
	return 0;
}

static int compare_names(const void *left, const void *right)
{
	struct tmt_span a = ((const struct name *)left)->key, b = ((const struct name *)right)->key;
	return compare_ends(a, b) ?: tmt_order(a.len, b.len);
}

static size_t first_from(const struct tmt_lora_base *base, struct tmt_span key)
{
	const struct name *names = TMT_ITEMS(&base->names, struct name);
	size_t low = 0;
	for (size_t high = TMT_ITEM_COUNT(&base->names, struct name); low < high;) {
		size_t middle = low + (high - low) / 2;
		if (compare_names(&names[middle], &(struct name){ .key = key }) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

int tmt_lora_read_config(struct tmt_source *source, struct tmt_buffer *out, struct tmt_error *err)
{
	if (source->size > TMT_MAX_CONFIG_SIZE)
		return tmt_fail(err, EFBIG, "%s is over the limit of 16 MiB", source->name);
	if (source->size == 0)
		return 0;
	void *bytes = tmt_buffer_extend(out, source->size);
	TMT_TRY(bytes ? tmt_source_read(source, bytes, source->size, 0, err) :
			tmt_fail_memory(err));
	return tmt_source_check(source, err);
}

static int read_config(struct tmt_lora_base *base, struct tmt_error *err)
{
	const struct tmt_transform_input *input = base->input;
	const struct tmt_tensor *file = tmt_side_file_find(base->model, TMT_SPAN("config.json"));
	TMT_AUTOSOURCE struct tmt_source *beside = NULL;
	TMT_BUFFER(text);
	int rc = file ? 0 : tmt_source_open_sibling(input->source, "config.json", &beside, err);
	if (rc < 0)
		return tmt_source_failure_is_transient(input->source, rc) ? rc : 0;
	TMT_TRY(file ? tmt_side_file_read(input->runtime, file, &text, err) :
		       tmt_lora_read_config(beside, &text, err));
	TMT_TRY(tmt_json_parse_python(tmt_span_trim_text(tmt_buffer_span(&text)), &base->parsed,
				      err));
	base->config = tmt_buffer_span(&base->parsed);
	return tmt_cbor_kind(base->config) == TMT_CBOR_MAP ?
		       0 :
		       tmt_malformed(err, "it is not an object");
}

int tmt_lora_base_open(const struct tmt_transform_input *input, struct tmt_lora_base *out,
		       struct tmt_error *err)
{
	out->input = input;
	out->model = input->model;
	for (size_t i = 0; i < tmt_model_count(out->model); i++)
		tmt_buffer_add(&out->names, &(struct name){ tmt_model_at(out->model, i)->key, i },
			       sizeof(struct name));
	TMT_TRY(tmt_buffer_check(&out->names, err));
	tmt_buffer_sort(&out->names, sizeof(struct name), compare_names);
	int rc = read_config(out, err);
	return rc < 0 ? tmt_fail_in(err, rc, "the base's config.json") : 0;
}

void tmt_lora_base_free(struct tmt_lora_base *base)
{
	tmt_buffer_free(&base->parsed);
	tmt_buffer_free(&base->names);
}

int tmt_lora_base_add(struct tmt_lora_base *base, struct tmt_span name, struct tmt_tensor tensor,
		      size_t *out, struct tmt_error *err)
{
	size_t place = first_from(base, name), count = TMT_ITEM_COUNT(&base->names, struct name);
	tensor.key = tmt_arena_copy(&base->model->arena, name);
	tensor.path = tensor.native = TMT_NO_SPAN;
	tensor.owner = NULL;
	if (!tensor.key.bytes || !tmt_buffer_extend(&base->names, sizeof(struct name)))
		return tmt_fail_memory(err);
	struct name *names = TMT_ITEMS(&base->names, struct name);
	memmove(names + place + 1, names + place, (count - place) * sizeof(*names));
	*out = tmt_model_count(base->model);
	names[place] = (struct name){ tensor.key, *out };
	return tmt_model_add(base->model, &tensor, err);
}

static size_t count_matches(const struct tmt_lora_base *base, struct tmt_span end, bool is_whole,
			    uint64_t elements, size_t *index)
{
	const struct name *names = TMT_ITEMS(&base->names, struct name);
	size_t count = 0;
	for (size_t i = first_from(base, end); i < TMT_ITEM_COUNT(&base->names, struct name); i++) {
		struct tmt_span key = names[i].key;
		if (key.len < end.len || compare_ends(key, end) != 0 ||
		    (is_whole && key.len > end.len))
			break;
		const char *before = key.len > end.len ? &key.bytes[key.len - end.len - 1] : ".";
		uint64_t size;
		if ((*before != '.' && *before != '/') ||
		    (elements &&
		     (!tmt_tensor_count(tmt_model_at(base->model, names[i].index), &size) ||
		      size != elements)))
			continue;
		*index = names[i].index;
		count++;
	}
	return count;
}

size_t tmt_lora_base_count_ending(const struct tmt_lora_base *base, struct tmt_span end,
				  uint64_t elements, size_t *index)
{
	return count_matches(base, end, false, elements, index);
}

int tmt_lora_base_find(const struct tmt_lora_base *base, struct tmt_span name, uint64_t elements,
		       size_t *out, struct tmt_error *err)
{
	*out = TMT_NO_TENSOR;
	size_t count = count_matches(base, name, true, 0, out);
	for (size_t i = 0; i < TMT_COUNT(moves) && count == 0; i++) {
		if (!tmt_span_starts(name, moves[i][0]))
			continue;
		TMT_BUFFER(moved);
		tmt_buffer_add_string(&moved, moves[i][1]);
		tmt_buffer_add_span(&moved, tmt_span_after(name, strlen(moves[i][0])));
		TMT_TRY(tmt_buffer_check(&moved, err));
		count = count_matches(base, tmt_buffer_span(&moved), true, 0, out);
	}
	if (count == 0 && (count = count_matches(base, name, false, 0, out)) > 1 &&
	    count_matches(base, name, false, elements, out) == 1)
		return 0;
	const char *dot = memchr(name.bytes, '.', name.len);
	struct tmt_span inner = tmt_span_after(name, dot ? (size_t)(dot + 1 - name.bytes) : 0);
	if (count == 0 && tmt_span_has(inner, '.'))
		count = count_matches(base, inner, true, 0, out);
	return count <= 1 ?
		       0 :
		       tmt_fail(err, EINVAL, "it matches %zu tensors of the base, such as '%s'",
				count, TMT_SHOW(tmt_model_at(base->model, *out)->key));
}

struct tmt_span tmt_lora_base_setting(const struct tmt_lora_base *base, const char *key)
{
	struct tmt_span value = tmt_cbor_get(base->config, key);
	return value.bytes ? value : tmt_cbor_get(tmt_cbor_get(base->config, "text_config"), key);
}
