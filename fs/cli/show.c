/* The command show. */
#include "cli/command.h"

int command_show(struct invocation *invocation, struct tmt_error *err)
{
	return tmt_fail(err, ENOSYS, "show is not built yet");
}
