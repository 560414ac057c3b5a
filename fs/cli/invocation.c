#include "cli/invocation.h"

#include "base/spelling.h"
#include "cli/options.h"
#include "source/url.h"

#include <fuse_opt.h>
#include <getopt.h>

/* mount(8) passes these on from fstab. We are always nodev and nosuid, and keep no access times. */
static const char *const fstab_options[] = {
	"defaults", "auto",	  "noauto",   "nofail",	    "_netdev",	  "comment",
	"user",	    "nouser",	  "users",    "owner",	    "group",	  "dev",
	"nodev",    "suid",	  "nosuid",   "relatime",   "norelatime", "strictatime",
	"lazytime", "nolazytime", "diratime", "nodiratime", NULL,
};

/* For a remount, mount(8) passes on what the kernel shows of the mount. These follow "remount". */
static const char *const kernel_options[] = { "user_id", "group_id", "max_read", "seclabel", NULL };

/* libfuse's options for what tensormount decides by itself. */
static const struct {
	const char *name, *why;
} refused_options[] = {
	{ "kernel_cache", "use io=cached" },
	{ "auto_cache", "use io=cached" },
	{ "direct_io", "use io=direct" },
	{ "max_read", "requests are as large as they can be" },
	{ "max_write", "requests are as large as they can be" },
	{ "max_threads", "threads are started as they are needed" },
	{ "max_idle_threads", "threads are started as they are needed" },
	{ "clone_fd", "all threads share one connection" },
	{ "subtype", "the type is always fuse.tensormount" },
};

/* These go to libfuse, and mean nothing to us. */
static const char *const fuse_options[] = {
	"auto_unmount", "fsname",
	"exec",		"noexec",
	"sync",		"async",
	"dirsync",	"atime",
	"noatime",	"context",
	"fscontext",	"defcontext",
	"rootcontext",	"default_permissions",
	NULL,
};

/* getopt_long() returns this plus the index of a long flag's row. */
enum { LONG_FLAG = 256 };

static bool is_among(const char *name, const char *const *list)
{
	while (*list && strcmp(name, *list) != 0)
		list++;
	return *list;
}

/* `name` may go on with "=VALUE". A flag is often meant for an option of -o, and the reverse. */
static int unknown_option(const char *dashes, const char *name, struct tmt_error *err)
{
	TMT_BUFFER(shown);
	name = tmt_url_add_public(&shown, name);
	struct tmt_span typed = { name, strcspn(name, "=") };
	struct tmt_guess flag = { .typed = typed }, listed = { .typed = typed };
	for (const struct cli_option *known = cli_options; known->name; known++)
		if (known->name[0] != '-')
			tmt_guess_consider(&listed, known->name);
		else if (known->name[1] == '-')
			tmt_guess_consider(&flag, known->name + 2);
	for (const char *const *known = fuse_options; *known; known++)
		tmt_guess_consider(&listed, *known);

	if (!flag.best && !listed.best)
		return tmt_fail(err, EINVAL, "unknown option '%s%s'", dashes, TMT_SHOW(typed));
	bool is_flag =
		flag.best && (!listed.best || flag.distance < listed.distance + (*dashes != 0));
	return tmt_fail(err, EINVAL, "unknown option '%s%s'; did you mean '%s%s'?", dashes,
			TMT_SHOW(typed), is_flag ? "--" : "-o ", is_flag ? flag.best : listed.best);
}

static int add_fuse_option(struct invocation *invocation, const char *name, const char *value,
			   struct tmt_error *err)
{
	TMT_BUFFER(option);
	tmt_buffer_printf(&option, "%s%s%s", name, value ? "=" : "", value ?: "");
	TMT_TRY(tmt_buffer_check(&option, err));
	char **list = &invocation->daemon.fuse_options;
	if (fuse_opt_add_opt_escaped(list, tmt_buffer_string(&option)) < 0)
		return tmt_fail_memory(err);
	return 0;
}

static int take(struct invocation *invocation, const struct cli_option *option, const char *value,
		struct tmt_error *err)
{
	tmt_buffer_add(&invocation->given, option, sizeof(*option));
	if (option->is_read_only && !invocation->options.read_only_option)
		invocation->options.read_only_option = option->name;
	bool is_valid = !option->parse || option->parse((char *)invocation + option->offset, value);
	if (option->is_for_libfuse)
		return add_fuse_option(invocation, option->name, value, err);
	if (is_valid)
		return 0;
	return tmt_fail(err, EINVAL,
			option->name[0] == '-' ? "%s takes %s" : "option '%s' takes %s",
			option->name, option->expects ?: "no value");
}

/* Takes one "NAME" or "NAME=VALUE" of -o. */
static int take_option(struct invocation *invocation, char *name, struct tmt_error *err)
{
	char *value = strchr(name, '=');
	if (value)
		*value++ = '\0';
	if (invocation->daemon.remount && is_among(name, kernel_options))
		return 0;
	TMT_FOR_ARRAY(refused, refused_options)
		if (strcmp(name, refused->name) == 0)
			return tmt_fail(err, EINVAL, "option '%s' is not supported: %s", name,
					refused->why);
	const struct cli_option other = { name, .commands = "mount",
					  .is_for_libfuse = is_among(name, fuse_options) };
	if (other.is_for_libfuse || is_among(name, fstab_options) || strncmp(name, "x-", 2) == 0)
		return take(invocation, &other, value, err);
	const struct cli_option *option = name[0] == '-' ? NULL : cli_option_find(name);
	return option ? take(invocation, option, value, err) : unknown_option("", name, err);
}

/* Options are separated by commas. A backslash escapes a comma or a backslash, and is otherwise
 * kept, so that the \1 of a rename arrives whole. */
static int take_option_list(struct invocation *invocation, const char *list, struct tmt_error *err)
{
	char *copy = tmt_arena_alloc(&invocation->arena, strlen(list) + 1, 1);
	if (!copy)
		return tmt_fail_memory(err);
	while (*list) {
		char *option = copy;
		for (; *list && *list != ','; list++) {
			list += list[0] == '\\' && (list[1] == ',' || list[1] == '\\');
			*copy++ = *list;
		}
		list += *list == ',';
		copy++;
		if (*option)
			TMT_TRY(take_option(invocation, option, err));
	}
	return 0;
}

static int refuse_flag(const char *word, struct tmt_error *err)
{
	bool is_long = strncmp(word, "--", 2) == 0;
	if (optopt == 0 && is_long)
		return unknown_option("--", word + 2, err);
	if (optopt >= LONG_FLAG)
		return tmt_fail(err, EINVAL, "option '%.*s' takes no value",
				(int)strcspn(word, "="), word);
	return tmt_fail(err, EINVAL, "unknown option '-%c'", optopt);
}

static int take_flag(struct invocation *invocation, int flag, const char *word,
		     struct tmt_error *err)
{
	switch (flag) {
	case 'o':
		tmt_buffer_add(&invocation->option_lists, &optarg, sizeof(optarg));
		return take_option_list(invocation, optarg, err);
	case 'd':
		return take_option_list(invocation, "debug", err);
	case ':':
		return optopt == 'o' ? tmt_fail(err, EINVAL, "-o needs a list of options") :
				       tmt_fail(err, EINVAL, "%s needs a value", word);
	case '?':
		return refuse_flag(word, err);
	default:
		return take(invocation,
			    flag >= LONG_FLAG ? &cli_options[flag - LONG_FLAG] :
						cli_option_find((char[]){ '-', (char)flag, '\0' }),
			    optarg, err);
	}
}

/* Describes the table's flags as getopt_long() wants them. */
static int list_flags(struct tmt_buffer *letters, struct tmt_buffer *words, struct tmt_error *err)
{
	tmt_buffer_add_string(letters, ":o:d");
	for (const struct cli_option *row = cli_options; row->name; row++) {
		struct option word = { row->name + 2,
				       row->argument ? required_argument : no_argument, NULL,
				       LONG_FLAG + (int)(row - cli_options) };
		if (strncmp(row->name, "--", 2) == 0)
			tmt_buffer_add(words, &word, sizeof(word));
		else if (row->name[0] == '-')
			tmt_buffer_printf(letters, "%c%s", row->name[1], row->argument ? ":" : "");
	}
	tmt_buffer_add_byte(letters, '\0');
	tmt_buffer_resize(words, words->len + sizeof(struct option));
	return letters->failed || words->failed ? tmt_fail_memory(err) : 0;
}

static int take_option_lists(struct invocation *invocation, const struct tmt_buffer *lists,
			     struct tmt_error *err)
{
	TMT_TRY(tmt_buffer_check(lists, err));
	TMT_FOR_ITEMS(const char *, list, lists)
		TMT_TRY(take_option_list(invocation, *list, err));
	return 0;
}

/* The options of a side are parsed anew, so that it has lists of its own to add to. */
static int take_side(struct invocation *invocation, size_t side, struct tmt_error *err)
{
	struct tmt_options common = invocation->options;
	invocation->options = tmt_options_default();
	int rc = take_option_lists(invocation, &invocation->option_lists, err);
	if (rc == 0)
		rc = take_option_lists(invocation, &invocation->side_lists[side], err);
	invocation->side_options[side] = invocation->options;
	invocation->options = common;
	return rc;
}

int invocation_take_sides(struct invocation *invocation, struct tmt_error *err)
{
	for (size_t side = 0; side < TMT_COUNT(invocation->side_options); side++) {
		TMT_TRY(take_side(invocation, side, err));
		TMT_TRY(tmt_options_settle(&invocation->side_options[side], false, err));
	}
	return tmt_buffer_check(&invocation->given, err);
}

int invocation_parse(struct invocation *invocation, int argc, char **argv, struct tmt_error *err)
{
	*invocation = (struct invocation){ .options = tmt_options_default() };
	TMT_BUFFER(letters);
	TMT_BUFFER(words);
	TMT_TRY(list_flags(&letters, &words, err));
	const struct option *long_flags = TMT_ITEMS(&words, struct option);
	for (int flag; (flag = getopt_long(argc, argv, letters.bytes, long_flags, NULL)) != -1;)
		TMT_TRY(take_flag(invocation, flag, argv[optind - 1], err));
	invocation->operands = argv + optind;
	invocation->operand_count = (size_t)(argc - optind);
	return tmt_buffer_check(&invocation->given, err);
}

void invocation_free(struct invocation *invocation)
{
	tmt_options_free(&invocation->options);
	for (size_t side = 0; side < TMT_COUNT(invocation->side_options); side++) {
		tmt_options_free(&invocation->side_options[side]);
		tmt_buffer_free(&invocation->side_lists[side]);
	}
	tmt_buffer_free(&invocation->option_lists);
	free(invocation->daemon.fuse_options);
	tmt_buffer_free(&invocation->given);
	tmt_arena_free(&invocation->arena);
}
