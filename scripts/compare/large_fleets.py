"""Our master, and a cluster of them, with fleets that are too large for stock Salt to compare."""

import secrets
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from measure import PREFIX, Figures, Sizes, ping, ping_now, started_master
from processes import Group
from sites import OURS, Site, free_ports, listens, phase

MEMBERS = 3
# On shared links. More would only wait in the swarm, and run into its time-outs.
JOINING_AT_ONCE = 4000
PROBES = 4


@contextmanager
def bystanders(site: Site, figures: Figures, name: str, seconds: int = 0) -> Iterator[None]:
    """Note the latency of a few minions' events while the block runs, or for some seconds."""
    limit = ["--seconds", seconds] if seconds else []
    with site.swarm(PROBES, "--prefix", "probe-", "--load", "event", "--pause", 5, *limit) as swarm:
        phase(swarm)
        yield
        if not seconds:
            swarm.process.send_signal(signal.SIGTERM)
        report = phase(swarm)
    figures[name] = report["latency_us"]["p99"]
    figures["lost"] = figures.get("lost", 0) + report["errors"]


def fleet(site: Site, minions: int, hosts: int, prefix: str = PREFIX) -> Group:
    """Start minions on links of their own, or on those of some hosts."""
    flags = ["--hosts", hosts, "--at-once", JOINING_AT_ONCE if hosts else minions]
    # A real fleet does its half of each sign-in on other machines.
    return site.swarm(minions, "--prefix", prefix, *flags, yields=True)


def one_master(site: Site, minions: int, hosts: int, sizes: Sizes) -> Figures:
    """What each minion of a fleet costs, when all come to a master that has accepted their keys."""
    figures: Figures = {}
    with started_master(site) as master:
        empty = master.pss_kib()
    site.accept_keys(f"{PREFIX}{number}" for number in range(minions))
    with started_master(site) as master, ExitStack() as running:
        with bystanders(site, figures, "idle p99", sizes.seconds):
            pass
        before = master.cpu_seconds()
        with bystanders(site, figures, "storm p99"):
            joined = phase(running.enter_context(fleet(site, minions, hosts)))
        figures["storm wall"] = joined["seconds"]
        figures["lost"] += joined["errors"]
        master.settle()
        figures["join"] = (master.cpu_seconds() - before) * 1e6 / minions

        with bystanders(site, figures, "ping p99"):
            cpu, figures["ping wall"] = ping_now(site, master, minions, f"{PREFIX}*")
        if not hosts:
            # The bystanders' own cost would count in a ping this short.
            cpu, _ = ping(site, master, minions, sizes.rounds, f"{PREFIX}*")
            everyone = ",".join(f"{PREFIX}{number}" for number in range(minions))
            listed, _ = ping(site, master, minions, sizes.rounds, "-T", "list", everyone)
            figures["list"] = listed * 1e6 / minions
        figures["ping"] = cpu * 1e6 / minions
        master.settle()
        figures["memory"] = (master.pss_kib() - empty) / minions
    return figures


@contextmanager
def nats_server(site: Site) -> Iterator[tuple[Group, int]]:
    """One NATS server with JetStream, and its port."""
    port = free_ports()[0]
    flags = ["--addr", "127.0.0.1", "--port", str(port), "--store_dir", str(site.folder / "nats")]
    with Group([site.programs.nats_server(), "--jetstream", *flags]) as nats:
        nats.wait_until("its port", lambda: listens(port))
        yield nats, port


def cluster(site: Site, minions: int, hosts: int) -> Figures:
    """A ping of a fleet that is spread evenly over three members."""
    shares = {f"{PREFIX}{it}-": len(range(it, minions, MEMBERS)) for it in range(MEMBERS)}
    ids = [f"{prefix}{number}" for prefix, count in shares.items() for number in range(count)]
    with nats_server(site) as (nats, port), ExitStack() as running:
        shared = {"name": "compare", "servers": [f"nats://127.0.0.1:{port}"], "replicas": 1}
        shared["secret"] = secrets.token_hex(32)
        sites, members = [], []
        for number in range(MEMBERS):
            (folder := site.folder / str(number)).mkdir()
            settings = {"nats_cluster": shared | {"found": number == 0}}
            sites.append(Site(site.programs, folder, OURS, site.transport, settings))
            sites[-1].key = site.key
            sites[-1].accept_keys(ids)
            members.append(running.enter_context(started_master(sites[-1], has_all_features=True)))

        figures: Figures = {"lost": 0, "storm wall": 0}
        for own, (prefix, count) in zip(sites, shares.items(), strict=True):
            joined = phase(running.enter_context(fleet(own, count, -(-hosts // MEMBERS), prefix)))
            figures["lost"] += joined["errors"]
            figures["storm wall"] += joined["seconds"]
        for member in members:
            member.settle()
        before = [group.cpu_seconds() for group in [*members, nats]]
        _, figures["ping wall"] = ping(sites[0], members[0], minions, 1, f"{PREFIX}*")
        for own, member in zip(sites, members, strict=True):
            member.settle()
            if (stored := own.stored_returns()) < minions:
                raise member.failure(f"it has stored only {stored} returns")
        *spent, by_nats = (
            group.cpu_seconds() - at for group, at in zip([*members, nats], before, strict=True)
        )
        figures["ping"] = max(spent) * 1e6 / minions
        figures["nats"] = by_nats * 1e6 / minions
        figures["memory"] = max(member.pss_kib() for member in members) / minions
    return figures
