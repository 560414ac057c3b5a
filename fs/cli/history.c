/* The command log revert. */
#include "cli/command.h"

int command_log(struct invocation *invocation, struct tmt_error *err)
{
	return tmt_fail(err, ENOSYS, "log is not built yet");
}

int command_revert(struct invocation *invocation, struct tmt_error *err)
{
	return tmt_fail(err, ENOSYS, "revert is not built yet");
}
