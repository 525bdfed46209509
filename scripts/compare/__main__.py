"""Put the same loads on stock Salt's masters and on ours, on loopback, and print what they cost.

A whole run takes about an hour, and needs Linux, Python 3.11, an idle machine, 8 GB of memory and
a limit of 20,000 open files.
"""

import argparse
import json
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import fleet_work
import large_fleets
import measure
import report
from sites import OURS, REPOSITORY, Programs, Site

RELEASES = ["3006.29", "3007.16", "3008.4"]
EXAMPLES = ["device_proxy", "full_master", "minimal_minion"]
PARTS = ["work", "returns", "bursts", "requests", "scale", "shared", "cluster", "devices"]
SMOKE = measure.Sizes(
    clients=2,
    seconds=1,
    fleet=3,
    scale=(2, 4),
    rounds=1,
    devices=2,
    highstates=2,
    bursts=(3,),
    repeated_burst=2,
    rest_seconds=0,
    targets=(12, 20),
    readers=2,
    files=(20, 40),
    listings=2,
    shared=(3, 6),
    per_host=3,
)
T = TypeVar("T")


def output(*command: str) -> str:
    """Run a command in the repository, and give what it prints."""
    return subprocess.check_output(command, cwd=REPOSITORY, text=True)


def build(smoke: bool, has_cluster: bool) -> tuple[Path, Path, Path]:
    """Build our programs, and give the first three fields of `Programs`."""
    metadata = json.loads(output("cargo", "metadata", "--format-version=1", "--no-deps"))
    target, everything = Path(metadata["target_directory"]), ["--workspace", "--all-features"]
    tools, examples = ["--bin=saltd", "--example=swarm"], [f"--example={it}" for it in EXAMPLES]
    if smoke:
        # This takes what scripts/test has built.
        output("cargo", "build", *everything, *tools, *examples)
        return target / "debug/examples", target / "debug/examples/full_master", target / "debug"
    output("cargo", "build", "--profile=quick", *everything, *tools)
    all_features = target / "release/full_master-all-features"
    if has_cluster:
        output("cargo", "build", "--release", "--all-features", "--example=full_master")
        shutil.copy(target / "release/examples/full_master", all_features)
    output("cargo", "build", "--release", *examples)
    return target / "release/examples", all_features, target / "quick"


@dataclass(frozen=True)
class Run:
    """What to measure. There is a method for each of `PARTS`, which gives its tables."""

    programs: Programs
    sizes: measure.Sizes
    releases: list[str]
    transports: list[str]

    def on_site(self, salt: str, transport: str, load: Callable[..., T], *arguments: object) -> T:
        """Measure on a new site, in a folder whose path is short enough for Unix sockets."""
        with tempfile.TemporaryDirectory(prefix="salt-", dir="/tmp") as folder:
            figures = load(Site(self.programs, Path(folder), salt, transport), *arguments)
        sys.stderr.write(f"{salt} on {transport}: {figures}\n")
        return figures

    def compare(self, load: Callable[..., measure.Figures], limits: measure.Figures) -> list[str]:
        """Put one load on every master."""
        tables, salts = [], [*self.releases, OURS]
        for transport in self.transports:
            masters = {salt: self.on_site(salt, transport, load, self.sizes) for salt in salts}
            tables.append(report.comparison(transport, masters, self.sizes, limits))
        return tables

    def work(self) -> list[str]:
        """Loads with real data. The transport matters little to them, so one is enough."""
        sizes, transport = self.sizes, self.transports[0]
        ours = partial(self.on_site, OURS, transport)
        masters = {
            salt: self.on_site(salt, transport, fleet_work.against_stock, sizes)
            for salt in [*self.releases, OURS]
        }
        (few, many), (small, large) = sizes.targets, sizes.files
        pairs = {
            f"Pillar refresh with {few:,} targets, and with {many:,}": (
                masters[OURS]["pillar"],
                ours(fleet_work.pillar, sizes, many)[1],
            ),
            f"A job for 2% of {sizes.fleet:,} minions by glob, and by grain": ours(
                fleet_work.few_of_many, sizes
            ),
            f"Listing ten files after a change, among {small:,} and among {large:,}": (
                ours(fleet_work.listing, sizes, small),
                ours(fleet_work.listing, sizes, large),
            ),
        }
        return [
            report.comparison(transport, masters, sizes, {}),
            report.growth(pairs),
            report.readers(ours(fleet_work.readers, sizes), sizes),
        ]

    def returns(self) -> list[str]:
        """Pings and highstates."""
        return self.compare(measure.returns, {})

    def requests(self) -> list[str]:
        """Other requests, beside this machine's limits."""
        run = ["test", "--workspace", "--all-features"] if self.sizes is SMOKE else ["bench"]
        return self.compare(measure.requests, json.loads(output("cargo", *run, "--bench=limits")))

    def bursts(self) -> list[str]:
        """Our master's memory in bursts of highstates."""
        sizes, memory = self.sizes, {}
        for transport in self.transports:
            burst = partial(self.on_site, OURS, transport, measure.burst_memory)
            memory[transport] = [burst(minions, 1, 0)[0] for minions in sizes.bursts]
            memory[transport] += burst(sizes.repeated_burst, measure.REPEATS, sizes.rest_seconds)
        return [report.bursts(memory, sizes)]

    def scale(self) -> list[str]:
        """Our master with large fleets."""
        tables = []
        for transport in self.transports:
            fleet = partial(self.on_site, OURS, transport, large_fleets.one_master)
            fleets = {minions: fleet(minions, 0, self.sizes) for minions in self.sizes.scale}
            tables.append(report.scale(f"Ours on {report.TRANSPORTS[transport]}", fleets))
        return tables

    def shared(self) -> list[str]:
        """Our master with fleets that share their links, which TCP minions cannot."""
        fleet, sizes = partial(self.on_site, OURS, "zeromq", large_fleets.one_master), self.sizes
        fleets = {count: fleet(count, count // sizes.per_host, sizes) for count in sizes.shared}
        return [report.scale("Ours on shared ZeroMQ links", fleets)]

    def cluster(self) -> list[str]:
        """The larger of those fleets on a cluster."""
        count = self.sizes.shared[1]
        hosts = count // self.sizes.per_host
        figures = self.on_site(OURS, "zeromq", large_fleets.cluster, count, hosts)
        return [report.scale("The busiest of three members", {count: figures})]

    def devices(self) -> list[str]:
        """Our device host."""
        memory = {
            transport: self.on_site(OURS, transport, measure.device_memory, self.sizes)
            for transport in self.transports
        }
        return [report.devices(memory, self.sizes)]


def unwind(_signal: int, _frame: object) -> None:
    """Stop through the clean-up, undisturbed: nothing else ends the daemons' own groups."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    """Do what the command line asks."""
    parser = argparse.ArgumentParser(prog="python3 scripts/compare", description=__doc__)
    parser.add_argument("--salt", nargs="*", choices=RELEASES, default=RELEASES)
    transports = list(report.TRANSPORTS)
    parser.add_argument("--transport", nargs="+", choices=transports, default=transports)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="parts to run")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="update docs/performance.md")
    mode.add_argument("--smoke", action="store_true", help="only see that a tiny run works")
    options = parser.parse_args()

    signal.signal(signal.SIGTERM, unwind)
    sizes = SMOKE if options.smoke else measure.Sizes()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if "scale" in options.only and most < (needed := 2 * sizes.scale[1] + 500):
        parser.error(f"`scale` needs {needed} open files, not {most}: leave it out with --only")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    names = [f"salt-{salt}" for salt in options.salt] + ["nats-server"] * (
        "cluster" in options.only
    )
    cache = output(sys.executable, "scripts/install.py", *names) if names else ""
    programs = Programs(*build(options.smoke, "cluster" in options.only), Path(cache.strip()))

    run = Run(programs, sizes, options.salt, options.transport)
    for part in options.only:
        tables = "\n".join([report.machine(), *getattr(run, part)()])
        print(tables, flush=True)
        if options.write:
            report.write(part, tables, REPOSITORY / "docs")


if __name__ == "__main__":
    main()
