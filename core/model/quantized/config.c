#include "model/quantized/config.h"

#include "base/json.h"
#include "base/json_edit.h"
#include "model/side_file.h"

#include <strings.h>

#define CONFIG "config.json"

/* The files that a library keeps its settings in, besides config.json or before that had them. */
static const struct own_file {
	const char *name;
	const char *method;
	const char *key; /* that the settings lie under, or NULL */
	bool has_more;	 /* so that it is edited, not dropped */
} own_files[] = {
	{ "quantize_config.json", "gptq", NULL, false },
	{ "quant_config.json", "awq", NULL, false },
	{ "hf_quant_config.json", "modelopt", "quantization", false },
	{ "params.json", "fp8", "quantization", true },
};

struct tmt_span tmt_setting(struct tmt_span map, const char *key)
{
	struct tmt_span value = tmt_cbor_get(map, key);
	return value.bytes && !tmt_cbor_is_null(value) ? value : TMT_NO_SPAN;
}

struct tmt_span tmt_quantization_get(const struct tmt_quantization *config, const char *key)
{
	struct tmt_span value = tmt_setting(config->settings, key);
	return value.bytes ? value : tmt_setting(config->own_settings, key);
}

bool tmt_setting_is_set(struct tmt_span item)
{
	struct tmt_span text;
	enum tmt_cbor_kind kind = tmt_cbor_kind(item);
	if (kind == TMT_CBOR_BOOL)
		return (uint8_t)item.bytes[0] == TMT_CBOR_TRUE;
	if (kind == TMT_CBOR_UINT || kind == TMT_CBOR_NEGATIVE || kind == TMT_CBOR_FLOAT)
		return tmt_cbor_number(item) != 0;
	return tmt_cbor_text(item, &text) ? text.len > 0 : tmt_cbor_count(item) > 0;
}

bool tmt_setting_uint(struct tmt_span item, uint64_t *out)
{
	if (tmt_cbor_kind(item) != TMT_CBOR_FLOAT)
		return tmt_cbor_uint(item, out);
	double number = tmt_cbor_number(item);
	*out = number >= 0 && number <= UINT32_MAX ? (uint64_t)number : 0;
	return (double)*out == number;
}

bool tmt_setting_is(struct tmt_span item, const char *text)
{
	struct tmt_span value;
	return tmt_cbor_text(item, &value) && value.len == strlen(text) &&
	       strncasecmp(value.bytes, text, value.len) == 0;
}

static struct tmt_tensor *find_file(const struct tmt_model *model, struct tmt_span folder,
				    const char *name)
{
	TMT_FOR_SIDE_FILES(file, model)
	if (file->name.len == folder.len + strlen(name) && tmt_span_ends(file->name, name) &&
	    tmt_span_equal((struct tmt_span){ file->name.bytes, folder.len }, folder))
		return file;
	return NULL;
}

struct reader {
	const struct tmt_transform_input *input;
	struct tmt_arena *arena;
	struct tmt_quantization *config;
	bool looks_beside;
};

/* -ENOENT if there is no such file. */
static int read_text(const struct reader *reader, const char *name, struct tmt_buffer *out,
		     struct tmt_error *err)
{
	const struct tmt_transform_input *input = reader->input;
	if (!reader->looks_beside) {
		const struct tmt_tensor *file =
			find_file(input->model, reader->config->folder, name);
		return file ? tmt_side_file_read(input->runtime, file, out, err) : -ENOENT;
	}
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	int rc = input->source->ops->open_sibling ?
			 tmt_source_open_sibling(input->source, name, &source, err) :
			 -ENOENT;
	/* A bucket that may not be listed forbids what it lacks. */
	if (rc < 0)
		return tmt_source_failure_is_transient(input->source, rc) ? rc : -ENOENT;
	if (source->size > TMT_MAX_CONFIG_SIZE)
		return tmt_fail(err, EFBIG, "it is over the limit of 16 MiB");
	tmt_buffer_resize(out, source->size);
	TMT_TRY(tmt_buffer_check(out, err));
	return out->len > 0 ? tmt_source_read(source, out->bytes, out->len, 0, err) : 0;
}

/* Gives an absent span for a file that is missing or faulty. */
static int read_json(const struct reader *reader, const char *name, struct tmt_span *out,
		     struct tmt_error *err)
{
	TMT_BUFFER(text);
	TMT_BUFFER(parsed);
	*out = TMT_NO_SPAN;
	int rc = read_text(reader, name, &text, err);
	if (rc == 0)
		rc = tmt_json_parse_python(tmt_span_trim_text(tmt_buffer_span(&text)), &parsed,
					   err);
	if (rc == -ENOENT || tmt_source_failure_is_transient(reader->input->source, rc))
		return rc == -ENOENT ? 0 : rc;
	if (rc == 0) {
		*out = tmt_arena_copy(reader->arena, tmt_buffer_span(&parsed));
		return out->bytes ? 0 : tmt_fail_memory(err);
	}
	reader->config->fault =
		tmt_arena_printf(reader->arena, "%s cannot be read: %s", name, err->text);
	return reader->config->fault ? 0 : tmt_fail_memory(err);
}

/* A multimodal model may have it only in a part such as text_config. */
static struct tmt_span get_from_any_part(struct tmt_span document, const char *key)
{
	struct tmt_span found = tmt_setting(document, key);
	if (!found.bytes)
		found = tmt_setting(tmt_setting(document, "text_config"), key);
	TMT_FOR_CBOR_PAIRS(name, part, document)
		if (!found.bytes)
			found = tmt_setting(part, key);
	return found;
}

static const struct tmt_dtype *declared_dtype(struct tmt_span document)
{
	struct tmt_span name = TMT_NO_SPAN;
	if (!tmt_cbor_text(tmt_setting(document, "dtype"), &name) &&
	    !tmt_cbor_text(tmt_setting(document, "torch_dtype"), &name) &&
	    !tmt_cbor_text(get_from_any_part(document, "dtype"), &name))
		tmt_cbor_text(get_from_any_part(document, "torch_dtype"), &name);
	const struct tmt_dtype *dtype = name.bytes ? tmt_dtype_parse(name) : NULL;
	bool can_be_served = dtype && (tmt_dtype_is(dtype, "f32") || tmt_dtype_is(dtype, "f16") ||
				       tmt_dtype_is(dtype, "bf16"));
	return can_be_served ? dtype : NULL;
}

static void take_config(struct tmt_quantization *config, struct tmt_span document)
{
	config->dtype = declared_dtype(document);
	struct tmt_span type = tmt_setting(document, "model_type");
	config->has_conv1d = tmt_setting_is(type, "gpt2") || tmt_setting_is(type, "openai-gpt") ||
			     tmt_setting_is(type, "imagegpt") ||
			     tmt_setting_is(type, "decision_transformer");
	config->settings = get_from_any_part(document, "quantization_config");
	if (!config->settings.bytes)
		config->settings = get_from_any_part(document, "compression_config");
	tmt_cbor_text(tmt_setting(config->settings, "quant_method"), &config->method);
}

/* Each layer looks settings up, which must not mean passing over a list of all the layers. */
static int drop_lists_of_layers(struct tmt_span *settings, struct tmt_arena *arena,
				struct tmt_error *err)
{
	if (!settings->bytes)
		return 0;
	TMT_CBOR_MAP(map);
	TMT_BUFFER(kept);
	tmt_cbor_map_copy_others(&map, *settings,
				 TMT_WORDS("ignore", "ignored_layers", "modules_to_not_convert",
					   "exclude_modules", "quantized_layers"));
	tmt_cbor_map_finish(&map, &kept);
	*settings = tmt_arena_copy(arena, tmt_buffer_span(&kept));
	return kept.failed || !settings->bytes ? tmt_fail_memory(err) : 0;
}

int tmt_quantization_read(const struct tmt_transform_input *input, struct tmt_span folder,
			  bool looks_beside, struct tmt_arena *arena, struct tmt_quantization *out,
			  struct tmt_error *err)
{
	*out = (struct tmt_quantization){ .folder = folder };
	struct reader reader = { input, arena, out,
				 looks_beside && !find_file(input->model, folder, CONFIG) };
	struct tmt_span document;
	TMT_TRY(read_json(&reader, CONFIG, &document, err));
	take_config(out, document);
	/* Beside a model's file, each name may cost a request. */
	TMT_FOR_ARRAY(file, own_files) {
		if (out->method.bytes &&
		    (file->has_more || !tmt_span_is(out->method, file->method)))
			continue;
		struct reader own = reader;
		own.looks_beside &= !find_file(input->model, folder, file->name);
		TMT_TRY(read_json(&own, file->name, &document, err));
		struct tmt_span settings = file->key ? tmt_setting(document, file->key) : document;
		if (!settings.bytes)
			continue;
		out->own_settings = settings;
		if (!out->method.bytes &&
		    !tmt_cbor_text(tmt_setting(settings, "quant_method"), &out->method))
			out->method = tmt_span_of(file->method);
	}
	TMT_TRY(drop_lists_of_layers(&out->settings, arena, err));
	return drop_lists_of_layers(&out->own_settings, arena, err);
}

static struct tmt_span drop_keys(void *keys, struct tmt_span key, struct tmt_span value)
{
	for (const char *const *dropped = keys; *dropped; dropped++)
		if (tmt_span_is(key, *dropped))
			return TMT_NO_SPAN;
	return value;
}

static int remove_keys(const struct tmt_transform_input *input, struct tmt_tensor *file,
		       const char *const *keys, struct tmt_error *err)
{
	TMT_BUFFER(text);
	TMT_BUFFER(edited);
	TMT_TRY(tmt_side_file_read(input->runtime, file, &text, err));
	tmt_json_edit(&edited, tmt_buffer_span(&text), drop_keys, (void *)keys);
	TMT_TRY(tmt_buffer_check(&edited, err));
	tmt_buffer_add(input->hidden, file, sizeof(*file));
	return tmt_side_file_replace(input->model, file, tmt_buffer_span(&edited), err);
}

int tmt_quantization_remove(const struct tmt_transform_input *input,
			    const struct tmt_quantization *config, struct tmt_error *err)
{
	struct tmt_buffer *files = &input->model->files;
	struct tmt_tensor *file = find_file(input->model, config->folder, CONFIG);
	if (file && config->settings.bytes)
		TMT_TRY(remove_keys(input, file,
				    TMT_WORDS("quantization_config", "compression_config"), err));
	TMT_FOR_ARRAY(own, own_files) {
		if (!(file = find_file(input->model, config->folder, own->name)))
			continue;
		if (own->has_more) {
			TMT_TRY(remove_keys(input, file, TMT_WORDS(own->key), err));
			continue;
		}
		tmt_buffer_add(input->hidden, file, sizeof(*file));
		files->len -= sizeof(*file);
		memmove(file, file + 1, (size_t)(files->bytes + files->len - (char *)file));
	}
	return 0;
}
