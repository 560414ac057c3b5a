#include "cli/options.h"

#include "base/units.h"
#include "model/type_spec.h"
#include "source/url.h"

#include <math.h>
#include <zstd.h>

static bool turn_on(void *field, const char *value)
{
	*(bool *)field = true;
	return !value;
}

static bool parse_text(void *field, const char *value)
{
	*(const char **)field = value;
	return value;
}

static bool parse_local_path(void *field, const char *value)
{
	return parse_text(field, value) && *value && !tmt_is_url(value);
}

static bool parse_source(void *field, const char *value)
{
	return parse_text(field, value) && *value;
}

static bool add_to_list(void *list, const char *value)
{
	tmt_buffer_add(list, &value, sizeof(value));
	return value && *value;
}

/* Checked here, since what follows a comma in it would otherwise be called an unknown option. */
static bool add_rename(void *list, const char *value)
{
	size_t delimiters = 0;
	for (const char *at = value ?: ""; *at; at++)
		delimiters += value[1] && *at == value[1];
	return add_to_list(list, value) && delimiters >= 3;
}

static bool parse_size(void *field, const char *value)
{
	return value && tmt_size_parse(value, field);
}

static bool parse_positive_size(void *field, const char *value)
{
	return parse_size(field, value) && *(uint64_t *)field > 0;
}

static bool parse_dtype(void *field, const char *value)
{
	struct tmt_transform_options *options = field;
	const struct tmt_dtype *dtype = value ? tmt_dtype_parse(tmt_span_of(value)) : NULL;
	options->dtype = dtype;
	options->is_dtype_auto = value && strcasecmp(value, "auto") == 0;
	if (!dtype)
		return options->is_dtype_auto;
	return tmt_dtype_is(dtype, "f32") || tmt_dtype_is(dtype, "f16") ||
	       tmt_dtype_is(dtype, "bf16");
}

static bool parse_real(const char *value, double *out)
{
	char *end = NULL;
	*out = value && *value ? strtod(value, &end) : 0;
	return end && !*end && isfinite(*out);
}

static bool add_adapter(void *adapters, const char *value)
{
	struct tmt_adapter_option adapter = { .location = value, .scale = 1 };
	tmt_buffer_add(adapters, &adapter, sizeof(adapter));
	return value && *value;
}

static bool scale_last_adapter(void *field, const char *value)
{
	struct tmt_buffer *adapters = field;
	size_t count = TMT_ITEM_COUNT(adapters, struct tmt_adapter_option);
	return count > 0 &&
	       parse_real(value, &TMT_ITEMS(adapters, struct tmt_adapter_option)[count - 1].scale);
}

static bool parse_pairing(void *field, const char *value)
{
	return *(bool *)field = strcasecmp(value, "gguf") == 0;
}

static bool parse_any_dtype(void *field, const char *value)
{
	struct tmt_error ignored;
	return parse_text(field, value) &&
	       tmt_type_spec_set_dtype(&(struct tmt_type_spec){ 0 }, tmt_span_of(value),
				       &ignored) == 0;
}

static bool parse_shape(void *field, const char *value)
{
	struct tmt_error ignored;
	return parse_text(field, value) &&
	       tmt_type_spec_set_shape(&(struct tmt_type_spec){ 0 }, tmt_span_of(value),
				       &ignored) == 0;
}

static bool parse_version(void *field, const char *value)
{
	const struct tmt_zt_version **version = field;
	*version = value && strcmp(value, tmt_zt12.name) == 0 ? &tmt_zt12 : &tmt_zt2;
	return value && strcmp(value, (*version)->name) == 0;
}

static bool parse_io(void *field, const char *value)
{
	static const char *const modes[] = {
		[TMT_IO_AUTO] = "auto", [TMT_IO_DIRECT] = "direct", [TMT_IO_CACHED] = "cached"
	};
	enum tmt_io_mode *mode = field;
	for (*mode = 0; value && *mode < TMT_COUNT(modes); ++*mode)
		if (strcmp(value, modes[*mode]) == 0)
			return true;
	return false;
}

/* The parsers from here on set several fields. Their rows give no offset, so they get the whole
 * invocation. */

static struct tmt_options *options_of(void *invocation)
{
	return &((struct invocation *)invocation)->options;
}

static bool set_compress(void *invocation, const char *value)
{
	options_of(invocation)->compress = true;
	if (!value)
		return true;
	char *end;
	long level = strtol(value, &end, 10);
	options_of(invocation)->compress_level = (int)level;
	return !*end && level != 0 && level >= ZSTD_minCLevel() && level <= ZSTD_maxCLevel();
}

static bool parse_number(const char *value, int base, unsigned long most, unsigned *out)
{
	char *end = NULL;
	unsigned long number = value && *value ? strtoul(value, &end, base) : 0;
	*out = (unsigned)number;
	return end && !*end && number <= most;
}

static bool set_uid(void *invocation, const char *value)
{
	options_of(invocation)->has_uid = true;
	return parse_number(value, 10, UINT32_MAX - 1, &options_of(invocation)->uid);
}

static bool set_gid(void *invocation, const char *value)
{
	options_of(invocation)->has_gid = true;
	return parse_number(value, 10, UINT32_MAX - 1, &options_of(invocation)->gid);
}

static bool set_umask(void *invocation, const char *value)
{
	options_of(invocation)->has_umask = true;
	return parse_number(value, 8, 0777, &options_of(invocation)->umask);
}

static bool set_read_only(void *invocation, const char *value)
{
	options_of(invocation)->access = TMT_READ_ONLY;
	return turn_on(&options_of(invocation)->wants_read_only, value);
}

static bool set_writable(void *invocation, const char *value)
{
	struct tmt_options *options = options_of(invocation);
	options->wants_read_only = false;
	if (options->access == TMT_READ_ONLY)
		options->access = TMT_WRITE_IF_POSSIBLE;
	return !value;
}

static bool set_must_write(void *invocation, const char *value)
{
	options_of(invocation)->access = TMT_WRITE_OR_FAIL;
	return true;
}

static bool set_create(void *invocation, const char *value)
{
	options_of(invocation)->create = true;
	return set_writable(invocation, value);
}

static bool set_model(void *invocation, const char *value)
{
	options_of(invocation)->folder = TMT_FOLDER_AS_MODEL;
	return !value;
}

static bool set_tree(void *context, const char *value)
{
	struct invocation *invocation = context;
	return invocation->as_tree = invocation->options.tree = true;
}

static bool set_tolerance(void *context, const char *value)
{
	struct invocation *invocation = context;
	invocation->has_tolerance = true;
	return parse_real(value, &invocation->tolerance) && invocation->tolerance >= 0;
}

#define FIELD(parser, field) .parse = (parser), .offset = offsetof(struct invocation, field)
#define SWITCH(field) FIELD(turn_on, field)

const struct cli_option cli_options[] = {
	{ "--json", NULL, "print JSON, for scripts", SWITCH(as_json),
	  .commands = "info ls verify stats diff log" },
	{ "--fold", NULL, "print layers that repeat once", SWITCH(folds), .commands = "ls" },
	{ "--bad", NULL, "only tensors with NaNs or infinities", SWITCH(only_bad),
	  .commands = "stats" },
	{ "--name", " NAME", "keep the new state under NAME", FIELD(parse_source, state_name),
	  "a name", .commands = "commit" },
	{ "--tree", NULL, "indent the paths; implies -o tree", set_tree, .commands = "ls" },
	{ "--npy", NULL, "write NumPy files, PATH.npy", SWITCH(as_npy), .commands = "extract" },
	{ "--align", " SIZE", "align the tensors of a .zt to SIZE (64K)",
	  FIELD(parse_positive_size, alignment), "a size, such as 4096", .commands = "convert" },
	{ "--shard-size", " SIZE", "cut the weights of a folder anew, into shards of SIZE",
	  FIELD(parse_positive_size, shard_size), "a size, such as 5G", .commands = "convert" },
	{ "--no-files", NULL, "leave out the side files", SWITCH(no_files),
	  .commands = "convert commit" },
	{ "--force", NULL, "replace what exists", SWITCH(force), .commands = "extract convert" },
	{ "--dtype", " TYPE", "the type of the elements: f32, bf16, i64...",
	  FIELD(parse_any_dtype, dtype), "a little-endian dtype, such as f32 or bf16",
	  .commands = "put" },
	{ "--shape", " SHAPE", "such as 2,3; one -1 follows from the size",
	  FIELD(parse_shape, shape), "a shape, such as 2,3 or 2x3 or -1,3", .commands = "put" },
	{ "--append", NULL, "add rows to the tensor", SWITCH(appends), .commands = "put" },
	{ "--atol", " X", "values within X are equal, whatever their dtypes", set_tolerance,
	  .expects = "a number that is not negative, such as 1e-3", .commands = "diff" },
	{ "--tensors-only", NULL, "do not compare attributes or side files", SWITCH(tensors_only),
	  .commands = "diff" },
	{ "--sort", NULL, "put the largest relative difference first", SWITCH(sorts),
	  .commands = "diff" },
	{ "--pair", " gguf", "pair Hugging Face names with those of llama.cpp",
	  FIELD(parse_pairing, pairs_gguf), "gguf", .commands = "diff" },
	{ "--a-options", " OPTIONS", "as -o, for A alone", FIELD(add_to_list, side_lists[0]),
	  "a list of options", .commands = "diff" },
	{ "--b-options", " OPTIONS", "as -o, for B alone", FIELD(add_to_list, side_lists[1]),
	  "a list of options", .commands = "diff" },
	{ "--skip-unreadable", NULL, "succeed though arrays were skipped", SWITCH(skip_unreadable),
	  .commands = "cat extract convert commit verify stats diff" },
	{ "--help", SWITCH(wants_help) },
	{ "-h", SWITCH(wants_help) },
	{ "--version", SWITCH(wants_version) },
	{ "-V", SWITCH(wants_version) },

	{ "-w", NULL, "mount writable, or fail", set_must_write, .commands = "mount" },
	{ "-f", NULL, "stay in the foreground, and log to stderr", SWITCH(daemon.foreground),
	  .commands = "mount" },
	{ "ro", "|rw", "rw falls back to read-only with a warning", set_read_only,
	  .listed_for = "mount" },
	{ "rw", .parse = set_writable, .commands = "mount" },
	{ "create", NULL, "make SOURCE if it is missing, and mount it writable", set_create,
	  .commands = "mount" },
	{ "rebase", NULL, "move the overlay onto this source", SWITCH(options.rebase),
	  .listed_for = "mount" },
	{ "follow", NULL, "show changes to a zTensor file as they are made", SWITCH(options.follow),
	  .commands = "mount", .is_read_only = true },
	{ "nopassthrough", SWITCH(options.nopassthrough), .commands = "mount" },
	{ "remount", SWITCH(daemon.remount), .commands = "mount" },
	{ "allow_other", NULL, "let other users in", SWITCH(daemon.is_for_others),
	  .commands = "mount", .is_for_libfuse = true },
	{ "allow_root", SWITCH(daemon.is_for_others), .commands = "mount", .is_for_libfuse = true },
	{ "debug", SWITCH(daemon.foreground), .commands = "mount", .is_for_libfuse = true },
	{ "io", "=auto|direct|cached", "how reads meet the page cache", FIELD(parse_io, options.io),
	  "auto, direct or cached", .listed_for = "mount" },
	{ "log", "=FILE", "log there instead of to syslog",
	  FIELD(parse_local_path, daemon.log_path), "a file name", .commands = "mount" },
	{ "unconfined", SWITCH(daemon.is_unconfined), .commands = "mount" },
	{ "uid", .parse = set_uid, .expects = "a number" },
	{ "gid", .parse = set_gid, .expects = "a number" },
	{ "umask", .parse = set_umask, .expects = "an octal number, such as 027" },

	{ "compress", "[=LEVEL]", "store new tensors as seekable zstd", set_compress,
	  .expects = "a zstd level from 1 to 22, or a negative one for speed",
	  .listed_for = "mount convert put commit" },
	{ "planes", NULL, "compress better, for tensormount alone to read", SWITCH(options.planes),
	  .listed_for = "mount convert put commit" },
	{ "delta", NULL, "store what changed, for tensormount alone to read", SWITCH(options.delta),
	  .commands = "commit" },
	{ "zt", "=2|1.2", "the zTensor version of a new file",
	  FIELD(parse_version, options.new_version), "2 or 1.2",
	  .listed_for = "mount convert put commit" },

	{ "model", NULL, "take a folder as the one model in it", .parse = set_model },
	{ "weights", "=FILE", "the file of that folder that holds the weights",
	  FIELD(parse_local_path, options.weights), "a file of the folder" },
	{ "files", "=DIR", "take config.json and the other side files from there",
	  FIELD(parse_source, options.files), "a directory or its URL" },
	{ "shard_size", "=SIZE", "cut the weights in .as/hf into shards of SIZE (5G)",
	  FIELD(parse_positive_size, options.shard_size), "a size, such as 5G",
	  .listed_for = "mount cat convert" },
	{ "overlay", "=FILE.zt", "the file that holds changes to the source",
	  FIELD(parse_local_path, options.overlay), "the name of a local zTensor file" },
	{ "state", "=NAME", "read an earlier state; 'log' lists them",
	  FIELD(parse_source, options.state), "the name of a state", .is_read_only = true },
	{ "dtype", "=TYPE", "dequantize, and cast to f32, f16 or bf16; or auto",
	  FIELD(parse_dtype, options.transform), "f32, f16, bf16 or auto", .is_read_only = true },
	{ "lora", "=DIR", "merge a PEFT adapter", FIELD(add_adapter, options.transform.adapters),
	  "an adapter's folder or URL", .is_read_only = true },
	{ "lora_scale", "=X", "the strength of the adapter before it (1)",
	  FIELD(scale_last_adapter, options.transform.adapters), "a number, and follows 'lora'" },
	{ "rename", "=s/REGEX/TEXT/", "rename tensors, as sed -E would",
	  FIELD(add_rename, options.transform.renames),
	  "s/REGEX/TEXT/, in which a comma is written \\,", .is_read_only = true },
	{ "tree", NULL, "let dots in names make directories", SWITCH(options.tree) },
	{ "subdir", "=PATH", "take only that directory",
	  FIELD(parse_text, options.transform.subdir), "a path" },
	{ "only", "=GLOB", "take only the tensors that match",
	  FIELD(add_to_list, options.transform.only), "a glob", .is_read_only = true },
	{ "except", "=GLOB", "leave out the tensors that match",
	  FIELD(add_to_list, options.transform.except), "a glob", .is_read_only = true },
	{ "verify", NULL, "check a tensor before its first byte is read", SWITCH(options.verify) },
	{ "noverify", NULL, "check no checksum, to salvage damaged data", SWITCH(options.noverify),
	  .commands = "mount info ls show cat extract convert stats diff compact" },
	{ "outside_links", NULL, "follow links out of the model's folder",
	  SWITCH(options.outside_links) },
	{ "cache", "=SIZE", "memory for decoded data (256M)", FIELD(parse_size, options.cache_size),
	  "a size, such as 256M" },
	{ "cache_dir", "=DIR", "where remote data is kept",
	  FIELD(parse_local_path, options.cache_dir), "a local directory" },
	{ "cache_dir_size", "=SIZE", "how much of it (10G)",
	  FIELD(parse_positive_size, options.cache_dir_size), "a size, such as 20G" },
	{ 0 },
};

const struct cli_option *cli_option_find(const char *name)
{
	const struct cli_option *option = cli_options;
	while (option->name && strcmp(name, option->name) != 0)
		option++;
	return option->name ? option : NULL;
}

static bool has_word(const char *words, const char *word)
{
	for (size_t len; *words; words += len + (words[len] == ' '))
		if (tmt_span_is((struct tmt_span){ words, len = strcspn(words, " ") }, word))
			return true;
	return false;
}

bool cli_option_is_taken_by(const struct cli_option *option, const struct command *command)
{
	if (option->listed_for && has_word(option->listed_for, command->name))
		return true;
	return option->commands ? has_word(option->commands, command->name) : command->reads_source;
}

void cli_options_add_help(struct tmt_buffer *out, const struct command *command)
{
	for (const struct cli_option *option = cli_options; option->name; option++) {
		if (!option->help || !cli_option_is_taken_by(option, command) ||
		    (option->listed_for && !has_word(option->listed_for, command->name)))
			continue;
		const char *lead = option->name[0] == '-' ? "" : "-o ";
		tmt_buffer_printf(out, "  %s%s%-*s %s\n", lead, option->name,
				  24 - (int)(strlen(lead) + strlen(option->name)),
				  option->argument ?: "", option->help);
	}
}
