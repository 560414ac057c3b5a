/* Tells a service manager such as systemd how the daemon is doing, as sd_notify(3) describes. */
#pragma once

/* Connects to $NOTIFY_SOCKET, if that is set, and hides it from child processes. Call it before any
 * thread is started. A failure is only logged. */
void service_connect(void);

/* Sends a line such as "READY=1". Does nothing without a connection. */
void service_notify(const char *state);
