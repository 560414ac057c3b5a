/* The text of --help. */
#include "cli/command.h"

#include "cli/options.h"

static const char about_sources[] =
	"\nA source is a zTensor, safetensors, GGUF, PyTorch, NumPy, ONNX, HDF5 or IDX\n"
	"file, a model's or a checkpoint's folder, a mount or a file in one, or a URL:\n"
	"http(s)://, s3://, hf:// or ollama://.\n";

static void add_overview(struct tmt_buffer *out)
{
	tmt_buffer_add_string(out, "Usage: tensormount COMMAND [OPTION...] OPERAND...\n");
	for (const struct command *command = commands; command->name; command++) {
		if (command->heading)
			tmt_buffer_printf(out, "\n%s:\n", command->heading);
		tmt_buffer_printf(out, "  %s %-*s %s\n", command->name,
				  28 - (int)strlen(command->name), command->operands,
				  command->summary);
	}
	tmt_buffer_add_string(out, about_sources);
	tmt_buffer_add_string(
		out, "Only mount and unmount need FUSE.\n"
		     "'tensormount COMMAND --help' gives a command's options, and --version the\n"
		     "version. The manual is tensormount(1).\n");
}

void help_add(struct tmt_buffer *out, const struct command *command)
{
	if (!command) {
		add_overview(out);
		return;
	}
	TMT_BUFFER(options);
	cli_options_add_help(&options, command);
	out->failed |= options.failed;
	tmt_buffer_printf(out, "Usage: tensormount %s %s%s\n\n%s", command->name,
			  options.len > 0 ? "[OPTION...] " : "", command->operands,
			  command->description);
	if (options.len > 0)
		tmt_buffer_printf(out, "\nOptions:\n%s", tmt_buffer_string(&options));
	if (command->reads_source)
		tmt_buffer_add_string(out, about_sources);
	tmt_buffer_add_string(out, "\nThe manual is tensormount(1).\n");
}
