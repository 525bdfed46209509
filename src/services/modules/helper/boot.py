"""The first code to run: it loads the other modules, which follow it on standard input."""

from __future__ import annotations

import importlib
import json
import os
import signal
import sys
import types

PACKAGE = "saltstack_sdk_helper"
# Until it has started, this process would not notice that the master is gone.
START_SECONDS = 120


def main() -> None:
    """Become the launcher."""
    signal.alarm(START_SECONDS)
    # A signal to the master's process group must leave the launcher to end the helpers.
    os.setsid()
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = []
    for name, source in json.loads(sys.stdin.buffer.readline()):
        module = sys.modules[f"{PACKAGE}.{name}"] = types.ModuleType(f"{PACKAGE}.{name}")
        module.__package__ = PACKAGE
        exec(compile(source, f"<helper>/{name}.py", "exec"), module.__dict__)
    importlib.import_module(f"{PACKAGE}.launcher").main()


if __name__ == "__main__":
    main()
