#include "daemon/landlock.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sys/stat.h>
#include <sys/syscall.h>

/* Spelled out here, since the headers are often older than the kernel. */
#define ACCESS_OF_VERSION_1 ((LANDLOCK_ACCESS_FS_MAKE_SYM << 1) - 1)
#define ACCESS_REFER (1ULL << 13)    /* version 2 */
#define ACCESS_TRUNCATE (1ULL << 14) /* version 3 */
#define ACCESS_BIND_TCP (1ULL << 0)  /* version 4 */
#define ACCESS_CONNECT_TCP (1ULL << 1)

#define ACCESS_READ (LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_READ_DIR)
#define ACCESS_REWRITE                                                                             \
	(LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE | ACCESS_TRUNCATE)
#define ACCESS_NAMES                                                                               \
	(LANDLOCK_ACCESS_FS_MAKE_REG | LANDLOCK_ACCESS_FS_MAKE_DIR |                               \
	 LANDLOCK_ACCESS_FS_REMOVE_FILE | LANDLOCK_ACCESS_FS_REMOVE_DIR | ACCESS_REFER)

struct landlock landlock_new(bool may_connect)
{
	long version =
		syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
	struct {
		uint64_t files, network;
	} handled = { .files = ACCESS_OF_VERSION_1 };
	if (version >= 2)
		handled.files |= ACCESS_REFER;
	if (version >= 3)
		handled.files |= ACCESS_TRUNCATE;
	if (version >= 4)
		handled.network = ACCESS_BIND_TCP | (may_connect ? 0 : ACCESS_CONNECT_TCP);
	return (struct landlock){
		(int)syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0),
		handled.files,
	};
}

void landlock_allow(const struct landlock *landlock, const char *path, enum landlock_use use)
{
	static const uint64_t rights[] = {
		[LANDLOCK_READ] = ACCESS_READ,
		[LANDLOCK_RUN] = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE,
		[LANDLOCK_REWRITE] = ACCESS_REWRITE,
		[LANDLOCK_MANAGE] = LANDLOCK_ACCESS_FS_READ_DIR | ACCESS_REWRITE | ACCESS_NAMES,
	};
	struct stat status;
	TMT_AUTOCLOSE int place = path ? open(path, O_PATH | O_CLOEXEC) : -1;
	if (landlock->ruleset < 0 || place < 0 || fstat(place, &status) < 0)
		return;
	struct landlock_path_beneath_attr rule = { rights[use] & landlock->handled, place };
	if (!S_ISDIR(status.st_mode))
		rule.allowed_access &= ACCESS_REWRITE | LANDLOCK_ACCESS_FS_EXECUTE;
	syscall(SYS_landlock_add_rule, landlock->ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0);
}

bool landlock_enter(const struct landlock *landlock)
{
	return landlock->ruleset < 0 ||
	       syscall(SYS_landlock_restrict_self, landlock->ruleset, 0) == 0;
}
