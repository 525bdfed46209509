"""Keeps the reactor and the event returner from losing events as they start, hang or end."""

from __future__ import annotations

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator

import salt.utils.event
import salt.utils.process
import salt.utils.reactor

from .channel import Channel
from .untyped import Untyped

# A listener that has had no event for this long has read them all.
QUIET_SECONDS = 0.5


def limit_time(owner: type, name: str, seconds: float) -> None:
    """Have a method raise once it has run that long, so that a hang costs only its own event."""
    method = getattr(owner, name)

    def interrupt(*_: object) -> None:
        raise TimeoutError(f"it took over {seconds:g} seconds (salt_module_timeout)")

    def limited(*args: object) -> object:
        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
        try:
            return method(*args)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    setattr(owner, name, limited)


def count_queued_reactions() -> set[object]:
    """The runners and wheel functions that the reactor has left to its threads, until they end."""
    pool = salt.utils.process.ThreadPool
    under_way: set[object] = set()
    queue = pool.fire_async

    def counted(owner: object, function: Callable[..., object], **arguments: object) -> object:
        def run(*args: object, **kwargs: object) -> None:
            try:
                function(*args, **kwargs)
            finally:
                under_way.discard(run)

        under_way.add(run)
        is_queued = queue(owner, run, **arguments)
        if not is_queued:
            under_way.discard(run)
        return is_queued

    pool.fire_async = counted
    return under_way


def end_when_quiet(channel: Channel, busy: threading.Event, under_way: set[object]) -> None:
    """Once the master says that it has stopped, let the listener catch up, and then end it."""
    with contextlib.suppress(EOFError, OSError):
        channel.receive()
        while busy.wait(QUIET_SECONDS) or under_way:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGTERM)


def supervise(channel: Channel, seconds: float) -> None:
    """Watch over the first listener that this process starts. It is ready once it has connected."""
    iterate, busy = salt.utils.event.SaltEvent.iter_events, threading.Event()
    under_way = count_queued_reactions()

    def events(bus: Untyped) -> Iterator[object]:
        busy.clear()
        for event in iterate(bus, full=True):
            # This tag stops the event returner, and any minion can fire it.
            if event["tag"] != "salt/event/exit":
                busy.set()
                yield event
                busy.clear()

    def first_iteration(bus: Untyped, **_: object) -> Iterator[object]:
        salt.utils.event.SaltEvent.iter_events = iterate
        # Salt 3006 would otherwise spin if it were disconnected.
        bus.raise_errors = True
        bus.connect_pub(timeout=seconds)
        busy.set()
        channel.send("ok", None)
        threading.Thread(
            target=end_when_quiet, args=(channel, busy, under_way), daemon=True
        ).start()
        return events(bus)

    salt.utils.event.SaltEvent.iter_events = first_iteration
    limit_time(salt.utils.reactor.Reactor, "render_reaction", seconds)
    limit_time(salt.utils.reactor.ReactWrap, "run", seconds)
    limit_time(salt.utils.event.EventReturn, "_flush_event_single", seconds)
