#include "command.h"

#include <getopt.h>

/* Each list has a space before and after every name. */

/* mount(8) passes these on from fstab. We are always nodev and nosuid, and keep no access times. */
static const char fstab_options[] =
	" defaults auto noauto nofail _netdev comment user nouser users owner group"
	" dev nodev suid nosuid relatime norelatime strictatime lazytime nolazytime"
	" diratime nodiratime ";

/* Habits from other FUSE filesystems, for things that we settle ourselves. */
static const char settled_options[] =
	" default_permissions nonempty subtype use_ino kernel_cache auto_cache big_writes"
	" max_read max_write max_threads max_idle_threads clone_fd ";

static const char fuse_options[] =
	" allow_other allow_root auto_unmount fsname debug exec noexec sync async dirsync"
	" atime noatime context fscontext defcontext rootcontext ";

static bool is_among(const char *name, const char *list)
{
	size_t len = strlen(name);
	for (const char *at = list; len > 0 && (at = strstr(at, name)); at++)
		if (at > list && at[-1] == ' ' && at[len] == ' ')
			return true;
	return false;
}

static void note_use(struct invocation *invocation, unsigned kind, const char *example)
{
	invocation->used |= kind;
	invocation->example[__builtin_ctz(kind)] = example;
}

const char *invocation_surplus(const struct invocation *invocation, unsigned takes)
{
	unsigned surplus = invocation->used & ~takes;
	return surplus ? invocation->example[__builtin_ctz(surplus)] : NULL;
}

void invocation_add_fuse_option(struct invocation *invocation, const char *name, const char *value)
{
	struct tmt_buffer *out = &invocation->fuse_options;
	tmt_buffer_printf(out, "%s%s", name, value ? "=" : "");
	for (; value && *value; value++)
		tmt_buffer_printf(out, "%s%c", *value == ',' || *value == '\\' ? "\\" : "", *value);
	tmt_buffer_add_byte(out, ',');
}

static int take_option(struct invocation *invocation, char *name, struct tmt_error *err)
{
	char *value = strchr(name, '=');
	if (value)
		*value++ = '\0';
	bool is_for_mount = true;
	if (strcmp(name, "log") == 0) {
		invocation->log_path = value;
		if (!value || !*value)
			return tmt_fail(err, EINVAL, "option 'log' takes a file name");
	} else if (is_among(name, fuse_options)) {
		invocation->foreground |= strcmp(name, "debug") == 0;
		invocation_add_fuse_option(invocation, name, value);
	} else if (!is_among(name, fstab_options) && !is_among(name, settled_options) &&
		   strncmp(name, "x-", 2) != 0) {
		if (tmt_options_set(&invocation->options, name, value, err) < 0)
			return -EINVAL;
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

enum { FLAG_JSON = 256, FLAG_TREE };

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
		note_use(invocation, TAKES_LIST_FLAGS, "--json");
		return 0;
	case FLAG_TREE:
		invocation->as_tree = invocation->options.tree = true;
		note_use(invocation, TAKES_LIST_FLAGS, "--tree");
		return 0;
	case 'h':
		invocation->wants_help = true;
		return 0;
	case 'V':
		invocation->wants_version = true;
		return 0;
	case ':':
		return tmt_fail(err, EINVAL, "-o needs a list of options");
	default:
		if (optopt > 0 && optopt < FLAG_JSON)
			return tmt_fail(err, EINVAL, "unknown option '-%c'", optopt);
		return tmt_fail(err, EINVAL, "unknown option '%s'", word);
	}
}

int invocation_parse(struct invocation *invocation, int argc, char **argv, struct tmt_error *err)
{
	static const struct option long_flags[] = {
		{ "json", no_argument, NULL, FLAG_JSON },
		{ "tree", no_argument, NULL, FLAG_TREE },
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ 0 },
	};
	*invocation = (struct invocation){ .options = tmt_options_default() };
	for (int flag; (flag = getopt_long(argc, argv, ":o:dfwhV", long_flags, NULL)) != -1;)
		TMT_TRY(take_flag(invocation, flag, argv[optind - 1], err));
	invocation->operands = argv + optind;
	invocation->operand_count = (size_t)(argc - optind);
	return 0;
}

void invocation_free(struct invocation *invocation)
{
	tmt_buffer_free(&invocation->fuse_options);
	tmt_arena_free(&invocation->arena);
}
