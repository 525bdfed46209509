"""What a master pays for minions with real grains, pillar and mine data."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import trees
from measure import PREFIX, Figures, Sizes, ping, started_master
from processes import Group
from sites import OURS, Site, phase

# A master trusts the times of a file only once they are this old.
SETTLE_SECONDS = 2.1
CANARY_EVERY = 50
MINE_VALUE_BYTES = 900


@contextmanager
def clients(site: Site, count: int, load: str, *flags: object) -> Iterator[Group]:
    """Minions that have signed in, and make their requests for each line that they are sent."""
    with site.swarm(count, "--load", load, "--at-once", 4, *flags) as swarm:
        phase(swarm)
        yield swarm


def burst(swarm: Group) -> int:
    """Set off one burst, and give the number of its requests."""
    swarm.send("")
    if (report := phase(swarm))["errors"]:
        raise swarm.failure(f"a request failed: {report['last_error']}")
    return int(report["done"])


def burst_cost(site: Site, master: Group, swarm: Group) -> float:
    """Microseconds of the master's CPU for each request of a burst, with what it does after."""
    master.settle()
    before = master.cpu_seconds()
    requests = burst(swarm)
    spent = master.cpu_seconds() - before
    # Ours writes its caches after it has answered. Stock Salt does that before, and is never idle.
    if site.salt == OURS:
        master.settle()
        spent = master.cpu_seconds() - before
    return spent * 1e6 / requests


def pillar(site: Site, sizes: Sizes, targets: int) -> tuple[float, float]:
    """Microseconds for a minion's first pillar, and for a refresh."""
    trees.write_pillar(site.folder / "pillar", targets)
    # Stock Salt keeps nothing from one pillar for the next, and would take minutes for the fleet.
    count = sizes.fleet if site.salt == OURS else sizes.clients
    flags = ["--full-grains", "--burst", 1, "--in-burst", sizes.clients]
    with (
        started_master(site) as master,
        clients(site, count, "pillar", *flags, "--expect", trees.PILLAR_KEYS) as swarm,
    ):
        time.sleep(SETTLE_SECONDS)
        first = burst_cost(site, master, swarm)
        return first, min(burst_cost(site, master, swarm) for _ in range(sizes.rounds))


@contextmanager
def master_with_mine(site: Site, sizes: Sizes) -> Iterator[Group]:
    """A master whose mine has a value of each minion of the fleet."""
    with started_master(site) as master:
        with clients(site, sizes.fleet, "mine-send", "--burst", 1, "--in-burst", 4) as swarm:
            burst(swarm)
        yield master


def against_stock(site: Site, sizes: Sizes) -> Figures:
    """Pillar and the mine, on stock Salt or on ours."""
    figures: Figures = {}
    figures["first pillar"], figures["pillar"] = pillar(site, sizes, sizes.targets[0])
    flags = ["--burst", sizes.rounds, "--expect", sizes.fleet]
    with (
        master_with_mine(site, sizes) as master,
        clients(site, sizes.clients, "mine-get", *flags) as swarm,
    ):
        figures["mine"] = min(burst_cost(site, master, swarm) for _ in range(sizes.rounds))
    return figures


def readers(site: Site, sizes: Sizes) -> Figures:
    """What many readers of the whole mine add to our master at once."""
    flags = ["--burst", 1, "--expect", sizes.fleet]
    with (
        master_with_mine(site, sizes) as master,
        clients(site, sizes.readers, "mine-get", *flags) as swarm,
    ):
        master.settle()
        before = master.peak_kib()
        burst(swarm)
        # The runtime keeps a thread for ten seconds after its last work.
        grown, threads = (master.peak_kib() - before) / 1024, master.threads()
    replies = sizes.readers * sizes.fleet * MINE_VALUE_BYTES / (1 << 20)
    return {"growth": grown, "replies": replies, "threads": threads}


def few_of_many(site: Site, sizes: Sizes) -> tuple[float, float]:
    """Microseconds for a job for every 50th minion of the fleet: by glob, and by grain."""
    with started_master(site) as master, site.swarm(sizes.fleet, "--full-grains") as swarm:
        phase(swarm)
        count = len(range(0, sizes.fleet, CANARY_EVERY))
        # Of 0 to 999, these are 100 to 119.
        glob = f"{PREFIX}1[01]?" if sizes.fleet >= 120 else f"{PREFIX}0"
        targets = [[glob], ["-T", "grain", "role:canary"]]
        by_glob, by_grain = (ping(site, master, count, 2 * sizes.rounds, *it)[0] for it in targets)
    return by_glob * 1e6, by_grain * 1e6


def listing(site: Site, sizes: Sizes, files: int) -> float:
    """Microseconds for listing one folder's files, each time just after a file is replaced."""
    root, folders = site.folder / "files", files // trees.FILES_PER_FOLDER
    trees.write_files(root, files)
    flags = ["--burst", 1, "--file", trees.folder(0), "--expect", trees.FILES_PER_FOLDER]
    with started_master(site) as master, clients(site, 1, "listing", *flags) as swarm:
        time.sleep(SETTLE_SECONDS)

        def cost() -> float:
            before = master.cpu_seconds()
            for change in range(sizes.listings):
                changed = root / trees.folder(change % folders)
                (changed / "new").write_text("{}\n")
                (changed / "new").replace(changed / "state0.sls")
                burst(swarm)
            return (master.cpu_seconds() - before) * 1e6 / sizes.listings

        return min(cost() for _ in range(sizes.rounds))
