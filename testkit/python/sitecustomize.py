"""Adjust the Python that stock Salt runs on, which imports this at start-up, through PYTHONPATH.

Salt's core grains look up the host's own name whatever the settings say. Here that name and
localhost mean loopback, and other names do not resolve.
"""

import os
import socket
from collections.abc import Awaitable, Generator
from typing import Any, TypeVar

T = TypeVar("T")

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


def keep_cancellations() -> None:
    """Make `asyncio.wait_for` pass every cancellation on, as it does from Python 3.12."""
    import asyncio

    lossy = asyncio.wait_for

    async def wait_for(fut: Awaitable[T] | Generator[Any, None, T], timeout: float | None) -> T:
        if timeout is None or timeout <= 0 or not isinstance(fut, Awaitable):
            return await lossy(fut, timeout)
        async with asyncio.timeout(timeout):
            return await fut

    asyncio.wait_for = wait_for


socket.getaddrinfo = getaddrinfo
socket.getfqdn = getfqdn
if "TESTKIT_KEEP_CANCELLATIONS" in os.environ:
    keep_cancellations()
