"""What runs for as long as the master does: engines, the reactor, the schedule, event returners."""

from __future__ import annotations

import functools
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import salt.loader
import salt.utils.event
import salt.utils.schedule

from .listeners import supervise
from .site import Site
from .untyped import Untyped

log = logging.getLogger(__name__)


class Daemon(NamedTuple):
    """One process of its own."""

    name: str
    run: Callable[[], object]
    # Whether it is ready only once it reads the event socket.
    listens: bool = False


def engine_loader(opts: dict[str, Any]) -> Untyped:
    """Salt's engines, with the modules and runners that they may call."""
    utils = salt.loader.utils(opts)
    modules, runners = salt.loader.minion_mods(opts, utils=utils), salt.loader.runner(opts, utils)
    return salt.loader.engines(opts, modules, runners, utils)


def engines(opts: dict[str, Any]) -> list[tuple[str, str, dict[str, Any]]]:
    """The name, module and settings of each. `reactor` stands for an engine of that name."""
    written, found = opts["engines"] or [], []
    for entry in (
        [{name: written[name]} for name in written] if isinstance(written, dict) else written
    ):
        name, given = next(iter(entry.items())) if isinstance(entry, dict) else (entry, None)
        settings = dict(given or {})
        found.append((name, settings.pop("engine_module", name), settings))
    if opts["reactor"] and all(module != "reactor" for _, module, _ in found):
        found.append(("reactor", "reactor", {}))
    return found


def run_engine(site: Site, module: str, settings: dict[str, Any]) -> None:
    """Run an engine until it returns."""
    site.kept(engine_loader)[f"{module}.start"](**settings)


def run_schedule(opts: dict[str, Any]) -> None:
    """Start the runners of the master's `schedule` as they fall due."""
    runners = salt.loader.runner(opts)
    schedule = salt.utils.schedule.Schedule(
        opts, runners, returners=salt.loader.returners(opts, {})
    )
    while True:
        try:
            schedule.eval()
        except Exception:
            log.exception("A job of the schedule cannot be evaluated")
        schedule.cleanup_subprocesses()
        time.sleep(max(1, min(schedule.loop_interval, opts["loop_interval"])))


def daemons(site: Site) -> list[Daemon]:
    """All that this site has, in the same order in every helper."""
    opts = site.opts
    found = [
        Daemon(
            f"engine {name}", functools.partial(run_engine, site, module, it), module == "reactor"
        )
        for name, module, it in engines(opts)
    ]
    if opts["schedule"]:
        found.append(Daemon("schedule", functools.partial(run_schedule, opts)))
    if opts["event_return"]:
        found.append(Daemon("event_return", lambda: salt.utils.event.EventReturn(opts).run(), True))
    return found


def run_daemon(site: Site, index: int, seconds: float) -> None:
    """Answer `ok` once it is ready, and again if it ends."""
    daemon = daemons(site)[index]
    if daemon.listens:
        supervise(site.channel, seconds)
    else:
        site.channel.send("ok", None)
    daemon.run()
