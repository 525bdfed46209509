"""Runners and wheel functions. The master has authorised the call, with just these arguments."""

from __future__ import annotations

from typing import Any

import salt.runner
import salt.utils.event
import salt.wheel

from .site import Site, master_minion
from .untyped import Untyped

ORCHESTRATIONS = ("state.orchestrate", "state.orch", "state.sls")


def run_function(site: Site, kind: str, low: dict[str, Any], minion: str | None) -> object:
    """The result and whether it is a success, or None if there is no such function.

    For a user's call, it is the master that fires the first and last events and stores the result.
    """
    opts, name = dict(site.opts), low["fun"]
    if minion is None:
        opts.update(runnerclient_returns=False, wheelclient_returns=False)
    else:
        opts.update(id=minion, fun=name)
        if name in ORCHESTRATIONS:
            low["kwarg"]["orchestration_jid"] = low["__jid__"]
    # A new client finds modules that were synced meanwhile, and has no state from the last call.
    make = salt.runner.RunnerClient if kind == "runner" else salt.wheel.WheelClient
    client = make(opts)
    client._mminion = site.kept(master_minion)
    fire = salt.utils.event.NamespacedEvent.fire_event

    def fire_own(source: Untyped, data: dict[str, Any], tag: str) -> None:
        is_ours = tag in ("new", "ret") and data.get("jid") == low["__jid__"]
        if minion is not None or not is_ours:
            fire(source, data, tag)

    salt.utils.event.NamespacedEvent.fire_event = fire_own
    try:
        if name not in client.functions:
            return None
        outcome = client.low(name, low, print_event=False, full_return=True)
        return [outcome["return"], bool(outcome["success"])]
    finally:
        salt.utils.event.NamespacedEvent.fire_event = fire
        client.event.destroy()
