#include "cli/command.h"

#include "base/spelling.h"
#include "base/units.h"
#include "source/url.h"

#include <fuse_opt.h>
#include <getopt.h>
#include <math.h>

/* mount(8) passes these on from fstab. We are always nodev and nosuid, and keep no access times. */
static const char *const fstab_options[] = {
	"defaults", "auto",	  "noauto",   "nofail",	    "_netdev",	  "comment",
	"user",	    "nouser",	  "users",    "owner",	    "group",	  "dev",
	"nodev",    "suid",	  "nosuid",   "relatime",   "norelatime", "strictatime",
	"lazytime", "nolazytime", "diratime", "nodiratime", NULL,
};

/* libfuse's options for things that we settle ourselves. */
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

static const char *const fuse_options[] = {
	"allow_other",
	"allow_root",
	"auto_unmount",
	"fsname",
	"debug",
	"exec",
	"noexec",
	"sync",
	"async",
	"dirsync",
	"atime",
	"noatime",
	"context",
	"fscontext",
	"defcontext",
	"rootcontext",
	"default_permissions",
	NULL,
};

enum {
	FLAG_JSON = 256,
	FLAG_TREE,
	FLAG_NPY,
	FLAG_ALIGN,
	FLAG_FORCE,
	FLAG_ATOL,
	FLAG_SKIP_UNREADABLE,
	FLAG_TENSORS_ONLY
};

static const struct option long_flags[] = {
	{ "json", no_argument, NULL, FLAG_JSON },
	{ "tree", no_argument, NULL, FLAG_TREE },
	{ "npy", no_argument, NULL, FLAG_NPY },
	{ "align", required_argument, NULL, FLAG_ALIGN },
	{ "force", no_argument, NULL, FLAG_FORCE },
	{ "atol", required_argument, NULL, FLAG_ATOL },
	{ "skip-unreadable", no_argument, NULL, FLAG_SKIP_UNREADABLE },
	{ "tensors-only", no_argument, NULL, FLAG_TENSORS_ONLY },
	{ "help", no_argument, NULL, 'h' },
	{ "version", no_argument, NULL, 'V' },
	{ 0 },
};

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
	for (const struct option *known = long_flags; known->name; known++)
		tmt_guess_consider(&flag, known->name);
	tmt_options_guess(&listed);
	tmt_guess_consider(&listed, "log");
	for (const char *const *known = fuse_options; *known; known++)
		tmt_guess_consider(&listed, *known);

	if (!flag.best && !listed.best)
		return tmt_fail(err, EINVAL, "unknown option '%s%s'", dashes, TMT_SHOW(typed));
	bool is_flag =
		flag.best && (!listed.best || flag.distance < listed.distance + (*dashes != 0));
	return tmt_fail(err, EINVAL, "unknown option '%s%s'; did you mean '%s%s'?", dashes,
			TMT_SHOW(typed), is_flag ? "--" : "-o ", is_flag ? flag.best : listed.best);
}

static void note_use(struct invocation *invocation, unsigned kind, const char *example)
{
	invocation->given |= kind;
	invocation->example[__builtin_ctz(kind)] = example;
}

const char *invocation_surplus(const struct invocation *invocation, unsigned takes)
{
	unsigned surplus = invocation->given & ~takes;
	return surplus ? invocation->example[__builtin_ctz(surplus)] : NULL;
}

static int add_fuse_option(struct invocation *invocation, const char *name, const char *value,
			   struct tmt_error *err)
{
	TMT_BUFFER(option);
	tmt_buffer_printf(&option, "%s%s%s", name, value ? "=" : "", value ?: "");
	TMT_TRY(tmt_buffer_check(&option, err));
	return fuse_opt_add_opt_escaped(&invocation->fuse_options, tmt_buffer_string(&option)) < 0 ?
		       tmt_fail_memory(err) :
		       0;
}

static int take_option(struct invocation *invocation, char *name, struct tmt_error *err)
{
	char *value = strchr(name, '=');
	if (value)
		*value++ = '\0';
	for (size_t i = 0; i < TMT_COUNT(refused_options); i++)
		if (strcmp(name, refused_options[i].name) == 0)
			return tmt_fail(err, EINVAL, "option '%s' is not supported: %s", name,
					refused_options[i].why);
	bool is_for_mount = true;
	if (strcmp(name, "log") == 0) {
		invocation->log_path = value;
		if (!value || !*value || tmt_is_url(value))
			return tmt_fail(err, EINVAL, "option 'log' takes a file name");
	} else if (strcmp(name, "unconfined") == 0 && !value) {
		invocation->is_unconfined = true;
	} else if (is_among(name, fuse_options)) {
		invocation->foreground |= strcmp(name, "debug") == 0;
		invocation->is_for_others |= strncmp(name, "allow_", strlen("allow_")) == 0;
		TMT_TRY(add_fuse_option(invocation, name, value, err));
	} else if (!is_among(name, fstab_options) && strncmp(name, "x-", 2) != 0) {
		int rc = tmt_options_set(&invocation->options, name, value, err);
		if (rc < 0)
			return rc == -ENOENT ? unknown_option("", name, err) : rc;
		is_for_mount = strcmp(name, "rw") == 0 || strcmp(name, "create") == 0;
	}
	note_use(invocation, is_for_mount ? TAKES_MOUNT_OPTIONS : TAKES_SOURCE_OPTIONS, name);
	return 0;
}

/* Options are separated by commas. A backslash takes the next character as it is. */
static int take_option_list(struct invocation *invocation, const char *list, struct tmt_error *err)
{
	char *copy = tmt_arena_alloc(&invocation->arena, strlen(list) + 1, 1);
	if (!copy)
		return tmt_fail_memory(err);
	while (*list) {
		char *option = copy;
		for (; *list && *list != ','; list++) {
			list += list[0] == '\\' && list[1];
			*copy++ = *list;
		}
		list += *list == ',';
		copy++;
		if (*option)
			TMT_TRY(take_option(invocation, option, err));
	}
	return 0;
}

static int take_alignment(struct invocation *invocation, const char *text, struct tmt_error *err)
{
	note_use(invocation, TAKES_ALIGN, "--align");
	if (!tmt_size_parse(text, &invocation->alignment) || invocation->alignment == 0)
		return tmt_fail(err, EINVAL, "--align takes a size, such as 4096");
	return 0;
}

static int take_tolerance(struct invocation *invocation, const char *text, struct tmt_error *err)
{
	char *end;
	note_use(invocation, TAKES_ATOL, "--atol");
	invocation->tolerance = strtod(text, &end);
	if (end == text || *end || !isfinite(invocation->tolerance) || invocation->tolerance < 0)
		return tmt_fail(err, EINVAL,
				"--atol takes a number that is not negative, such as 1e-3");
	return 0;
}

static int refuse_flag(const char *word, struct tmt_error *err)
{
	bool is_long = strncmp(word, "--", 2) == 0;
	if (optopt == 0 && is_long)
		return unknown_option("--", word + 2, err);
	if (optopt >= FLAG_JSON || optopt == 'h' || optopt == 'V')
		return tmt_fail(err, EINVAL, "option '%.*s' takes no value",
				(int)strcspn(word, "="), word);
	return tmt_fail(err, EINVAL, "unknown option '-%c'", optopt);
}

static int take_flag(struct invocation *invocation, int flag, const char *word,
		     struct tmt_error *err)
{
	switch (flag) {
	case 'o':
		return take_option_list(invocation, optarg, err);
	case 'd':
		return take_option_list(invocation, "debug", err);
	case 'f':
		invocation->foreground = true;
		note_use(invocation, TAKES_MOUNT_OPTIONS, "-f");
		return 0;
	case 'w':
		invocation->options.access = TMT_WRITE_OR_FAIL;
		note_use(invocation, TAKES_MOUNT_OPTIONS, "-w");
		return 0;
	case FLAG_JSON:
		invocation->as_json = true;
		note_use(invocation, TAKES_JSON, "--json");
		return 0;
	case FLAG_TREE:
		invocation->options.tree = true;
		note_use(invocation, TAKES_TREE, "--tree");
		return 0;
	case FLAG_NPY:
		note_use(invocation, TAKES_NPY, "--npy");
		return 0;
	case FLAG_FORCE:
		note_use(invocation, TAKES_FORCE, "--force");
		return 0;
	case FLAG_SKIP_UNREADABLE:
		note_use(invocation, TAKES_SKIP_UNREADABLE, "--skip-unreadable");
		return 0;
	case FLAG_TENSORS_ONLY:
		note_use(invocation, TAKES_TENSORS_ONLY, "--tensors-only");
		return 0;
	case FLAG_ALIGN:
		return take_alignment(invocation, optarg, err);
	case FLAG_ATOL:
		return take_tolerance(invocation, optarg, err);
	case 'h':
		invocation->wants_help = true;
		return 0;
	case 'V':
		invocation->wants_version = true;
		return 0;
	case ':':
		return optopt == 'o' ? tmt_fail(err, EINVAL, "-o needs a list of options") :
				       tmt_fail(err, EINVAL, "%s needs a value", word);
	default:
		return refuse_flag(word, err);
	}
}

int invocation_parse(struct invocation *invocation, int argc, char **argv, struct tmt_error *err)
{
	*invocation = (struct invocation){ .options = tmt_options_default() };
	for (int flag; (flag = getopt_long(argc, argv, ":o:dfwhV", long_flags, NULL)) != -1;)
		TMT_TRY(take_flag(invocation, flag, argv[optind - 1], err));
	invocation->operands = argv + optind;
	invocation->operand_count = (size_t)(argc - optind);
	return 0;
}

void invocation_free(struct invocation *invocation)
{
	tmt_options_free(&invocation->options);
	free(invocation->fuse_options);
	tmt_arena_free(&invocation->arena);
}
