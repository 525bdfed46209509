"""A helper: it does one task at a time, until the master hangs up."""

from __future__ import annotations

import logging
import os
import resource
import sys
import threading
from collections.abc import Callable

import salt.utils.process

from .auth import authenticate, find_token, remove_token, store_token
from .check import check
from .chores import run_chore
from .daemons import run_daemon
from .files import environments, listing, metadata, read
from .jobs import return_of, returned_by, store_job, store_return, stored_jids, stored_job
from .logs import hide, secrets
from .pillar import compile_pillar, master_tops
from .runners import run_function
from .site import Site

log = logging.getLogger(__name__)

TASKS: list[Callable[..., object]] = [
    *(authenticate, find_token, remove_token, store_token),
    *(check, run_chore, run_daemon, run_function, compile_pillar, master_tops),
    *(environments, listing, metadata, read),
    *(return_of, returned_by, store_job, store_return, stored_jids, stored_job),
]
# A helper that has come to hold more is replaced. Loading all of Salt takes about a third of each.
MAX_BYTES, MAX_DESCRIPTORS, MAX_THREADS = 512 << 20, 512, 128


def has_leaked() -> bool:
    """Whether plug-ins have left too much behind."""
    unit = 1 if sys.platform == "darwin" else 1024
    try:
        lowest_free = os.dup(0)
    except OSError:
        return True
    os.close(lowest_free)
    return (
        resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit > MAX_BYTES
        or lowest_free > MAX_DESCRIPTORS
        or threading.active_count() > MAX_THREADS
    )


def serve(site: Site) -> None:
    """Take the name of the pool, and answer each task with `ok` or `error`."""
    tasks, channel, own_id = {task.__name__: task for task in TASKS}, site.channel, os.getpid()
    salt.utils.process.appendproctitle(channel.receive())
    while True:
        name, plug_in, arguments = channel.receive()
        secrets[:] = [arguments.get("password", ""), arguments.get("secret", "")]
        channel.at(plug_in)
        try:
            kind, result = "ok", tasks[name](site, **arguments)
        except Exception as error:
            log.exception("%s failed", plug_in)
            kind, result = "error", hide(f"{type(error).__name__}: {error}")
        # A plug-in that forks can return in the child too.
        if os.getpid() != own_id:
            return
        if has_leaked():
            channel.send("retire", None)
        try:
            channel.send(kind, result)
        except (TypeError, ValueError, OverflowError) as error:
            channel.send("error", f"its result cannot be packed: {error}")
