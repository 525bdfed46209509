"""Misbehaves as the minion's grain `mood` says."""

import os
import re
import signal
import subprocess
from pathlib import Path

import salt


def ext_pillar(minion_id, pillar, _):
    mood = __grains__.get("mood")
    print("this must not reach the master")
    if mood == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if mood == "raise":
        raise RuntimeError("no such mood")
    if mood == "leak":
        salt.leaked = [os.dup(0) for _ in range(600)]
    if mood == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen(["sleep", "600"])
        with Path(__opts__["root_dir"], "hanging").open("a") as file:
            file.write(f"[{os.getppid()}, {os.getpid()}, {child.pid}]\n")
        # No other thread of the interpreter runs meanwhile.
        re.match("(a+)+b", "a" * 100)
    return {"helper": os.getpid(), "launcher": os.getppid()}
