"""Compile pillar with stock Salt.

Reads a MessagePack list of {folder, request} from its input, where each folder holds a master's
configuration. Writes the list of pillars, as MessagePack, to the file that its argument names.
A case with `each`, a list of SLS names, gives one pillar for each of them.
"""

import logging
import pathlib
import sys
from typing import Any

import salt.config
import salt.payload
import salt.pillar


def compile_pillars(case: dict[str, Any]) -> list[object]:
    request = case["request"]
    pillar = salt.pillar.Pillar(
        salt.config.master_config(f"{case['folder']}/master"),
        request["grains"],
        request["grains"]["id"],
        request["saltenv"],
        pillarenv=request["pillarenv"],
        pillar_override=request["pillar_override"],
    )
    if "each" not in case:
        return [pillar.compile_pillar()]
    rendered = (pillar.render_pstate(name, "base", {}) for name in case["each"])
    return [{"_errors": errors} if errors else data for data, _, errors in rendered]


def option_names(folder: str) -> list[str]:
    options = salt.config.master_config(f"{folder}/master")
    return list(salt.pillar.Pillar(options, {}, "web1", None).opts)


def main() -> None:
    logging.disable()
    answers: list[object] = []
    for case in salt.payload.loads(sys.stdin.buffer.read()):
        if "request" in case:
            answers += compile_pillars(case)
        else:
            answers.append({"options": option_names(case["folder"])})
    pathlib.Path(sys.argv[1]).write_bytes(salt.payload.dumps(answers))


if __name__ == "__main__":
    main()
