"""Results as Markdown tables and as a chart."""

import os
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path

from measure import Figures, Sizes
from sites import OURS

TRANSPORTS = {"zeromq": "ZeroMQ", "tcp": "TCP"}
COLOURS = {"zeromq": "#2b6cb0", "tcp": "#dd6b20"}
BEGIN, END = "<!-- results -->", "<!-- end of results -->"


@dataclass
class Results:
    """One run."""

    sizes: Sizes
    limits: Figures
    # By transport, then by release of Salt or size of the fleet.
    costs: dict[str, dict[str, Figures]] = field(default_factory=dict)
    scale: dict[str, dict[int, Figures]] = field(default_factory=dict)
    device_kib: dict[str, float] = field(default_factory=dict)

    def rows(self) -> dict[str, tuple[str, str]]:
        """Each compared figure's title and unit."""
        ping = f"Ping of {self.sizes.fleet:,} minions"
        return {
            "sign-in": ("Sign-in", "µs"),
            "event": ("Small request", "µs"),
            "file": ("1 MiB file chunk", "µs"),
            "ping": (ping, "s"),
            "ping wall": (f"{ping}, wall time", "s"),
            "idle master": ("Idle master", "MiB"),
            "idle minion": ("Idle minion", "MiB"),
        }

    def advantage(self, transport: str, name: str) -> float | None:
        """The cheapest stock figure over ours."""
        masters = self.costs[transport]
        stock = [figures[name] for salt, figures in masters.items() if salt != OURS]
        return min(stock) / masters[OURS][name] if stock else None


def number(value: float) -> str:
    """Three digits, or all of a whole number."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio: float | None) -> str:
    """A ratio, if there is one."""
    return "" if ratio is None else f"{number(ratio)}×"


def table(head: list[str], rows: list[list[str]]) -> str:
    """Figures are set to the right."""
    rule = ["---"] + ["---:"] * (len(head) - 1)
    return "".join(f"| {' | '.join(row)} |\n" for row in [head, rule, *rows])


def comparison(results: Results, transport: str) -> str:
    """Every master on one transport."""
    masters = results.costs[transport]
    names = ["Ours" if salt == OURS else f"Salt {salt}" for salt in masters]
    rows = []
    for name, (title, unit) in results.rows().items():
        limit = results.limits.get(name)
        cells = [number(figures[name]) for figures in masters.values()]
        floor = [number(limit), times(masters[OURS][name] / limit)] if limit else ["", ""]
        rows.append([f"{title}, {unit}", *cells, times(results.advantage(transport, name)), *floor])
    ratios = ["Best stock ÷ ours", "Limit", "Ours ÷ limit"]
    return table([TRANSPORTS[transport], *names, *ratios], rows)


def scale(results: Results, transport: str) -> str:
    """Our master with a small fleet and a large one."""
    (few, small), (many, large) = results.scale[transport].items()
    each = {
        "memory": "Memory per minion, KiB",
        "join": "Sign-in, pillar and start events, µs per minion",
        "ping": "Ping by glob, µs per minion",
        "list": "Ping by a list of all, µs per minion",
    }
    once = {
        "storm wall": "Time for all to join at once, s",
        "lost": "Failed sign-ins and requests meanwhile",
        "storm p99": "Others' latency meanwhile, 99th percentile, µs",
        "idle p99": "The same at rest, µs",
    }

    def growth(name: str) -> str:
        return times(large[name] / small[name] if name in each and small[name] > 0 else None)

    rows = [
        [title, number(small[name]), number(large[name]), growth(name)]
        for name, title in (each | once).items()
    ]
    head = [f"Ours on {TRANSPORTS[transport]}", f"{few:,} minions", f"{many:,} minions", "Growth"]
    return table(head, rows)


def machine() -> str:
    """What the figures were measured on."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = model[1] if model else platform.machine()
    release = ".".join(platform.release().split(".")[:2])
    return f"Measured on {os.cpu_count()} cores of {name}, under Linux {release}.\n"


def markdown(results: Results) -> str:
    """All of the tables."""
    parts = [comparison(results, transport) for transport in results.costs]
    parts += [scale(results, transport) for transport in results.scale]
    rows = [[TRANSPORTS[transport], number(kib)] for transport, kib in results.device_kib.items()]
    parts.append(table([f"A host of {results.sizes.devices} devices", "KiB per device"], rows))
    return "\n".join([machine(), *parts])


def chart(results: Results) -> str:
    """For each figure, ours as a share of the cheapest stock one."""
    left, width, parts = 170, 440, []
    rows = {name: row for name, row in results.rows().items() if name != "ping wall"}

    def text(x: float, y: float, words: str, anchor: str = "start") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>')

    def bar(y: float, share: float, colour: str, x: float = left) -> None:
        size = f'width="{share * width:.1f}" height="14"'
        parts.append(f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{colour}"/>')

    text(left, 20, "CPU time or memory, as a share of the cheapest stock Salt's (grey)")
    for row, (name, (title, _)) in enumerate(rows.items()):
        top = 34 + row * 42
        text(left - 10, top + 20, title, "end")
        for place, transport in enumerate(results.costs):
            share, y = 1 / (results.advantage(transport, name) or 1), top + place * 16
            bar(y, 1, "#e2e8f0")
            bar(y, share, COLOURS[transport])
            text(left + share * width + 6, y + 11, f"{share:.1%} on {TRANSPORTS[transport]}")
    size = f'viewBox="0 0 {left + width + 20} {len(rows) * 42 + 36}" width="{left + width + 20}"'
    style = 'font-family="sans-serif" font-size="12"'
    body = "\n".join(['<rect width="100%" height="100%" fill="white"/>', *parts])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>\n{body}\n</svg>\n'


def write(results: Results, docs: Path) -> None:
    """Replace the tables and the chart in the manual."""
    page = docs / "performance.md"
    before, _, rest = page.read_text().partition(BEGIN)
    page.write_text(f"{before}{BEGIN}\n{markdown(results)}{END}{rest.partition(END)[2]}")
    (docs / "performance.svg").write_text(chart(results))
