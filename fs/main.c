#include "command.h"
#include "messages.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

struct command {
	const char *name;
	const char *operands;
	size_t least, most; /* operands */
	unsigned takes;
	int (*run)(struct invocation *invocation);
	const char *summary;
};

static const struct command commands[] = {
	{ "mount", "SOURCE MOUNTPOINT", 2, 2, TAKES_SOURCE_OPTIONS | TAKES_MOUNT_OPTIONS,
	  command_mount, "show SOURCE as a directory ('mount' may be left out)" },
	{ "unmount", "MOUNTPOINT", 1, 1, 0, command_unmount, "unmount once everything is saved" },
	{ "ls", "SOURCE", 1, 1, TAKES_SOURCE_OPTIONS | TAKES_LIST_FLAGS, command_ls,
	  "list the tensors; --json, --tree" },
	{ "cat", "SOURCE PATH...", 2, SIZE_MAX, TAKES_SOURCE_OPTIONS, command_cat,
	  "print files that a mount would have" },
	{ "compact", "FILE", 1, 1, 0, command_compact,
	  "rewrite a zTensor file without dead bytes" },
	{ "repair", "FILE", 1, 1, 0, command_repair,
	  "cut a torn file back to its last whole state" },
};

static const char option_help[] =
	"\nOptions:\n"
	"  -w                   mount writable, or fail\n"
	"  -f                   stay in the foreground\n"
	"  -o create            make SOURCE if it is missing, and mount it writable\n"
	"  -o compress[=LEVEL]  store new tensors as seekable zstd\n"
	"  -o zt=2|1.2          the zTensor version of a new file\n"
	"  -o tree              let dots in names make directories\n"
	"  -o subdir=PATH       serve only that directory\n"
	"  -o verify            check a tensor's digest before serving it\n"
	"  -o cache=SIZE        memory for decoded data (256M)\n"
	"  -o log=FILE          log there instead of to syslog\n"
	"  -h, --help, -V, --version\n"
	"\nSOURCE is a tensor file, a shard index or a directory. See tensormount(1).\n";

static void print_help(FILE *out)
{
	fprintf(out, "Usage: tensormount COMMAND [OPTION...] OPERAND...\n\nCommands:\n");
	for (size_t i = 0; i < TMT_COUNT(commands); i++)
		fprintf(out, "  %-7s %-18s %s\n", commands[i].name, commands[i].operands,
			commands[i].summary);
	fputs(option_help, out);
}

static int wrong_usage(const struct tmt_error *err)
{
	tmt_log(TMT_ERROR, "%s; see 'tensormount --help'", err->text);
	return EXIT_USAGE;
}

/* Takes the command's name off the operands. Without one, it is mount. */
static const struct command *take_command(struct invocation *invocation)
{
	for (size_t i = 0; i < TMT_COUNT(commands); i++)
		if (strcmp(invocation->operands[0], commands[i].name) == 0) {
			invocation->operands++;
			invocation->operand_count--;
			return &commands[i];
		}
	return invocation->operand_count == commands[0].least ? &commands[0] : NULL;
}

static int dispatch(struct invocation *invocation)
{
	if (invocation->wants_version) {
		puts("tensormount " TMT_VERSION);
		return EXIT_SUCCESS;
	}
	if (invocation->wants_help || invocation->operand_count == 0) {
		print_help(invocation->wants_help ? stdout : stderr);
		return invocation->wants_help ? EXIT_SUCCESS : EXIT_USAGE;
	}

	struct tmt_error err;
	const struct command *command = take_command(invocation);
	if (!command)
		tmt_error_set(&err, "'%s' is not a command, and mounting takes SOURCE MOUNTPOINT",
			      invocation->operands[0]);
	else if (invocation->operand_count < command->least ||
		 invocation->operand_count > command->most)
		tmt_error_set(&err, "%s takes %s", command->name, command->operands);
	else if (invocation_surplus(invocation, command->takes))
		tmt_error_set(&err, "%s does not take the option '%s'", command->name,
			      invocation_surplus(invocation, command->takes));
	else if (tmt_options_settle(&invocation->options, command->run == command_mount, &err) == 0)
		return command->run(invocation);
	return wrong_usage(&err);
}

/* Each shard of a model stays open. */
static void allow_many_files(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

/* If stderr were closed, a container could take its number, and get the next message. */
static void fill_standard_descriptors(void)
{
	int spare;
	do
		spare = open("/dev/null", O_RDONLY);
	while (spare >= 0 && spare <= STDERR_FILENO);
	tmt_close_at(&spare);
}

int main(int argc, char **argv)
{
	fill_standard_descriptors();
	messages_to_stderr();
	allow_many_files();
	signal(SIGXFSZ, SIG_IGN); /* a write then fails with EFBIG, which can be reported */

	struct tmt_error err;
	TMT_CLEANUP(invocation_free) struct invocation invocation = { 0 };
	return invocation_parse(&invocation, argc, argv, &err) < 0 ? wrong_usage(&err) :
								     dispatch(&invocation);
}
