"""What the master asks once, before it serves anybody."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import Any

import salt.auth
import salt.daemons.masterapi
import salt.fileserver

from .chores import chores
from .daemons import daemons, engine_loader, engines
from .site import Site, master_minion

log = logging.getLogger(__name__)


def prepare_files(site: Site) -> None:
    """Raise if a back end is missing, since minions delete what a listing lacks."""
    site.channel.at("fileserver_backend")
    server = site.kept(salt.fileserver.Fileserver)
    for name in site.opts["fileserver_backend"]:
        if f"{name}.envs" not in server.servers:
            reason = server.servers.missing_fun_string(f"{name}.envs")
            raise LookupError(f"the back end {name} cannot be loaded: {reason}")
    if site.opts["fileserver_verify_config"]:
        server.init()
    salt.daemons.masterapi.clean_fsbackend(site.opts)


def check(site: Site, keeps_tokens: bool) -> dict[str, Any]:
    """Raise for what keeps Salt's own master from working, and list the chores and daemons."""
    opts = site.opts
    Path(opts["cachedir"]).mkdir(mode=0o755, parents=True, exist_ok=True)
    prepare_files(site)
    site.channel.at("master_job_cache")
    for name in ("prep_jid", "save_load", "get_load", "returner"):
        function = f"{opts['master_job_cache']}.{name}"
        if function != f"local_cache.{name}" and function not in site.kept(master_minion).returners:
            raise LookupError(site.kept(master_minion).returners.missing_fun_string(function))

    site.channel.at("external_auth")
    for name in opts["external_auth"] or ():
        if f"{name}.auth" not in site.kept(salt.auth.LoadAuth).auth:
            log.warning("Salt has no back end %s for external_auth", name)
    site.channel.at("engines")
    missing = set()
    for name, module, _ in engines(opts):
        if module != "reactor" and f"{module}.start" not in site.kept(engine_loader):
            log.error("The engine %s cannot be loaded, and does not run", name)
            missing.add(f"engine {name}")
    site.channel.at("git_pillar")
    return {
        "chores": [
            {"name": chore.name, "seconds": float(chore.seconds), "fetches": chore.fetches}
            for chore in chores(site, keeps_tokens)
        ],
        "daemons": [
            {"index": index, "name": daemon.name, "listens": daemon.listens}
            for index, daemon in enumerate(daemons(site))
            if daemon.name not in missing
        ],
    }
