#include "format/format.h"

#include "format/format_hint.h"
#include "format/raw.h"
#include "source/fileset.h"

/* Probes are tried in this order, so those that are the easiest to pass by chance come last. */
const struct tmt_format *const tmt_formats[] = {
	&tmt_format_zt2,
	&tmt_format_zt1,
	&tmt_format_safetensors,
	&tmt_format_gguf,
	&tmt_format_zip,
	&tmt_format_tar,
	&tmt_format_torch,
	&tmt_format_pt2,
	&tmt_format_dcp,
	&tmt_format_dcp_shards,
	&tmt_format_deepspeed,
	&tmt_format_torch_ranks,
	&tmt_format_npy,
	&tmt_format_npz,
	&tmt_format_hdf5,
	&tmt_format_keras,
	&tmt_format_zarr,
	&tmt_format_orbax,
	&tmt_format_orbax_step,
	&tmt_format_tensorflow,
	&tmt_format_idx,
	&tmt_format_onnx,
	NULL,
};

const struct tmt_format *tmt_format_writable(size_t index)
{
	TMT_FOR_FORMATS(format) {
		if (format->lay_out && index-- == 0)
			return format;
	}
	return NULL;
}

const char *const *tmt_format_global_attributes(const char *name)
{
	/* Conversions carry these into other formats, such as zTensor. */
	static const char *const usual[] = { "format", "general.", "tokenizer.", "quantize.",
					     "split.", "adapter.", NULL };
	TMT_FOR_FORMATS(format) {
		if (format->global_attributes && strcmp(format->name, name) == 0)
			return format->global_attributes;
	}
	return usual;
}

const struct tmt_format *tmt_format_of_name(const char *name)
{
	TMT_FOR_FORMATS(format) {
		if (tmt_name_matches(name, format->file_names))
			return format;
	}
	return NULL;
}

const struct tmt_format *tmt_format_probe(struct tmt_span head, uint64_t size)
{
	head.len = tmt_min(head.len, TMT_PROBE_BYTES);
	TMT_FOR_FORMATS(format) {
		for (const char *const *magic = format->magics; *magic; magic++)
			if (tmt_span_starts(head, *magic))
				return format;
	}
	TMT_FOR_FORMATS(format) {
		if (format->probe && format->probe(head, size))
			return format;
	}
	return NULL;
}

const struct tmt_format *tmt_format_search(struct tmt_source *source, struct tmt_span head)
{
	TMT_FOR_FORMATS(format) {
		if (format->search && format->search(source, head))
			return format;
	}
	return NULL;
}

/* `last_resort`, unless it is NULL, is probed after the whole table. */
static int detect(struct tmt_source *source, const struct tmt_format *last_resort,
		  const struct tmt_format **out, struct tmt_error *err)
{
	char bytes[TMT_PROBE_BYTES];
	struct tmt_span head = { bytes, tmt_min(source->size, sizeof(bytes)) };
	const char *hint = tmt_format_hint_of_name(source->name);
	/* These hold other formats' files back to back, and so start like one. */
	if (tmt_span_ends(tmt_span_of(source->name), ".distcp"))
		return tmt_fail(err, ENOEXEC, "%s", hint);
	TMT_TRY(tmt_source_read(source, bytes, head.len, 0, err));
	*out = tmt_format_probe(head, source->size) ?: tmt_format_search(source, head);
	if (!*out && !hint && last_resort && last_resort->probe(head, source->size))
		*out = last_resort;
	return *out ? 0 : tmt_fail(err, ENOEXEC, "%s", hint ?: tmt_format_hint_describe(head));
}

int tmt_format_detect(struct tmt_source *source, const struct tmt_format **out,
		      struct tmt_error *err)
{
	return detect(source, NULL, out, err);
}

void tmt_format_seal(const struct tmt_model *model)
{
	TMT_FOR_ITEMS(struct tmt_source *, source, &model->sources)
		if (tmt_fileset_of(*source))
			tmt_fileset_seal(tmt_fileset_of(*source));
}

int tmt_format_read(const struct tmt_format *format, struct tmt_runtime *runtime,
		    struct tmt_source *source, uint64_t size, struct tmt_model **out,
		    struct tmt_error *err)
{
	TMT_AUTOMODEL struct tmt_model *model = tmt_model_new();
	if (!model)
		return tmt_fail_memory(err);
	model->format = format->name;
	TMT_TRY(tmt_model_hold(model, source, err));
	TMT_TRY(format->read(&(struct tmt_format_input){ runtime, source, size, model }, err));
	tmt_format_seal(model);
	*out = TMT_TAKE(model);
	return 0;
}

int tmt_format_open(struct tmt_runtime *runtime, struct tmt_source *source, struct tmt_model **out,
		    struct tmt_error *err)
{
	/* An index is kept out of the table, so that it is never taken for a shard of another. */
	const struct tmt_format *format;
	enum tmt_rawness rawness = tmt_rawness_of(source);
	int rc = rawness == TMT_RAW ? -ENOEXEC :
				      detect(source, &tmt_format_shard_index, &format, err);
	if (rc == -ENOEXEC && rawness != TMT_NOT_RAW)
		format = &tmt_format_raw;
	else
		TMT_TRY(rc);
	return tmt_format_read(format, runtime, source, source->size, out, err);
}
