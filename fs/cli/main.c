/* Sets the process up, finds the command, and runs it. */
#include "base/spelling.h"
#include "cli/command.h"
#include "cli/options.h"
#include "cli/secrets.h"
#include "messages.h"
#include "source/url.h"
#include "terminal.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>

static const struct command *command_named(const char *name)
{
	for (const struct command *command = commands; command->name; command++)
		if (strcmp(name, command->name) == 0)
			return command;
	return NULL;
}

/* The command that a mistyped word probably means, or NULL if the word may name a source. */
static const char *guess_command(const char *word)
{
	static const char *const synonyms[][2] = {
		{ "umount", "unmount" },   { "list", "ls" },	  { "inspect", "info" },
		{ "describe", "info" },	   { "history", "log" },  { "undo", "revert" },
		{ "check", "verify" },	   { "compare", "diff" }, { "merge", "convert" },
		{ "statistics", "stats" },
	};
	if (strchr(word, '/') || access(word, F_OK) == 0)
		return NULL;
	for (size_t i = 0; i < TMT_COUNT(synonyms); i++)
		if (strcmp(word, synonyms[i][0]) == 0)
			return synonyms[i][1];
	struct tmt_guess guess = { .typed = tmt_span_of(word) };
	for (const struct command *command = commands; command->name; command++)
		tmt_guess_consider(&guess, command->name);
	return guess.best;
}

static bool is_empty_directory(const char *path)
{
	enum { DOT_AND_DOT_DOT = 2 };
	DIR *directory = opendir(path);
	if (!directory)
		return false;
	int entries = 0;
	while (entries <= DOT_AND_DOT_DOT && readdir(directory))
		entries++;
	closedir(directory);
	return entries <= DOT_AND_DOT_DOT;
}

/* Whether the operands can be a source and a mount point, with the word "mount" left out. */
static bool may_be_mount(const struct invocation *invocation)
{
	const char *source = invocation->operands[0];
	return invocation->operand_count == commands->least &&
	       (invocation->options.create || invocation->daemon.remount ||
		strpbrk(source, "/.:") || access(source, F_OK) == 0 ||
		is_empty_directory(invocation->operands[1]));
}

static int no_such_command(const char *word, const char *guess, struct tmt_error *err)
{
	TMT_BUFFER(shown);
	word = tmt_url_add_public(&shown, word);
	if (guess)
		tmt_error_set(err, "'%s' is not a command; did you mean '%s'?", word, guess);
	else if (!strpbrk(word, "/.:") && access(word, F_OK) < 0)
		tmt_error_set(err, "'%s' is not a command, nor a file to mount", word);
	else
		tmt_error_set(err, "'%s' is not a command, and mounting takes SOURCE MOUNTPOINT",
			      word);
	return messages_wrong_usage(NULL, err);
}

/* Of one command, or with NULL of the program. */
static int print_help(const struct command *command, bool is_asked_for, struct tmt_error *err)
{
	TMT_BUFFER(text);
	help_add(&text, command);
	if (is_asked_for)
		return messages_output_buffer(&text, err);
	terminal_print("%s", tmt_buffer_string(&text));
	return EXIT_USAGE;
}

/* The option of this command that another command's is often mistaken for, or NULL. */
static const char *option_meant(const char *given, const struct command *command)
{
	static const char *const slips[][2] = {
		{ "-f", "--force" },
		{ "--dtype", "dtype" },
		{ "dtype", "--dtype" },
	};
	for (size_t i = 0; i < TMT_COUNT(slips); i++)
		if (strcmp(given, slips[i][0]) == 0 &&
		    cli_option_is_taken_by(cli_option_find(slips[i][1]), command))
			return slips[i][1];
	return NULL;
}

static int check_usage(const struct command *command, struct invocation *invocation,
		       struct tmt_error *err)
{
	if (invocation->operand_count < command->least || invocation->operand_count > command->most)
		return tmt_fail(err, EINVAL, "%s takes %s", command->name, command->operands);
	if (command->run == command_diff)
		TMT_TRY(invocation_take_sides(invocation, err));
	TMT_FOR_ITEMS(struct cli_option, given, &invocation->given) {
		if (cli_option_is_taken_by(given, command))
			continue;
		const char *meant = option_meant(given->name, command);
		if (!meant)
			return tmt_fail(err, EINVAL, "%s does not take the option '%s'",
					command->name, given->name);
		return tmt_fail(err, EINVAL,
				"%s does not take the option '%s'; did you mean '%s%s'?",
				command->name, given->name, meant[0] == '-' ? "" : "-o ", meant);
	}
	return tmt_options_settle(&invocation->options, command == commands, err);
}

static void take_operand(struct invocation *invocation)
{
	invocation->operand_count--;
	invocation->operands++;
}

/* Returns an exit status, or a negative errno. */
static int dispatch(struct invocation *invocation, struct tmt_error *err)
{
	if (invocation->wants_version)
		return messages_output(TMT_SPAN("tensormount " TMT_VERSION "\n"), err);
	if (invocation->operand_count > 0 && strcmp(invocation->operands[0], "help") == 0) {
		invocation->wants_help = true;
		take_operand(invocation);
	}
	if (invocation->operand_count == 0)
		return print_help(NULL, invocation->wants_help, err);

	const char *word = invocation->operands[0];
	const struct command *command = command_named(word);
	if (command)
		take_operand(invocation);
	const char *guess = command || invocation->options.create ? NULL : guess_command(word);
	if (invocation->wants_help && !guess)
		return print_help(command, true, err);
	if (!command && (guess || !may_be_mount(invocation)))
		return no_such_command(word, guess, err);
	command = command ?: commands;
	if (check_usage(command, invocation, err) < 0)
		return messages_wrong_usage(command->name, err);
	return command->run(invocation, err);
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

/* If stderr were closed, a container could be opened as descriptor 2, and messages would then be
 * written into it. */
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
	tmt_log_set_sink(messages_write);
	allow_many_files();
	/* With an arena for each thread, memory that the cache frees would not be reused. */
	mallopt(M_ARENA_MAX, 2);
	signal(SIGXFSZ, SIG_IGN); /* a write then fails with EFBIG, which can be reported */

	struct tmt_error err;
	TMT_CLEANUP(tmt_arena_free) struct tmt_arena arena = { 0 };
	char **arguments = secrets_hide_arguments(argc, argv, &arena);
	if (!arguments) {
		tmt_error_set(&err, "out of memory");
		return messages_fail(&err);
	}
	TMT_CLEANUP(invocation_free) struct invocation invocation = { 0 };
	if (invocation_parse(&invocation, argc, arguments, &err) < 0)
		return messages_wrong_usage(NULL, &err);
	int status = dispatch(&invocation, &err);
	return status < 0 ? messages_fail(&err) : status;
}
