"""Install what the tests run into the cache, and print the cache's path.

Each NAME is a file in scripts/requirements, and becomes a virtual environment of that name; or it
is nats-server or haproxy, which are taken from PATH or else unpacked from Debian's packages.
The cache is $SALTSTACK_SDK_CACHE, or else saltstack-sdk in the XDG cache folder.
"""

import argparse
import fcntl
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import programs

REQUIREMENTS = Path(__file__).resolve().parent / "requirements"
# A copy of the pins, written last: without it an environment is unfinished. testkit reads it too.
STAMP = "installed.txt"


def cache_folder() -> Path:
    """Where the environments live. testkit applies the same rule."""
    if chosen := os.environ.get("SALTSTACK_SDK_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "saltstack-sdk"


def is_current(venv: Path, pins: bytes) -> bool:
    """Whether the environment is finished, has these pins and still has its interpreter."""
    stamp = venv / STAMP
    return stamp.is_file() and stamp.read_bytes() == pins and (venv / "bin/python").exists()


def install(name: str, cache: Path) -> bool:
    """Bring one environment or program up to date, and say whether that worked."""
    if name in programs.NAMES:
        return programs.install(name, cache)
    requirements = REQUIREMENTS / f"{name}.txt"
    pins = requirements.read_bytes()
    venv = cache / name
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_current(venv, pins):
            return True
        sys.stderr.write(f"Installing {name} into {venv}\n")
        (venv / STAMP).unlink(missing_ok=True)
        shutil.rmtree(venv, ignore_errors=True)
        steps = [
            [sys.executable, "-m", "venv", str(venv)],
            [
                str(venv / "bin/python"),
                "-m",
                "pip",
                "install",
                "--no-deps",
                "--compile",
                "-r",
                str(requirements),
            ],
        ]
        for step in steps:
            # The step inherits the lock, so one that outlives us still keeps other installers out.
            done = subprocess.run(
                step, capture_output=True, text=True, check=False, pass_fds=[lock.fileno()]
            )
            if done.returncode != 0:
                sys.stderr.write(f"{done.stdout}{done.stderr}Could not install {name}.\n")
                return False
        (venv / STAMP).write_bytes(pins)
        return True


def main() -> int:
    """Install what the command line names."""
    known = sorted(path.stem for path in REQUIREMENTS.glob("*.txt")) + programs.NAMES
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=known, metavar="NAME")
    names: list[str] = parser.parse_args().names
    cache = cache_folder()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor() as pool:
            installed = list(pool.map(lambda name: install(name, cache), names))
    except OSError as error:
        sys.stderr.write(f"{error}\nSet SALTSTACK_SDK_CACHE to use another folder.\n")
        return 1
    print(cache)
    return 0 if all(installed) else 1


if __name__ == "__main__":
    sys.exit(main())
