"""Keep stock Salt off the network. Python imports this at start-up, through PYTHONPATH.

Salt's core grains look up the host's own name whatever the settings say. Here that name and
localhost mean loopback, and other names do not resolve.
"""

import socket
from typing import Any

_getaddrinfo = socket.getaddrinfo


def getaddrinfo(
    host: bytes | str | None,
    port: bytes | str | int | None,
    family: int = 0,
    type: int = 0,
    proto: int = 0,
    flags: int = 0,
) -> list[Any]:
    """Resolve addresses and this host's names, without asking a name server."""
    if host in ("localhost", socket.gethostname()):
        host = "::1" if family == socket.AF_INET6 else "127.0.0.1"
    flags = flags & ~socket.AI_CANONNAME | socket.AI_NUMERICHOST
    return _getaddrinfo(host, port, family, type, proto, flags)


def getfqdn(name: str = "") -> str:
    """Take a name as already complete."""
    return name or socket.gethostname()


socket.getaddrinfo = getaddrinfo
socket.getfqdn = getfqdn
