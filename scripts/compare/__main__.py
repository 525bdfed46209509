"""Put the same loads on stock Salt's masters and on ours, on loopback, and print what they cost.

A whole run takes about half an hour, and needs Linux, Python 3.11, an idle machine and a limit of
20,000 open files.
"""

import argparse
import json
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import measure
import report
from sites import OURS, REPOSITORY, Programs, Site

RELEASES = ["3006.29", "3007.16", "3008.4"]
EXAMPLES = ["device_proxy", "full_master", "minimal_minion", "run_job", "swarm"]
SMOKE = measure.Sizes(clients=2, seconds=1, fleet=3, scale=(2, 4), rounds=1, devices=2)


def output(*command: str) -> str:
    """Run a command in the repository, and give what it prints."""
    return subprocess.check_output(command, cwd=REPOSITORY, text=True)


def build(smoke: bool) -> tuple[Path, measure.Figures]:
    """Build the examples, and give their folder and this machine's limits."""
    # A smoke test takes what scripts/test has built.
    flags = ["--workspace", "--all-features"] if smoke else ["--release"]
    output("cargo", "build", *flags, *(f"--example={name}" for name in EXAMPLES))
    run = ["test", *flags] if smoke else ["bench"]
    limits = json.loads(output("cargo", *run, "--bench=limits"))
    target = json.loads(output("cargo", "metadata", "--format-version=1", "--no-deps"))
    return Path(target["target_directory"], "debug" if smoke else "release", "examples"), limits


@contextmanager
def new_site(programs: Programs, salt: str, transport: str) -> Iterator[Site]:
    """A site in a scratch folder, whose path is short enough for Unix sockets."""
    sys.stderr.write(f"Measuring {salt} on {transport}\n")
    with tempfile.TemporaryDirectory(prefix="salt-", dir="/tmp") as folder:
        yield Site(programs, Path(folder), salt, transport)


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
    parser.add_argument("--no-scale", action="store_true", help="leave out the large fleets")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--write", action="store_true", help="update docs/performance.md")
    mode.add_argument("--smoke", action="store_true", help="only see that a tiny run works")
    options = parser.parse_args()

    signal.signal(signal.SIGTERM, unwind)
    sizes = SMOKE if options.smoke else measure.Sizes()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not options.no_scale and most < (needed := 2 * sizes.scale[1] + 500):
        parser.error(f"the large fleet needs {needed} open files, not {most}: try --no-scale")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    names = [f"salt-{salt}" for salt in options.salt]
    cache = output(sys.executable, "scripts/install.py", *names) if names else ""
    examples, limits = build(options.smoke)
    programs, results = Programs(examples, Path(cache.strip())), report.Results(sizes, limits)

    for transport in options.transport:
        for salt in [*options.salt, OURS]:
            with new_site(programs, salt, transport) as site:
                results.costs.setdefault(transport, {})[salt] = measure.costs(site, sizes)
                sys.stderr.write(f"  {results.costs[transport][salt]}\n")
        with new_site(programs, OURS, transport) as site:
            results.device_kib[transport] = measure.device_memory(site, sizes)
        for minions in [] if options.no_scale else sizes.scale:
            with new_site(programs, OURS, transport) as site:
                figures = measure.at_scale(site, minions, sizes)
                results.scale.setdefault(transport, {})[minions] = figures
    print(report.markdown(results), end="")
    if options.write:
        report.write(results, REPOSITORY / "docs")


if __name__ == "__main__":
    main()
