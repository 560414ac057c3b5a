#include "daemon/confinement.h"

#include "base/disk.h"
#include "base/log.h"
#include "base/path.h"
#include "base/workers.h"
#include "daemon/landlock.h"
#include "daemon/proc.h"
#include "format/hdf5/client.h"
#include "source/fileset.h"
#include "source/remote.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

/* Root still reads other users' files, and still gets large pipes and a disk's reserve. */
#define KEPT_CAPABILITIES                                                                          \
	(1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH | 1U << CAP_SYS_RESOURCE)

/* Its descriptor stays open, for a thread that gets its signal late. */
static struct landlock current_rules = { .ruleset = -1 };

static char unnamed_files_directory[32]; /* may be empty */

void confinement_allow_unnamed_files(int fd)
{
	if (fd >= 0)
		snprintf(unnamed_files_directory, sizeof(unnamed_files_directory),
			 "/proc/self/fd/%d", fd);
}

/* Past half of the limit on descriptors, a shard is opened anew for each read. */
static bool may_reopen_shards(void)
{
	TMT_BUFFER(descriptors);
	struct rlimit limit;
	proc_list_numbers("/proc/self/fd", &descriptors);
	return descriptors.len == 0 || getrlimit(RLIMIT_NOFILE, &limit) < 0 ||
	       TMT_ITEM_COUNT(&descriptors, uint64_t) >= limit.rlim_cur / 2;
}

static void allow_hdf5_helper(const struct landlock *rules)
{
	TMT_BUFFER(helper);
	Dl_info loader;
	landlock_allow(rules, tmt_hdf5_find_helper(&helper), LANDLOCK_RUN);
	if (dladdr((void *)getauxval(AT_BASE), &loader))
		landlock_allow(rules, loader.dli_fname, LANDLOCK_RUN);
}

/* Where a file cannot be made without a name, as on NFS, it has to be made and then removed. */
static void allow_temporary_files(const struct landlock *rules)
{
	const char *directory = tmt_disk_temporary_directory();
	TMT_AUTOCLOSE int unnamed = tmt_disk_open_unnamed(AT_FDCWD, directory, 0600);
	bool needs_names = unnamed < 0 && (errno == EOPNOTSUPP || errno == EISDIR);
	landlock_allow(rules, directory, needs_names ? LANDLOCK_MANAGE : LANDLOCK_REWRITE);
}

/* The rights that both steps keep. */
static struct landlock common_rules(const struct tmt_container *container)
{
	static const char *const readable[] = { "/proc", "/proc/self/exe", "/usr", "/lib" };
	const struct tmt_remote *remote = container->remote ?: container->options.other_remote;
	struct landlock rules = landlock_new(remote);
	TMT_FOR_ARRAY(path, readable)
		landlock_allow(&rules, *path, LANDLOCK_READ);
	if (remote)
		landlock_allow(&rules, tmt_remote_cache_directory(remote), LANDLOCK_MANAGE);
	landlock_allow(&rules, "/dev/null", LANDLOCK_REWRITE);
	allow_temporary_files(&rules);
	landlock_allow(&rules, unnamed_files_directory, LANDLOCK_REWRITE);
#ifdef TMT_COVERAGE_DIRECTORY
	landlock_allow(&rules, TMT_COVERAGE_DIRECTORY, LANDLOCK_MANAGE);
#endif
	return rules;
}

static bool drop_capabilities(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct held[_LINUX_CAPABILITY_U32S_3], kept[TMT_COUNT(held)] = { 0 };
	if (syscall(SYS_capget, &header, held) < 0)
		return false;
	kept[0].effective = kept[0].permitted = held[0].effective & KEPT_CAPABILITIES;
	return syscall(SYS_capset, &header, kept) == 0;
}

/* Restricts the calling thread and its future children. Safe in a signal handler. */
static bool confine_thread(void)
{
	return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && drop_capabilities() &&
	       landlock_enter(&current_rules);
}

static void confine_on_signal(int number)
{
	int interrupted_errno = errno;
	confine_thread();
	errno = interrupted_errno;
}

static int compare_numbers(const void *left, const void *right)
{
	return tmt_order(*(const uint64_t *)left, *(const uint64_t *)right);
}

/* Each thread has to confine itself, and opening the source may have started some. They may start
 * others meanwhile, so this goes on until no new one turns up. */
static void signal_other_threads(void)
{
	sigaction(TMT_THREAD_SIGNAL,
		  &(struct sigaction){ .sa_handler = confine_on_signal, .sa_flags = SA_RESTART },
		  NULL);
	TMT_BUFFER(told);
	uint64_t self = (uint64_t)gettid();
	tmt_buffer_add(&told, &self, sizeof(self));
	for (size_t known = 0; known < told.len;) {
		TMT_BUFFER(threads);
		known = told.len;
		proc_list_numbers("/proc/self/task", &threads);
		TMT_FOR_ITEMS(uint64_t, thread, &threads) {
			size_t count = TMT_ITEM_COUNT(&told, uint64_t);
			if (lfind(thread, told.bytes, &count, sizeof(*thread), compare_numbers))
				continue;
			tgkill(getpid(), (pid_t)*thread, TMT_THREAD_SIGNAL);
			tmt_buffer_add(&told, thread, sizeof(*thread));
		}
	}
}

static void enter(struct landlock rules)
{
	/* The C library reads these on first use: for syslog, and to end libfuse's threads. */
	tzset();
	dlopen("libgcc_s.so.1", RTLD_NOW);
	if (current_rules.ruleset < 0) {
		current_rules = rules;
	} else {
		/* A signal handler may be using the number at this moment. */
		dup3(rules.ruleset, current_rules.ruleset, O_CLOEXEC);
		close(rules.ruleset);
	}
	if (confine_thread())
		signal_other_threads();
	else
		tmt_log(TMT_WARNING, "the daemon is not confined: %s", strerror(errno));
}

void confine_for_parsing(const struct tmt_container *container)
{
	static bool is_done;
	if (is_done)
		return;
	is_done = true;
	struct landlock rules = common_rules(container);
	landlock_allow(&rules, "/", LANDLOCK_READ);
	allow_hdf5_helper(&rules);
	const char *overlay = container->options.overlay;
	TMT_BUFFER(directory);
	if (overlay && container->options.access != TMT_READ_ONLY) {
		if (access(overlay, F_OK) == 0)
			landlock_allow(&rules, overlay, LANDLOCK_REWRITE);
		else
			landlock_allow(&rules, tmt_path_beside(&directory, overlay, "."),
				       LANDLOCK_MANAGE);
	}
	enter(rules);
}

/* A checkpoint's chunks are opened when they are read. */
static bool has_fileset(const struct tmt_model *model)
{
	for (; model; model = model->original)
		TMT_FOR_ITEMS(struct tmt_source *, source, &model->sources)
			if (tmt_fileset_of(*source))
				return true;
	return false;
}

void confine_for_serving(const struct tmt_container *container)
{
	struct landlock rules = common_rules(container);
	/* The HDF5 helper that read the headers has the rights of the first step, so it is ended.
	 * Its successor inherits these rules. */
	bool needs_helper = tmt_hdf5_retire_helper() || container->directory;
	if (container->remote || container->options.other_remote || container->folder ||
	    container->files || needs_helper || container->options.follow ||
	    has_fileset(container->model) || may_reopen_shards())
		landlock_allow(&rules, "/", LANDLOCK_READ);
	if (needs_helper)
		allow_hdf5_helper(&rules);
	enter(rules);
}
