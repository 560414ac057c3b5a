#include "cli/help.h"

static const struct {
	unsigned kind;
	const char *spelling, *meaning;
} options[] = {
	{ TAKES_JSON, "--json", "print JSON, for scripts" },
	{ TAKES_TREE, "--tree", "indent the paths; implies -o tree" },
	{ TAKES_NPY, "--npy", "write NumPy files, PATH.npy" },
	{ TAKES_ALIGN, "--align SIZE", "align the tensors of a .zt to SIZE (64K)" },
	{ TAKES_FORCE, "--force", "replace what exists" },
	{ TAKES_ATOL, "--atol X", "values within X are equal, whatever their dtypes" },
	{ TAKES_TENSORS_ONLY, "--tensors-only", "do not compare attributes" },
	{ TAKES_SKIP_UNREADABLE, "--skip-unreadable", "succeed though arrays were skipped" },
	{ TAKES_MOUNT_OPTIONS, "-w", "mount writable, or fail" },
	{ TAKES_MOUNT_OPTIONS, "-f", "stay in the foreground, and log to stderr" },
	{ TAKES_MOUNT_OPTIONS, "-o ro|rw", "rw falls back to read-only with a warning" },
	{ TAKES_MOUNT_OPTIONS, "-o create", "make SOURCE if it is missing, and mount it writable" },
	{ TAKES_MOUNT_OPTIONS, "-o rebase", "move the overlay onto this source" },
	{ TAKES_MOUNT_OPTIONS, "-o allow_other", "let other users in" },
	{ TAKES_MOUNT_OPTIONS, "-o io=auto|direct|cached", "how reads meet the page cache" },
	{ TAKES_MOUNT_OPTIONS, "-o log=FILE", "log there instead of to syslog" },
	{ TAKES_WRITE_OPTIONS, "-o compress[=LEVEL]", "store new tensors as seekable zstd" },
	{ TAKES_WRITE_OPTIONS, "-o planes", "compress better, for tensormount alone to read" },
	{ TAKES_WRITE_OPTIONS, "-o zt=2|1.2", "the zTensor version of a new file" },
	{ TAKES_SOURCE_OPTIONS, "-o overlay=FILE.zt", "the file that holds changes to the source" },
	{ TAKES_SOURCE_OPTIONS, "-o dtype=f32|f16|bf16",
	  "serve float, quantized and sparse tensors as that" },
	{ TAKES_SOURCE_OPTIONS, "-o tree", "let dots in names make directories" },
	{ TAKES_SOURCE_OPTIONS, "-o subdir=PATH", "take only that directory" },
	{ TAKES_SOURCE_OPTIONS, "-o only=GLOB", "take only the tensors that match" },
	{ TAKES_SOURCE_OPTIONS, "-o except=GLOB", "leave out the tensors that match" },
	{ TAKES_SOURCE_OPTIONS, "-o verify", "check a tensor before its first byte is read" },
	{ TAKES_SOURCE_OPTIONS, "-o noverify", "check no checksum, to salvage damaged data" },
	{ TAKES_SOURCE_OPTIONS, "-o outside_links", "follow links out of the model's folder" },
	{ TAKES_SOURCE_OPTIONS, "-o cache=SIZE", "memory for decoded data (256M)" },
	{ TAKES_SOURCE_OPTIONS, "-o cache_dir=DIR", "where remote data is kept" },
	{ TAKES_SOURCE_OPTIONS, "-o cache_dir_size=SIZE", "how much of it (10G)" },
};

static const char about_sources[] =
	"\nA source is a zTensor, safetensors, GGUF, PyTorch, NumPy, ONNX, HDF5 or IDX\n"
	"file, a shard index, a directory, or a URL: http(s)://, s3:// or hf://.\n";

static void add_overview(struct tmt_buffer *out)
{
	tmt_buffer_add_string(out, "Usage: tensormount COMMAND [OPTION...] OPERAND...\n\n");
	for (const struct command *command = commands; command->name; command++)
		tmt_buffer_printf(out, "  %s %-*s %s\n", command->name,
				  28 - (int)strlen(command->name), command->operands,
				  command->summary);
	tmt_buffer_add_string(out, about_sources);
	tmt_buffer_add_string(
		out, "Only mount and unmount need FUSE.\n\n"
		     "'tensormount COMMAND --help' gives a command's options, and --version the\n"
		     "version. The manual is tensormount(1).\n");
}

void help_add(struct tmt_buffer *out, const struct command *command)
{
	if (!command) {
		add_overview(out);
		return;
	}
	tmt_buffer_printf(out, "Usage: tensormount %s %s%s\n\n%s", command->name,
			  command->takes ? "[OPTION...] " : "", command->operands,
			  command->description);
	if (command->takes)
		tmt_buffer_add_string(out, "\nOptions:\n");
	for (size_t i = 0; i < TMT_COUNT(options); i++)
		if (command->takes & options[i].kind)
			tmt_buffer_printf(out, "  %-24s %s\n", options[i].spelling,
					  options[i].meaning);
	if (command->takes & TAKES_SOURCE_OPTIONS)
		tmt_buffer_add_string(out, about_sources);
	tmt_buffer_add_string(out, "\nThe manual is tensormount(1).\n");
}
