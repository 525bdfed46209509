"""A returner as the store of jobs: `master_job_cache` and `ext_job_cache`."""

from __future__ import annotations

from typing import Any

import salt.payload
import salt.utils.jid

from .site import Site, master_minion
from .untyped import Untyped


def function(site: Site, returner: str, name: str) -> Untyped:
    """One of a returner's functions."""
    return site.kept(master_minion).returners[f"{returner}.{name}"]


def store_job(site: Site, returner: str, load: dict[str, Any], minions: list[str]) -> None:
    """Store a job that is about to go out."""
    if returner == site.opts["master_job_cache"]:
        function(site, returner, "prep_jid")(nocache=False, passed_jid=load["jid"])
    function(site, returner, "save_load")(load["jid"], load, minions=minions)


def store_return(site: Site, returner: str, packed: bytes, unprompted: bool) -> None:
    """Store a return. Unlike Salt's own `store_job` this raises, so that the minion keeps it."""
    load = salt.payload.loads(packed, encoding="utf-8")
    function(site, returner, "prep_jid")(nocache=False, passed_jid=load["jid"])
    if unprompted and not stored_job(site, returner, load["jid"]):
        job = {"arg": load.get("fun_args", []), "tgt": load["id"], "tgt_type": "glob", **load}
        function(site, returner, "save_load")(load["jid"], job)
    if not site.opts["job_cache"]:
        return
    function(site, returner, "returner")(load)
    note_end = site.kept(master_minion).returners.get(f"{returner}.update_endtime")
    if note_end and site.opts["job_cache_store_endtime"]:
        note_end(load["jid"], salt.utils.jid.jid_to_time(salt.utils.jid.gen_jid(site.opts)))


def stored_job(site: Site, returner: str, jid: str) -> object:
    """A job's load, or None."""
    return function(site, returner, "get_load")(jid) or None


def stored_jids(site: Site, returner: str) -> list[str]:
    """The ids of all jobs."""
    return [str(jid) for jid in function(site, returner, "get_jids")()]


def last_read(_: object) -> dict[str, dict[str, Any]]:
    """A returner reads all of a job's returns at once, and the master asks for one at a time."""
    return {}


def returned_by(site: Site, returner: str, jid: str) -> list[str]:
    """The minions whose returns are stored."""
    kept = site.kept(last_read)
    kept.clear()
    kept[jid] = function(site, returner, "get_jid")(jid) or {}
    return list(kept[jid])


def return_of(site: Site, returner: str, jid: str, minion: str) -> object:
    """One return, or None."""
    kept = site.kept(last_read)
    if minion not in kept.get(jid, ()):
        returned_by(site, returner, jid)
    return kept[jid].get(minion)
