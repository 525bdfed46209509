"""Give stock Salt's verdicts on targets.

Reads MessagePack {nodegroups, minions, targets}. Writes a JSON list with an entry for each target:
what a master would send for it, and whether each minion matches (null where Salt raises).
"""

import importlib.util
import json
import logging
import sys
from collections.abc import Callable
from typing import Any

import salt.client
import salt.payload

KINDS = (
    *("compound", "glob", "grain", "grain_pcre", "ipcidr", "list", "nodegroup", "pcre"),
    *("pillar", "pillar_exact", "pillar_pcre", "resource"),
)


def load_matchers(opts: dict[str, Any]) -> dict[str, Callable[..., Any]]:
    """Do what Salt's loader does for these modules, without its cost on every call."""
    matchers: dict[str, Callable[..., Any]] = {}
    for kind in KINDS:
        name = f"salt.matchers.{kind}_match"
        if kind == "resource" and not importlib.util.find_spec(name):
            continue
        module = importlib.import_module(name)
        vars(module).update(__opts__=opts, __context__={"matchers": matchers})
        matchers[f"{kind}_match.match"] = module.match
    return matchers


def main() -> None:
    logging.disable()
    request = salt.payload.loads(sys.stdin.buffer.read())
    nodegroups = request["nodegroups"]
    opts = {"nodegroups": nodegroups, "order_masters": False, "syndic_wait": 0}
    matchers = load_matchers(opts)
    client = salt.client.LocalClient.__new__(salt.client.LocalClient)
    vars(client).update(opts=opts, key="", salt_user="", event=None)

    def verdict(target: dict[str, Any], minion: dict[str, Any]) -> bool | None:
        opts.update(minion)
        kind = target["tgt_type"]
        extra = {}
        if kind in ("grain", "grain_pcre", "pillar"):
            extra = {"delimiter": target["delimiter"] or ":"}
        elif kind == "nodegroup":
            extra = {"nodegroups": nodegroups}
        try:
            return bool(matchers[f"{kind}_match.match"](target["tgt"], **extra))
        except Exception:
            return None

    def answer(target: dict[str, Any]) -> dict[str, Any]:
        load = client._prep_pub(target["tgt"], "test.ping", [], target["tgt_type"], "", "", 5)
        return {
            "tgt": load["tgt"],
            "tgt_type": load["tgt_type"],
            "verdicts": [verdict(target, minion) for minion in request["minions"]],
        }

    json.dump([answer(target) for target in request["targets"]], sys.stdout)


if __name__ == "__main__":
    main()
