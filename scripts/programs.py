"""Provide nats-server and haproxy as <cache>/<name>/run, without changing the system.

A program on PATH is used as it is. Otherwise Debian's package is downloaded from the machine's own
mirror, with a private source list, and unpacked.
"""

import fcntl
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

NAMES = ["haproxy", "nats-server"]
# Before 2.10, two writers can both win one compare-and-swap.
OLDEST_NATS = (2, 10)
# Debian 13 is the first to have it. Its build needs nothing that Debian 12 lacks.
NATS_RELEASE, NATS_SUITE = 13, "trixie"
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


class UnavailableError(Exception):
    """The program cannot be had on this machine."""


def run(*command: str, folder: Path | None = None) -> str:
    """Run a command to its end, and give what it printed."""
    done = subprocess.run(command, capture_output=True, text=True, check=False, cwd=folder)
    if done.returncode != 0:
        raise UnavailableError(f"{shlex.join(command)} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def works(name: str, program: str) -> bool:
    """Whether the program starts, and is new enough."""
    try:
        version = re.search(r"(\d+)\.(\d+)", run(program, "-v"))
    except (OSError, UnavailableError):
        return False
    oldest = OLDEST_NATS if name == "nats-server" else (0, 0)
    return version is not None and (int(version[1]), int(version[2])) >= oldest


def own_mirror(codename: str) -> str:
    """The address from which this machine gets its release's packages."""
    fields = "$(RELEASE) $(COMPONENT) $(REPO_URI)"
    for line in run("apt-get", "indextargets", "--no-release-info", "--format", fields).split("\n"):
        if line.startswith((f"{codename} main ", "stable main ", "oldstable main ")):
            return line.split()[2]
    raise UnavailableError(f"apt has no source for {codename}")


def download(name: str, work: Path) -> list[Path]:
    """Fetch the package, and those that it needs and the system lacks."""
    system = platform.freedesktop_os_release() if sys.platform == "linux" else {}
    if system.get("ID") != "debian":
        raise UnavailableError("only Debian's packages are installed automatically")
    suite = codename = system["VERSION_CODENAME"]
    if name == "nats-server" and int(system.get("VERSION_ID", NATS_RELEASE)) < NATS_RELEASE:
        suite = NATS_SUITE
    for folder in ["lists/partial", "archives/partial", "parts"]:
        (work / folder).mkdir(parents=True)
    source = f"deb [signed-by={KEYRING}] {own_mirror(codename)} {suite} main\n"
    (work / "sources.list").write_text(source)
    settings = [
        f"Dir::Etc::SourceList={work}/sources.list",
        f"Dir::Etc::SourceParts={work}/parts",
        f"Dir::State::Lists={work}/lists",
        f"Dir::State::extended_states={work}/states",
        f"Dir::Cache={work}",
        "Acquire::Languages=none",
        "Acquire::IndexTargets::deb::DEP-11::DefaultEnabled=false",
        "Debug::NoLocking=true",
    ]
    # The system's hooks look after its own lists and archives, which are not touched.
    hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"]
    (work / "apt.conf").write_text("".join(f"#clear APT::Update::{hook};\n" for hook in hooks))
    apt = ["apt-get", f"--config-file={work}/apt.conf", *(f"--option={s}" for s in settings)]
    run(*apt, "update", "--error-on=any")
    if suite == codename:
        only_fetch = ["--download-only", "--reinstall", "--no-install-recommends", "--yes"]
        run(*apt, "install", *only_fetch, name)
    else:
        run(*apt, "download", name, folder=work / "archives")
    return list((work / "archives").glob("*.deb"))


def unpack(name: str, root: Path) -> str:
    """Unpack Debian's build, and give the shell commands that start it."""
    sys.stderr.write(f"Installing {name} into {root}\n")
    shutil.rmtree(root, ignore_errors=True)
    with tempfile.TemporaryDirectory() as work:
        for package in download(name, Path(work)):
            run("dpkg", "-x", str(package), str(root))
    program = next(root.glob(f"usr/*bin/{name}"), None)
    if program is None:
        raise UnavailableError("its package holds no such program")
    libraries = ":".join(sorted({str(path.parent) for path in root.rglob("lib*.so*")}))
    search = f"export LD_LIBRARY_PATH={shlex.quote(libraries)}\n" if libraries else ""
    return f"{search}exec {shlex.quote(str(program))}"


def install(name: str, cache: Path) -> bool:
    """Bring one program's launcher up to date, and say whether that worked."""
    launcher = cache / name / "run"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        launcher.parent.mkdir(exist_ok=True)
        try:
            if (found := shutil.which(name)) and works(name, found):
                start = f"exec {shlex.quote(str(Path(found).absolute()))}"
            elif works(name, str(launcher)):
                return True
            else:
                start = unpack(name, launcher.parent / "root")
            # Another run's tests may be starting it just now.
            draft = launcher.with_suffix(".new")
            draft.write_text(f'#!/bin/sh\n{start} "$@"\n')
            draft.chmod(0o755)
            draft.replace(launcher)
            if not works(name, str(launcher)):
                raise UnavailableError("Debian's build does not run here")
        except UnavailableError as error:
            needed = "nats-server 2.10 or newer" if name == "nats-server" else name
            sys.stderr.write(f"Could not install {name}: {error}\nPut {needed} on PATH.\n")
            return False
        return True
