/* The command commit. */
#include "cli/command.h"

int command_commit(struct invocation *invocation, struct tmt_error *err)
{
	return tmt_fail(err, ENOSYS, "commit is not built yet");
}
