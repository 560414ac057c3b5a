/* The command info. */
#include "cli/command.h"

int command_info(struct invocation *invocation, struct tmt_error *err)
{
	return tmt_fail(err, ENOSYS, "info is not built yet");
}
