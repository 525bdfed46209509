"""Results as Markdown tables and as a chart."""

import os
import platform
import re
from pathlib import Path

from measure import REPEATS, Figures, Sizes
from sites import OURS

TRANSPORTS = {"zeromq": "ZeroMQ", "tcp": "TCP"}
COLOURS = {"ZeroMQ": "#2b6cb0", "TCP": "#dd6b20"}
ADVANTAGE = "Best stock ÷ ours"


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


def comparison(transport: str, masters: dict[str, Figures], sizes: Sizes, limits: Figures) -> str:
    """Every master on one transport, with the machine's limit for each figure that has one."""
    ping = f"Ping of {sizes.fleet:,} minions"
    titles = {
        "pillar": "Pillar refresh, µs",
        "first pillar": "A minion's first pillar, µs",
        "mine": f"mine.get of {sizes.fleet:,} values, µs",
        "sign-in": "Sign-in, µs",
        "event": "Small request, µs",
        "file": "1 MiB file chunk, µs",
        "idle master": "Idle master, MiB",
        "idle minion": "Idle minion, MiB",
        "ping": f"{ping}, s",
        "ping wall": f"{ping}, wall time, s",
        "highstate": f"Highstate return ({sizes.highstates} at once), µs",
    }
    rows = []
    for name in (name for name in titles if name in masters[OURS]):
        ours, limit = masters[OURS][name], limits.get(name)
        stock = [figures[name] for salt, figures in masters.items() if salt != OURS]
        row = [titles[name], *(number(figures[name]) for figures in masters.values())]
        row.append(times(min(stock) / ours if stock else None))
        if limits:
            row += [number(limit), times(ours / limit)] if limit else ["", ""]
        rows.append(row)
    names = ["Ours" if salt == OURS else f"Salt {salt}" for salt in masters]
    ratios = [ADVANTAGE, "Limit", "Ours ÷ limit"] if limits else [ADVANTAGE]
    return table([TRANSPORTS[transport], *names, *ratios], rows)


def bursts(memory: dict[str, list[float]], sizes: Sizes) -> str:
    """For each transport, the peak of each large burst, then both figures of the repeated ones."""
    repeated = f"{REPEATS} bursts of {sizes.repeated_burst}"
    titles = [f"Peak, {minions:,} at once" for minions in sizes.bursts]
    titles += [f"Peak, {repeated}", f"{sizes.rest_seconds} s after those"]
    rows = zip(titles, *(map(number, column) for column in memory.values()), strict=True)
    head = ["Our master's memory for highstates, MiB", *(TRANSPORTS[name] for name in memory)]
    return table(head, [list(row) for row in rows])


def devices(memory: dict[str, float], sizes: Sizes) -> str:
    """A device host on each transport."""
    rows = [[TRANSPORTS[transport], number(kib)] for transport, kib in memory.items()]
    return table([f"A host of {sizes.devices} devices", "KiB per device"], rows)


def growth(rows: dict[str, tuple[float, float]]) -> str:
    """Pairs of loads of which the second should cost little more than the first."""
    cells = [[title, number(a), number(b), times(b / a)] for title, (a, b) in rows.items()]
    return table(["Ours, µs", "First", "Second", "Second ÷ first"], cells)


def readers(figures: Figures, sizes: Sizes) -> str:
    """Our master with many readers of the mine."""
    titles = {
        "growth": "Growth of the peak, MiB",
        "replies": "The size of the replies, MiB",
        "threads": "Threads",
    }
    head = [f"{sizes.readers} readers of {sizes.fleet:,} mine values at once", "Ours"]
    return table(head, [[title, number(figures[name])] for name, title in titles.items()])


FOR_EACH_MINION = {
    "memory": "Memory per minion, KiB",
    "join": "Sign-in, pillar and start events, µs per minion",
    "ping": "Ping by glob, µs per minion",
    "list": "Ping by a list of all, µs per minion",
    "nats": "The same ping in NATS, µs per minion",
}
FOR_THE_FLEET = {
    "storm wall": "Time for all to join, s",
    "ping wall": "Time for the ping, s",
    "lost": "Failed sign-ins and requests",
    "idle p99": "Others' latency at rest, 99th percentile, µs",
    "storm p99": "The same while all join, µs",
    "ping p99": "The same during the ping, µs",
}


def scale(title: str, fleets: dict[int, Figures]) -> str:
    """Our master with one fleet, or with a small one and a large one."""
    small, large = next(iter(fleets.values())), next(reversed(fleets.values()))
    has_growth, rows = len(fleets) > 1, []
    for name, words in (FOR_EACH_MINION | FOR_THE_FLEET).items():
        if name in small:
            is_ratio = name in FOR_EACH_MINION and small[name] > 0
            ratio = [times(large[name] / small[name] if is_ratio else None)] * has_growth
            rows.append([words, *(number(it[name]) for it in fleets.values()), *ratio])
    return table(
        [title, *(f"{count:,} minions" for count in fleets), *["Growth"] * has_growth], rows
    )


def machine() -> str:
    """What the figures were measured on."""
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    name = model[1] if model else platform.machine()
    release = ".".join(platform.release().split(".")[:2])
    return f"Measured on {os.cpu_count()} cores of {name}, under Linux {release}.\n"


def advantages(page: str) -> dict[str, dict[str, float]]:
    """The ratios in a page's comparisons, by figure and transport. Wall times are left out."""
    ratios: dict[str, dict[str, float]] = {}
    for lines in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        head, _, *rows = (list(map(str.strip, line.split("|")[1:])) for line in lines.splitlines())
        for row in rows if ADVANTAGE in head else []:
            if (ratio := row[head.index(ADVANTAGE)]) and "wall time" not in row[0]:
                title = row[0].rpartition(",")[0].partition(" (")[0]
                ratios.setdefault(title, {})[head[0]] = float(ratio.strip("×").replace(",", ""))
    return ratios


def chart(rows: dict[str, dict[str, float]]) -> str:
    """For each figure, ours as a share of the cheapest stock one."""
    left, width, parts = 170, 440, []

    def text(x: float, y: float, words: str, anchor: str = "start") -> None:
        parts.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{words}</text>')

    def bar(y: float, share: float, colour: str, x: float = left) -> None:
        size = f'width="{share * width:.1f}" height="14"'
        parts.append(f'<rect x="{x:.0f}" y="{y:.0f}" {size} fill="{colour}"/>')

    text(left, 20, "CPU time or memory, as a share of the cheapest stock Salt's (grey)")
    for row, (title, ratios) in enumerate(rows.items()):
        top = 34 + row * 42
        text(left - 10, top + 20, title, "end")
        for index, (transport, ratio) in enumerate(ratios.items()):
            share, y = 1 / ratio, top + index * 16
            bar(y, 1, "#e2e8f0")
            bar(y, share, COLOURS[transport])
            text(left + share * width + 6, y + 11, f"{share:.1%} on {transport}")
    size = f'viewBox="0 0 {left + width + 20} {len(rows) * 42 + 36}" width="{left + width + 20}"'
    style = 'font-family="sans-serif" font-size="12"'
    body = "\n".join(['<rect width="100%" height="100%" fill="white"/>', *parts])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>\n{body}\n</svg>\n'


def write(part: str, tables: str, docs: Path) -> None:
    """Replace one part's tables in the manual, and draw the chart from all that the page has."""
    page, begin, end = docs / "performance.md", f"<!-- {part} -->\n", f"<!-- end of {part} -->"
    before, rest = page.read_text().split(begin)
    text = f"{before}{begin}{tables}{end}{rest.partition(end)[2]}"
    page.write_text(text)
    (docs / "performance.svg").write_text(chart(advantages(text)))
