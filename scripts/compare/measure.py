"""The loads, and what each costs a master."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from processes import DEADLINE_SECONDS, Group
from sites import OURS, Site, phase

Figures = dict[str, float]
LOADS = ["sign-in", "event", "file"]
PREFIX = "swarm-"
# How long a load may run for its first answer.
MAX_LOAD_SECONDS = 60
REPEATS = 4


@dataclass(frozen=True)
class Sizes:
    """How much of each load there is."""

    clients: int = 32
    seconds: int = 3
    fleet: int = 1000
    scale: tuple[int, int] = (900, 9000)
    # Of these the cheapest counts, since whatever else the machine does can only add.
    rounds: int = 3
    devices: int = 200
    highstates: int = 200
    bursts: tuple[int, ...] = (1000, 3000)
    # Memory is read `rest_seconds` after `REPEATS` bursts of this size.
    repeated_burst: int = 300
    rest_seconds: int = 40
    targets: tuple[int, int] = (200, 2000)
    readers: int = 200
    files: tuple[int, int] = (2000, 20_000)
    listings: int = 200
    # These fleets share links, and there is one host for every `per_host` minions.
    shared: tuple[int, int] = (10_000, 100_000)
    per_host: int = 1000


def request_cost(site: Site, master: Group, load: str, sizes: Sizes) -> float:
    """Microseconds of the master's CPU for each answer, while each client keeps one waiting."""
    # Stock 3008's TCP master drops first requests that come together.
    flags = ["--prefix", "client-", "--load", load, "--at-once", "1"]
    seconds = sizes.seconds
    while True:
        with site.swarm(sizes.clients, *flags) as swarm:
            phase(swarm)
            before = master.cpu_seconds()
            time.sleep(seconds)
            swarm.process.send_signal(signal.SIGTERM)
            work = phase(swarm)
            spent = master.cpu_seconds() - before
            if not work["done"] and seconds == MAX_LOAD_SECONDS:
                raise swarm.failure(f"no request was answered: {work['last_error']}")
        master.settle()
        if work["done"]:
            return float(spent * 1e6 / work["done"])
        # A smoke test shares the machine, and may need longer.
        seconds = min(4 * seconds, MAX_LOAD_SECONDS)


def ping_now(site: Site, master: Group, minions: int, *target: str) -> tuple[float, float]:
    """The CPU and wall seconds of a ping that every minion answers."""
    before, began = master.cpu_seconds(), time.monotonic()
    with site.job("--json", "--timeout", DEADLINE_SECONDS, *target, "test.ping") as job:
        answers = job.process.communicate()[0].count("\n")
        if job.process.returncode != 0 or answers < minions:
            raise job.failure(f"not all {minions} minions answered")
    return master.cpu_seconds() - before, time.monotonic() - began


def ping(site: Site, master: Group, minions: int, times: int, *target: str) -> tuple[float, float]:
    """The least of each of those, over some pings of a master that is otherwise idle."""
    costs = []
    for _ in range(times):
        master.settle()
        costs.append(ping_now(site, master, minions, *target))
    return min(cpu for cpu, _ in costs), min(wall for _, wall in costs)


def highstate(site: Site, master: Group, swarm: Group, minions: int) -> float:
    """CPU seconds for a burst of returns, until all are stored and the job's sender has them."""
    earlier, stored = site.jids(), site.stored_returns()
    flags = ["--timeout", DEADLINE_SECONDS, "state-*", "state.highstate"]
    with site.job(*flags, quiet=True) as job:
        job.wait_until("its job", lambda: site.jids() > earlier)
        master.settle()
        before = master.cpu_seconds()
        swarm.send((site.jids() - earlier).pop())
        if (burst := phase(swarm))["errors"]:
            raise swarm.failure(f"a return failed: {burst['last_error']}")
        if job.process.wait() != 0:
            raise job.failure(f"not all {minions} returns reached the event socket")
        spent = master.cpu_seconds() - before
    master.wait_until("every return on disk", lambda: site.stored_returns() == stored + minions)
    return spent


@contextmanager
def started_master(site: Site, has_all_features: bool = False) -> Iterator[Group]:
    """The site's master, once it is ready."""
    ours = site.programs.all_features if has_all_features else "full_master"
    with site.daemon("salt-master", str(ours)) as master:
        site.await_master(master)
        yield master


@contextmanager
def highstate_swarm(site: Site, minions: int) -> Iterator[Group]:
    """Minions that have signed in, and wait to be told for which job to return a highstate."""
    with site.swarm(minions, "--prefix", "state-", "--load", "highstate", "--at-once", 4) as swarm:
        phase(swarm)
        yield swarm


def returns(site: Site, sizes: Sizes) -> Figures:
    """What small and large returns cost, on stock Salt or on ours."""
    figures: Figures = {}
    with started_master(site) as master:
        with site.swarm(sizes.fleet, "--at-once", 4) as swarm:
            phase(swarm)
            figures["ping"], figures["ping wall"] = ping(
                site, master, sizes.fleet, sizes.rounds, f"{PREFIX}*"
            )
        with highstate_swarm(site, sizes.highstates) as swarm:
            rounds = range(sizes.rounds)
            cpu = min(highstate(site, master, swarm, sizes.highstates) for _ in rounds)
            figures["highstate"] = cpu * 1e6 / sizes.highstates
    return figures


def burst_memory(site: Site, minions: int, bursts: int, rest_seconds: int) -> tuple[float, float]:
    """MiB of a new master: at its peak during bursts of highstates, and some time after them."""
    with started_master(site) as master, highstate_swarm(site, minions) as swarm:
        for _ in range(bursts):
            highstate(site, master, swarm, minions)
        time.sleep(rest_seconds)
        return master.peak_kib() / 1024, master.pss_kib() / 1024


def requests(site: Site, sizes: Sizes) -> Figures:
    """What other requests and idle daemons cost, on stock Salt or on ours."""
    with started_master(site) as master:
        figures: Figures = {"idle master": master.pss_kib() / 1024}
        for load in LOADS:
            rounds = range(sizes.rounds)
            figures[load] = min(request_cost(site, master, load, sizes) for _ in rounds)
        flags = ["--disable-keepalive", "--log-level=info"]
        with site.daemon("salt-minion", "minimal_minion", *flags) as minion:
            minion.wait_for_log(": connected" if site.salt == OURS else "Minion is ready", 1)
            minion.settle()
            ping(site, master, 1, 1, "idle")
            minion.settle()
            # A stock minion would otherwise split its libraries with the master.
            master.kill()
            figures["idle minion"] = minion.pss_kib() / 1024
    return figures


def device_memory(site: Site, sizes: Sizes) -> float:
    """KiB that each further device costs its host, once it has run a job."""
    (site.folder / "pillar/top.sls").write_text("base: {idle: [devices]}")
    memory = []
    with started_master(site) as master:
        for count in [1, 1 + sizes.devices]:
            devices = {"devices": {f"lamp{number}": {"floor": 1} for number in range(count)}}
            (site.folder / "pillar/devices.sls").write_text(json.dumps(devices))
            with site.example("device_proxy") as host:
                host.wait_for_log(": connected", 1 + count)
                ping(site, master, count, 1, "lamp*")
                host.settle()
                memory.append(host.pss_kib())
    return (memory[1] - memory[0]) / sizes.devices
