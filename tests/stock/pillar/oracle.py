"""Compile pillar with stock Salt.

Reads a MessagePack list of {folder, request} from its input, where each folder holds a master's
configuration. Writes the list of pillars, as MessagePack, to the file that its argument names.
"""

import logging
import pathlib
import sys
from typing import Any

import salt.config
import salt.payload
import salt.pillar


def compile_pillar(folder: str, request: dict[str, Any]) -> object:
    pillar = salt.pillar.Pillar(
        salt.config.master_config(f"{folder}/master"),
        request["grains"],
        request["grains"]["id"],
        request["saltenv"],
        pillarenv=request["pillarenv"],
        pillar_override=request["pillar_override"],
    )
    return pillar.compile_pillar()


def main() -> None:
    logging.disable()
    cases = salt.payload.loads(sys.stdin.buffer.read())
    pillars = [compile_pillar(case["folder"], case["request"]) for case in cases]
    pathlib.Path(sys.argv[1]).write_bytes(salt.payload.dumps(pillars))


if __name__ == "__main__":
    main()
