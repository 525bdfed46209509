"""The process that has imported Salt, and forks a helper for each socket that the master sends.

It runs no task, so it is always free to end a helper, with all that this has started, when the
master closes that socket. The system closes them all if the master dies.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import gc
import logging
import os
import select
import signal
import socket
import sys
import time
from typing import Any, NoReturn

import salt.utils.process
import salt.version

from .channel import Channel
from .logs import start as start_log
from .site import Site, options
from .worker import serve

log = logging.getLogger(__name__)

TICK_MILLISECONDS = 100
# The time between SIGTERM and SIGKILL, in which gitfs frees its locks and returners flush.
GRACE_SECONDS = 2
PR_SET_PDEATHSIG = 1


def become_helper(opts: dict[str, Any], link: socket.socket) -> NoReturn:
    """Serve the master, in a process that has just been forked."""
    try:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        os.register_at_fork(after_in_child=link.close)
        serve(Site(opts, Channel(link)))
    except (EOFError, ConnectionError, SystemExit):
        pass
    except BaseException:
        log.exception("A helper failed")
    finally:
        os._exit(0)


def signal_group(helper: int, number: int) -> None:
    """Signal a helper and its children, if any is left."""
    with contextlib.suppress(OSError):
        os.killpg(helper, number)


class Launcher:
    """The helpers, by their process ids."""

    def __init__(self, opts: dict[str, Any], control: socket.socket) -> None:
        self.opts = opts
        self.control: socket.socket | None = control
        self.links: dict[int, socket.socket] = {}
        self.deadlines: dict[int, float] = {}

    def run(self) -> None:
        """Run until the master has hung up and no helper is left."""
        while self.control or self.links:
            poller = select.poll()
            watched = {self.links[it].fileno(): it for it in self.links if it not in self.deadlines}
            for descriptor in watched:
                poller.register(descriptor, select.POLLHUP)
            if self.control:
                poller.register(self.control, select.POLLIN)
            for descriptor, _ in poller.poll(TICK_MILLISECONDS):
                if descriptor in watched:
                    self.stop(watched[descriptor])
                elif self.control:
                    self.launch(self.control)
            self.reap()

    def launch(self, control: socket.socket) -> None:
        """Fork a helper for the socket that comes next."""
        sent = array.array("i")
        try:
            data, extra, _, _ = control.recvmsg(1, socket.CMSG_SPACE(sent.itemsize))
        except ConnectionError:
            data, extra = b"", []
        if not data:
            self.control = None
            for helper in self.links:
                self.stop(helper)
        for _, _, packed in extra:
            sent.frombytes(packed)
            link = socket.socket(fileno=sent[0])
            link.set_inheritable(False)
            try:
                helper = os.fork()
            except OSError as error:
                log.error("Cannot start a helper: %s", error)
                link.close()
                return
            if helper == 0:
                for other in [control, *self.links.values()]:
                    other.close()
                become_helper(self.opts, link)
            with contextlib.suppress(OSError):
                os.setpgid(helper, helper)
            self.links[helper] = link

    def stop(self, helper: int) -> None:
        """Ask a helper to end."""
        # A second signal would interrupt its clearing up.
        if helper not in self.deadlines:
            self.deadlines[helper] = time.monotonic() + GRACE_SECONDS
            signal_group(helper, signal.SIGTERM)

    def reap(self) -> None:
        """Kill the helpers that are overdue, and clear up after those that have ended."""
        for helper in list(self.links):
            ended, status = os.waitpid(helper, os.WNOHANG)
            if ended or time.monotonic() > self.deadlines.get(helper, float("inf")):
                signal_group(helper, signal.SIGKILL)
            if not ended:
                continue
            if self.deadlines.pop(helper, None) is None and os.WIFSIGNALED(status):
                log.error("Helper %d was ended by signal %d", helper, os.WTERMSIG(status))
            with self.links.pop(helper) as link, contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)


def main() -> None:
    """Say that Salt is there, take the options, and serve."""
    channel = Channel(socket.socket(fileno=os.dup(0)))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    channel.send("ok", salt.version.__version__)
    written, in_use = channel.receive()
    start_log(written.get("log_level"))
    try:
        opts = options(written, in_use)
    except Exception as error:
        channel.send("error", f"Salt refuses the options: {type(error).__name__}: {error}")
        return
    channel.send("ok", None)
    signal.alarm(0)
    if salt.utils.process.HAS_SETPROCTITLE:
        salt.utils.process.setproctitle.setproctitle("salt-helper")
    # The collector would otherwise touch, and so copy, the pages that helpers share.
    gc.freeze()
    Launcher(opts, channel.link).run()
