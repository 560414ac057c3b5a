/* The mount command, which hands the command line to the daemon. */
#include "cli/command.h"
#include "daemon/daemon.h"
#include "messages.h"

int command_mount(struct invocation *invocation)
{
	struct daemon_settings settings = {
		.source = invocation->operands[0],
		.mountpoint = invocation->operands[1],
		.options = &invocation->options,
		.fuse_options = invocation->fuse_options,
		.log_path = invocation->log_path,
		.foreground = invocation->foreground,
		.is_for_others = invocation->is_for_others,
		.is_unconfined = invocation->is_unconfined,
	};
	struct tmt_error err;
	return daemon_run(&settings, &err) < 0 ? messages_fail(&err) : EXIT_SUCCESS;
}
