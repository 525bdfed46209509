"""The work that Salt's master repeats: fetching repositories, and removing what has expired."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import salt.daemons.masterapi
import salt.fileserver

from .site import Site, master_minion

DEFAULT_SECONDS = 60


class Chore(NamedTuple):
    """Work, and the pause after each round of it."""

    name: str
    seconds: float
    work: Callable[[], object]
    # What is missing until its first round has ended, if anything.
    fetches: str | None = None


def file_updates(site: Site) -> list[Chore]:
    """One update for each back end, or for each interval among its remotes."""
    server, found = site.kept(salt.fileserver.Fileserver), []
    by_remote = server.update_intervals()
    for back_end in server.backends():
        update = server.servers.get(f"{back_end}.update")
        # The master reads `roots` afresh for each request, so only the events are left to do.
        if update is None or (back_end == "roots" and not site.opts.get("fileserver_events")):
            continue
        if back_end not in by_remote:
            seconds = site.opts.get(f"{back_end}_update_interval") or DEFAULT_SECONDS
            found.append(Chore(back_end, seconds, update, "files"))
        groups: dict[float, list[object]] = {}
        for remote, seconds in by_remote.get(back_end, {}).items():
            groups.setdefault(seconds or DEFAULT_SECONDS, []).append(remote)
        found += [
            Chore(back_end, it, functools.partial(update, groups[it]), "files") for it in groups
        ]
    return found


def chores(site: Site, keeps_tokens: bool) -> list[Chore]:
    """All that this site needs, in the same order in every helper."""
    opts, found = site.opts, file_updates(site)
    for pillar in site.kept(salt.daemons.masterapi.init_git_pillar):
        found.append(
            Chore("git_pillar", opts["git_pillar_update_interval"], pillar.fetch_remotes, "pillar")
        )
    if opts["master_job_cache"] != "local_cache":
        name = f"{opts['master_job_cache']}.clean_old_jobs"
        clean = site.kept(master_minion).returners.get(name)
        found += [Chore(name, opts["loop_interval"], clean)] if clean else []
    if keeps_tokens:
        sweep = functools.partial(salt.daemons.masterapi.clean_expired_tokens, opts)
        found.append(Chore("eauth_tokens", opts["loop_interval"], sweep))
    return found


def run_chore(site: Site, index: int, keeps_tokens: bool) -> None:
    """One round of one of them."""
    chores(site, keeps_tokens)[index].work()
