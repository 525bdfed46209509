"""Pillar, and the states that `master_tops` assigns."""

from __future__ import annotations

import copy
import functools
import logging
from pathlib import Path
from typing import Any

import salt.loader
import salt.pillar
import salt.utils.dictupdate
import salt.utils.files
import salt.version

from .guard import guarded
from .site import Site
from .untyped import Untyped

log = logging.getLogger(__name__)


def name_each_step(site: Site) -> None:
    """Have Salt's compiler tell the master which file or external pillar it is at."""
    compiler = salt.pillar.Pillar
    render, external = compiler.render_pstate, compiler._external_pillar_data
    if hasattr(render, "__wrapped__"):
        return

    @functools.wraps(render)
    def named_render(self: object, sls: str, *args: object, **kwargs: object) -> object:
        site.channel.at(f"pillar SLS {sls}")
        return render(self, sls, *args, **kwargs)

    def named_external(self: object, pillar: object, setting: object, name: str) -> object:
        site.channel.at(f"ext_pillar {name}")
        return external(self, pillar, setting, name)

    compiler.render_pstate, compiler._external_pillar_data = named_render, named_external


def compile_pillar(site: Site, minion: str, request: dict[str, Any], strict: bool) -> object:
    """One minion's pillar. The master has checked `ext` and the names of the environments."""
    name_each_step(site)
    chosen = {name: request.get(name) for name in ("saltenv", "pillarenv", "ext")}
    words = {name: request[name] for name in ("grains", "pillar_override", "extra_minion_data")}

    def run(words: dict[str, Any], make: Untyped = salt.pillar.Pillar, **more: object) -> object:
        words = {**words, "grains": {**words["grains"], "id": minion}}
        # Salt writes one minion's grains and environment into the options that it is given.
        compiler = make(
            dict(site.opts), minion_id=minion, **copy.deepcopy({**chosen, **words}), **more
        )
        return compiler.compile_pillar()

    # A master of 3008 caches no pillar, and one on demand must never stand for the usual one.
    is_cached = site.opts["pillar_cache"] and salt.version.__saltstack_version__.major < 3008
    if not is_cached or chosen["ext"]:
        return guarded(words, strict, run, run)
    clean = request.get("clean_cache", False)
    with salt.utils.files.set_umask(0o077):
        Path(site.opts["cachedir"], "pillar_cache").mkdir(exist_ok=True)
        cached = functools.partial(run, make=salt.pillar.PillarCache, clean_cache=clean)
        return guarded(words, strict, run, cached)


def master_tops(site: Site, opts: dict[str, Any]) -> object:
    """The states for a minion with these options. As in Salt, a top that raises adds none."""
    tops = site.kept(salt.loader.tops)
    states: dict[str, list[str]] = {}
    for name in tops:
        if name not in site.opts["master_tops"]:
            continue
        site.channel.at(f"master_tops {name}")
        try:
            more = tops[name](opts=opts, grains=opts["grains"])
            states = salt.utils.dictupdate.merge(states, more, merge_lists=True)
        except Exception:
            log.exception("master_tops %s failed for %s", name, opts["id"])
    return states
