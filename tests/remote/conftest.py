"""Every test of a remote source runs in a private environment, and can ask for a web server."""

import servers

web, private_environment = servers.web, servers.private_environment
