#include "daemon/service.h"

#include "base/log.h"

#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

static int manager = -1;

static int connect_to(const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	size_t len = strlen(name);
	if (name[0] != '/' && name[0] != '@')
		return -EAFNOSUPPORT;
	if (len > sizeof(address.sun_path))
		return -ENAMETOOLONG;
	memcpy(address.sun_path, name, len);
	/* An "@" stands for the NUL that starts an abstract name. */
	if (name[0] == '@')
		address.sun_path[0] = '\0';
	socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + len);
	TMT_AUTOCLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, size) < 0)
		return -errno;
	return tmt_take_fd(&fd);
}

void service_connect(void)
{
	const char *name = getenv("NOTIFY_SOCKET");
	if (!name || !*name)
		return;
	manager = connect_to(name);
	if (manager < 0)
		tmt_log(TMT_WARNING, "cannot reach the service manager at %s: %s",
			TMT_SHOW(tmt_span_of(name)), strerror(-manager));
	unsetenv("NOTIFY_SOCKET");
}

void service_notify(const char *state)
{
	if (manager >= 0 &&
	    TEMP_FAILURE_RETRY(send(manager, state, strlen(state), MSG_NOSIGNAL)) < 0)
		tmt_log(TMT_WARNING, "cannot tell the service manager %s: %s", state,
			strerror(errno));
}
