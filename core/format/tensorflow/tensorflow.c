/* Finds the bundle of a TensorFlow checkpoint: from its index, from the file "checkpoint" that
 * names the newest in a folder, or in a SavedModel. */
#include "base/path.h"
#include "format/tensorflow/bundle.h"
#include "source/fileset.h"
#include "source/url.h"

#define INDEX ".index"
#define MAX_STATE (16 * TMT_MIB)

static int index_read(const struct tmt_format_input *input, struct tmt_error *err)
{
	TMT_ARENA(arena);
	struct tmt_fileset *files;
	const char *name = tmt_path_file_name(input->source->name);
	if (tmt_is_url(input->source->name) && !(name = tmt_url_decode(&arena, tmt_span_of(name))))
		return tmt_fail_memory(err);
	struct tmt_span prefix = tmt_span_of(name);
	if (!tmt_span_ends(prefix, INDEX))
		return tmt_malformed(err,
				     "it is the index of a TensorFlow checkpoint, whose data files "
				     "are found only if its name ends in " INDEX);
	prefix.len -= strlen(INDEX);
	TMT_TRY(tmt_format_siblings(input, &files, err));
	return tmt_tf_read_bundle(input->runtime, input->model, input->source, files, prefix, err);
}

/* Adds a string of protobuf's text format, from after its opening quote. */
static void unquote(const char *text, struct tmt_buffer *out)
{
	while (*text && *text != '"') {
		size_t digits = *text == '\\' ? tmt_min(strspn(text + 1, "01234567"), 3) : 0;
		unsigned byte = 0;
		text += *text == '\\' && text[1];
		for (size_t i = 0; i < digits; i++)
			byte = 8 * byte + (unsigned)(text[i] - '0');
		tmt_buffer_add_byte(out, digits ? (uint8_t)byte : (uint8_t)*text);
		text += digits ?: 1;
	}
}

/* Adds the prefix of the newest checkpoint, or nothing if no file names one. */
static int find_newest(struct tmt_fileset *files, struct tmt_buffer *out, struct tmt_error *err)
{
	static const char field[] = "model_checkpoint_path: \"";
	TMT_BUFFER(state);
	TMT_BUFFER(path);
	/* Others have a file or a folder of this name too, so only what may pass is a failure. */
	int rc = tmt_fileset_load(files, "checkpoint", MAX_STATE, &state, err);
	if (rc < 0)
		return tmt_source_failure_is_transient(&files->source, rc) ? rc : 0;
	if (!tmt_span_starts(tmt_buffer_span(&state), field))
		return 0;
	unquote(tmt_buffer_string(&state) + strlen(field), &path);
	/* A path that is not relative is one on the writer's machine. */
	const char *prefix = tmt_buffer_string(&path);
	tmt_buffer_add_string(
		out, prefix[0] == '/' || strchr(prefix, ':') ? tmt_path_file_name(prefix) : prefix);
	return tmt_buffer_check(&path, err);
}

static int find_variables(struct tmt_fileset *files, struct tmt_buffer *out, struct tmt_error *err)
{
	uint64_t size;
	int rc = tmt_fileset_examine(files, "saved_model.pb", &size, err);
	if (rc == -ENOENT)
		rc = tmt_fileset_examine(files, "saved_model.pbtxt", &size, err);
	if (rc == 0)
		tmt_buffer_add_string(out, "variables/variables");
	return rc == -ENOENT ? 0 : rc;
}

static int folder_read(const struct tmt_folder_input *input, struct tmt_error *err)
{
	TMT_BUFFER(path);
	TMT_AUTOSOURCE struct tmt_source *index = NULL;
	if (!input->chosen)
		TMT_TRY(find_variables(input->files, &path, err));
	if (!input->chosen && path.len == 0)
		TMT_TRY(find_newest(input->files, &path, err));
	size_t len = path.len;
	tmt_buffer_add_string(&path, INDEX);
	const char *name = tmt_buffer_string(&path);
	TMT_TRY(tmt_buffer_check(&path, err));
	if (len == 0)
		return tmt_fail(err, ENOMEDIUM, "it is not a TensorFlow checkpoint");
	TMT_TRY(tmt_fileset_open(input->files, name, &index, err));
	int rc = tmt_tf_read_bundle(input->runtime, input->model, index, input->files,
				    (struct tmt_span){ name, len }, err);
	return rc < 0 ? tmt_fail_in(err, rc, "%s", TMT_SHOW(tmt_span_of(name))) : 0;
}

const struct tmt_format tmt_format_tensorflow = {
	.name = "tf",
	/* Not any *.index, which is what Faiss calls its files too. */
	.file_names = { "*ckpt*" INDEX, "checkpoint*" INDEX, "variables" INDEX },
	.probe = tmt_tf_probe,
	.read = index_read,
	.in_folder =
		&(const struct tmt_folder_format){
			.markers = { "checkpoint", "saved_model.pb", "saved_model.pbtxt" },
			.own_entries = { "checkpoint", "*" INDEX, "*.data-[0-9]*-of-[0-9]*",
					 "variables" },
			.read = folder_read,
		},
};
