"""One master's folder on loopback, and the programs that run against it."""

import json
import os
import socket
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from processes import Group

REPOSITORY = Path(__file__).resolve().parents[2]
OURS = "ours"
CHUNK_BYTES = 1 << 20
# These would probe disks, devices and cloud services.
PROBES = ["disks", "lvm", "mdadm", "metadata", "metadata_azure", "metadata_gce", "zfs"]


@dataclass(frozen=True)
class Programs:
    """Where our programs and those of others are."""

    # The examples that are measured, and `full_master` with every feature.
    examples: Path
    all_features: Path
    # `saltd`, and `swarm` in the folder `examples`.
    tools: Path
    cache: Path

    def nats_server(self) -> str:
        """The launcher that scripts/install.py has written."""
        return str(self.cache / "nats-server/run")


def free_ports() -> list[int]:
    """Two loopback ports that nothing listens on."""
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        return [first.getsockname()[1], second.getsockname()[1]]


def listens(port: int) -> bool:
    """Whether a loopback port takes connections."""
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Site:
    """Salt's default settings, apart from folders, ports, `auto_accept` and 3008's worker pools."""

    def __init__(
        self,
        programs: Programs,
        folder: Path,
        salt: str,
        transport: str,
        more_for_master: dict[str, Any] | None = None,
    ) -> None:
        self.programs, self.folder, self.salt, self.transport = programs, folder, salt, transport
        self.key = folder / "swarm.pem"
        self.ports = free_ports()
        (folder / "files").mkdir()
        (folder / "pillar").mkdir()
        (folder / "files/swarm.bin").write_bytes(os.urandom(CHUNK_BYTES))
        master = {
            "ret_port": self.ports[0],
            "publish_port": self.ports[1],
            "auto_accept": True,
            "file_roots": {"base": [f"{folder}/files"]},
            "pillar_roots": {"base": [f"{folder}/pillar"]},
            "file_buffer_size": CHUNK_BYTES,
            # Otherwise our master would follow whichever Salt this host has.
            "salt_release": 3008,
        } | (more_for_master or {})
        if salt.startswith("3008") and transport != "zeromq":
            # Under load, the router to its worker pools can fail every request for good.
            master["worker_pools_enabled"] = False
        # The minions share the master's cores, and so take longer than a real fleet would.
        minion = {"id": "idle", "master_port": self.ports[0], "auth_timeout": 120}
        for role, own in [("master", master), ("minion", minion)]:
            root = folder / f"{role}-root"
            settings = own | {
                "transport": transport,
                "interface": "127.0.0.1",
                "master": "127.0.0.1",
                "root_dir": str(root),
                "pki_dir": f"{root}/pki",
                "cachedir": f"{root}/cache",
                "sock_dir": f"{root}/sock",
                "enable_fqdns_grains": False,
                "disable_grains": PROBES,
            }
            lines = (f"{name}: {json.dumps(value)}\n" for name, value in settings.items())
            (folder / role).write_text("".join(lines))

    def example(
        self, name: str, *arguments: object, yields: bool = False, quiet: bool = False
    ) -> Group:
        """Start one of our examples, by name or path. One that yields runs only on idle cores."""
        program = [str(self.programs.examples / name), "-c", str(self.folder)]
        priority = ["chrt", "--idle", "0"] if yields else []
        return Group([*priority, *program, *map(str, arguments)], quiet=quiet)

    def job(self, *arguments: object, quiet: bool = False) -> Group:
        """Start `saltd run`."""
        program = [str(self.programs.tools / "saltd"), "run", "-c", str(self.folder)]
        return Group([*program, *map(str, arguments)], quiet=quiet)

    def daemon(self, stock: str, ours: str, *stock_arguments: str) -> Group:
        """Start this site's kind of master or minion."""
        if self.salt == OURS:
            return self.example(ours)
        program = self.programs.cache / f"salt-{self.salt}/bin/{stock}"
        offline = {"PYTHONPATH": str(REPOSITORY / "testkit/python")}
        return Group([str(program), "-c", str(self.folder), *stock_arguments], offline)

    def await_master(self, master: Group) -> None:
        """Wait until it listens and has nothing left to do."""
        master.wait_until("its ports", lambda: all(map(listens, self.ports)))
        master.settle()

    def accept_keys(self, ids: Iterable[str]) -> None:
        """Make the swarm's key, and store it as accepted for these minions."""
        if not self.key.exists():
            subprocess.run(["openssl", "genrsa", "-out", self.key], check=True, capture_output=True)
        public = subprocess.check_output(["openssl", "pkey", "-in", self.key, "-pubout"]).strip()
        accepted = self.folder / "master-root/pki/minions"
        accepted.mkdir(parents=True, exist_ok=True)
        for minion in ids:
            (accepted / minion).write_bytes(public)

    def jids(self) -> set[str]:
        """The jobs in the master's job cache."""
        files = self.folder.glob("master-root/cache/jobs/*/*/jid")
        return {file.read_text() for file in files} - {""}

    def stored_returns(self) -> int:
        """The number of returns in the master's job cache."""
        return sum(1 for _ in self.folder.glob("master-root/cache/jobs/*/*/*/return.p"))

    def swarm(self, minions: int, *arguments: object, yields: bool = False) -> Group:
        """Start minions that report each phase as JSON."""
        shared = ["--json", "--key", self.key, "--minions", minions]
        return self.example(
            str(self.programs.tools / "examples/swarm"), *shared, *arguments, yields=yields
        )


def phase(swarm: Group) -> dict[str, Any]:
    """The swarm's report on its next phase."""
    return dict(json.loads(swarm.line()))
