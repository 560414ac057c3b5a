/* The table of targets, and those among them that open a container. */
#include "fuzz.h"
#include "source/file.h"
#include "source/url.h"
#include "store/recover.h"

struct target {
	const char *name;
	bool (*run)(struct tmt_span input);
	const struct tmt_format *formats[3];
};

static const struct target *target;

/* A file of no format belongs to every target: it may be an index, or be inside gzip. */
static bool belongs_to_target(const char *path)
{
	struct tmt_error err;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	const struct tmt_format *format;
	if (tmt_file_open(path, &source, &err) < 0)
		return false;
	bool belongs = tmt_format_detect(source, &format, &err) < 0;
	for (size_t i = 0; !belongs && i < TMT_COUNT(target->formats); i++)
		belongs = format == target->formats[i];
	return belongs;
}

static int open_and_explore(const char *path, const struct tmt_options *options)
{
	struct tmt_error err = { "" };
	TMT_AUTOCONTAINER struct tmt_container *container = NULL;
	int rc = tmt_container_open(path, options, &container, &err);
	TMT_BUFFER(shown);
	if (rc == 0)
		explore_container(container);
	else
		PROMISE(strlen(err.text) > strlen(tmt_url_add_public(&shown, path)) + strlen(": "));
	return rc;
}

static bool repair(const char *path)
{
	struct tmt_error err;
	TMT_AUTOSOURCE struct tmt_source *source = NULL;
	struct tmt_repair_report report = { 0 };
	struct tmt_runtime *runtime = tmt_runtime_new(0);
	PROMISE(runtime && tmt_file_open_locked(path, &source, &err) == 0);
	int rc = tmt_repair(runtime, source, &report, &err);
	free(report.cut_path);
	tmt_runtime_free(runtime);
	return rc == 0;
}

/* The options follow from the input's length, so that mutation tries them all. */
static struct tmt_options options_for(struct tmt_span input)
{
	struct tmt_options options = tmt_options_default();
	options.cache_size = 0;
	options.tree = input.len % 2;
	options.verify = input.len % 3 == 0;
	static const char *const dtypes[] = { "f32", "f16", "bf16", "", "", "", "" };
	options.transform.dtype =
		tmt_dtype_named(tmt_span_of(dtypes[input.len % TMT_COUNT(dtypes)]));
	return options;
}

static bool fuzz_container(struct tmt_span input)
{
	const char *path = bundle_unpack(input);
	struct tmt_options options = options_for(input);
	bool belongs = belongs_to_target(path);
	if (belongs && open_and_explore(path, &options) == -EUCLEAN && repair(path))
		PROMISE(open_and_explore(path, &options) != -EUCLEAN);
	bundle_clear();
	return belongs;
}

/* The first file lies over one called "base". */
static bool fuzz_overlay(struct tmt_span input)
{
	struct tmt_options options = options_for(input);
	options.overlay = bundle_unpack(input);
	open_and_explore("base", &options);
	bundle_clear();
	return true;
}

/* The files are a checkpoint's folder. Mutation would never get past its CRCs, so most inputs go
 * without checks. */
static bool fuzz_checkpoint(struct tmt_span input)
{
	struct tmt_options options = options_for(input);
	options.folder = TMT_FOLDER_AS_MODEL;
	options.noverify = !options.verify;
	bundle_unpack(input);
	open_and_explore(".", &options);
	bundle_clear();
	return true;
}

static const struct target targets[] = {
	{ "adapters", fuzz_adapters, { 0 } },
	{ "arrays", fuzz_container, { &tmt_format_npy, &tmt_format_idx } },
	{ "dcp", fuzz_checkpoint, { 0 } },
	{ "deepspeed", fuzz_checkpoint, { 0 } },
	{ "deltas", fuzz_deltas, { 0 } },
	{ "encodings", fuzz_encodings, { 0 } },
	{ "gguf", fuzz_container, { &tmt_format_gguf } },
	{ "history", fuzz_history, { 0 } },
#ifdef FUZZ_REMOTE
	{ "listings", fuzz_listings, { 0 } },
#endif
	{ "looking", fuzz_looking, { 0 } },
	{ "mounted", fuzz_mounted, { 0 } },
	{ "onnx", fuzz_container, { &tmt_format_onnx } },
	{ "orbax", fuzz_checkpoint, { 0 } },
	{ "overlay", fuzz_overlay, { 0 } },
	{ "patches", fuzz_patches, { 0 } },
	{ "pickle", fuzz_container, { &tmt_format_torch } },
	{ "pt2", fuzz_container, { &tmt_format_zip } },
	{ "quantized", fuzz_quantized, { 0 } },
	{ "ranks", fuzz_checkpoint, { 0 } },
	{ "raw", fuzz_raw_files, { 0 } },
	{ "records", fuzz_records, { 0 } },
	{ "safetensors", fuzz_container, { &tmt_format_safetensors } },
	{ "saving", fuzz_saving, { 0 } },
	{ "tar", fuzz_container, { &tmt_format_tar } },
	{ "tensorflow", fuzz_checkpoint, { 0 } },
	{ "values", fuzz_values, { 0 } },
	{ "zarr", fuzz_checkpoint, { 0 } },
	{ "zip", fuzz_container, { &tmt_format_zip } },
	{ "zt1", fuzz_container, { &tmt_format_zt1 } },
	{ "zt2", fuzz_container, { &tmt_format_zt2 } },
};

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
	const char *name = getenv("FUZZ_TARGET") ?: "";
	for (size_t i = 0; i < TMT_COUNT(targets); i++)
		if (strcmp(name, targets[i].name) == 0) {
			target = &targets[i];
			bundle_enter_directory();
			return 0;
		}
	fprintf(stderr, "FUZZ_TARGET='%s' names no target\n", name);
	exit(2);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t len)
{
	return target->run((struct tmt_span){ (const char *)bytes, len }) ? 0 : -1;
}
