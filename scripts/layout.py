"""Checks that imports between source files form no cycle and point only down the layers.

An import is a `use` item or a path in the code. It is followed through re-exports to the file
that defines the item. `mod` declarations and re-exports are not imports, and test code is skipped.
The check reads text and knows no types, so it does not see method calls.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

CRATES = [".", "salt-proto", "salt-crypto", "salt-transport", "saltd"]

# The folders of the first crate, from the top down. Each imports only from those after its own row.
LAYERS = [
    ["proxy", "operator", "testing"],
    ["services"],
    ["master"],
    ["minion"],
    ["access"],
    ["jobs"],
    ["keys"],
    ["config"],
    ["yaml"],
    ["net"],
    ["runtime"],
]

# Folders that are one recursive definition, and so count as one file, each with the reason.
UNITS: dict[str, str] = {
    "salt-proto/src/value": "a value holds maps, a map holds values, and serde visits both",
}

TOKEN = re.compile(
    r"""
      (?P<skipped> //[^\n]* | /\*.*?\*/ | [bc]?r(?P<fence>\#*)".*?"(?P=fence)
                 | [bc]?"(?:\\.|[^"\\])*" | b?'(?:\\.[^']*|[^'\\])' | '\w+ )
    | \w+ | :: | \S
    """,
    re.VERBOSE | re.DOTALL,
)
TEST_ONLY = re.compile(r"#\[cfg\((?:all\((?:[^()]*,)?)?(?:doc)?test[,)]")
CLOSERS = {"(": ")", "[": "]", "{": "}"}

Names = tuple[str, ...]
# For each file, the files that it imports from, each with a description of the first such import.
Graph = dict[str, dict[str, str]]


@dataclass
class Module:
    file: Path
    folder: Path
    parent: Module | None
    children: dict[str, list[Module]] = field(default_factory=lambda: defaultdict(list))
    defined: set[str] = field(default_factory=set)
    # What each `use` binds. Globs are under `*`.
    bound: dict[str, list[Names]] = field(default_factory=lambda: defaultdict(list))
    # Every path that may be an import, with its line.
    paths: list[tuple[Names, int]] = field(default_factory=list)

    def descendants(self) -> Iterator[Module]:
        yield self
        for alternatives in self.children.values():
            for child in alternatives:
                yield from child.descendants()

    def resolve(self, path: Names, seen: frozenset[tuple[int, str]] = frozenset()) -> set[Path]:
        """The files that define what `path` names here: none for a module or a foreign item."""
        if not path:
            return set()
        name, rest = path[0], path[1:]
        if name == "self":
            return self.resolve(rest, seen)
        if name in ("crate", "super") and self.parent:
            return self.parent.resolve(path if name == "crate" else rest, seen)
        if name == "crate":
            return self.resolve(rest, seen)
        if rest and name in self.children:
            return {file for child in self.children[name] for file in child.resolve(rest, seen)}
        if name in self.defined and name not in self.bound:
            return {self.file}
        binding, tail = (name, rest) if name in self.bound else ("*", path)
        # A `use` cannot help to resolve its own path.
        if (id(self), binding) in seen:
            return set()
        seen |= {(id(self), binding)}
        targets = self.bound.get(binding, [])
        found = {file for target in targets for file in self.resolve(target + tail, seen)}
        return found or ({self.file} if name in self.defined else set())


class Parser:
    """Reads the modules, definitions and paths of one file."""

    def __init__(self, file: Path) -> None:
        text = file.read_text(encoding="utf-8")
        self.tokens: list[str] = []
        self.lines: list[int] = []
        line, position = 1, 0
        for match in TOKEN.finditer(text):
            line += text.count("\n", position, match.start())
            position = match.start()
            if not match["skipped"]:
                self.tokens.append(match[0])
                self.lines.append(line)

    def token(self, at: int) -> str:
        return self.tokens[at] if 0 <= at < len(self.tokens) else ""

    def after_group(self, at: int) -> int:
        """The position after the token at `at`, or after all that its bracket encloses."""
        closer = CLOSERS.get(self.token(at))
        at += 1
        while closer and self.token(at) not in (closer, ""):
            at = self.after_group(at)
        return at + bool(closer)

    def after_item(self, at: int) -> int:
        """The position after the item, field or statement that starts at `at`."""
        has_keyword = False
        while self.token(at) not in (*CLOSERS.values(), ""):
            token, at = self.token(at), self.after_group(at)
            has_keyword |= token in ("fn", "impl", "struct", "type", "const", "static", "let")
            if token in (";", "{") or (token == "," and not has_keyword):
                break
        return at

    def use_tree(self, at: int, prefix: Names) -> Iterator[tuple[str, Names, int]]:
        """Each name that the tree at `at` binds, with its path and line."""
        while self.token(at) not in ("{", "}", ",", ";", "as", ""):
            prefix += () if self.token(at) in ("::", "$") else (self.token(at),)
            at += 1
        if self.token(at) == "{":
            while self.token(at) not in ("}", "") and self.token(at + 1) != "}":
                yield from self.use_tree(at + 1, prefix)
                at += 1
                while self.token(at) not in (",", "}", ""):
                    at = self.after_group(at)
            return
        path = prefix[:-1] if prefix[-1] in ("self", "*") else prefix
        name = "*" if prefix[-1] == "*" else path[-1]
        yield self.token(at + 1) if self.token(at) == "as" else name, path, self.lines[at]

    def read(self, module: Module, at: int, end: int) -> None:
        depth, is_public = 0, False
        while at < end:
            token, following = self.token(at), self.token(at + 1)
            step = at + 1
            if token == "#" and following == "[":
                step = self.after_group(at + 1)
                if TEST_ONLY.match("".join(self.tokens[at:step])):
                    step = self.after_item(step)
            elif token == "pub" and following == "(":
                step = self.after_group(at + 1)
            elif token == "use" and following != "<":
                for name, path, line in self.use_tree(at + 1, ()):
                    module.bound[name].append(path)
                    if not is_public:
                        module.paths.append((path, line))
                step = self.tokens.index(";", at) + 1
            elif token == "mod" and self.token(at + 2) in (";", "{"):
                step = self.after_group(at + 2)
                self.read_child(module, following, at + 2, step)
            elif token in ("struct", "enum", "trait") or (
                depth == 0 and token in ("fn", "const", "static", "type")
            ):
                module.defined.add(following)
                step = at + 1 if following == "fn" else at + 2
            elif token == "macro_rules":
                module.defined.add(self.token(at + 2))
            elif token.isidentifier() and self.token(at - 1) not in ("::", "fn"):
                while self.token(step) == "::" and self.token(step + 1).isidentifier():
                    step += 2
                is_member = self.token(at - 1) == "." and self.token(at - 2) != "."
                if not is_member and not (following == ":" and token.islower()):
                    module.paths.append((tuple(self.tokens[at:step:2]), self.lines[at]))
            depth += (token == "{") - (token == "}")
            at, is_public = step, token == "pub"

    def read_child(self, parent: Module, name: str, body: int, end: int) -> None:
        folder = parent.folder / name
        if self.token(body) == "{":
            child = Module(parent.file, folder, parent)
            self.read(child, body + 1, end - 1)
        else:
            beside = folder.with_suffix(".rs")
            child = load(beside if beside.exists() else folder / "mod.rs", folder, parent)
        parent.children[name].append(child)


def load(file: Path, folder: Path, parent: Module | None) -> Module:
    module, parser = Module(file, folder, parent), Parser(file)
    parser.read(module, 0, len(parser.tokens))
    return module


def imports(source: Path) -> Iterator[tuple[Path, Path, str]]:
    """Each importing file, the file that it imports from, and a description of the import."""
    for module in load(source / "lib.rs", source, None).descendants():
        for path, line in module.paths:
            for target in sorted(module.resolve(path) - {module.file}):
                yield module.file, target, f"{module.file}:{line} imports {path[-1]} from {target}"


def unit(file: Path) -> str:
    return next((folder for folder in UNITS if file.is_relative_to(folder)), str(file))


def shortest_cycle(graph: Graph, start: str) -> list[str] | None:
    """The files of the shortest cycle through `start`, in order."""
    routes, seen = deque([[start]]), {start}
    while routes:
        route = routes.popleft()
        for target in graph.get(route[-1], {}):
            if target == start:
                return route
            if target not in seen:
                seen.add(target)
                routes.append([*route, target])
    return None


def cycles(source: Path) -> Iterator[str]:
    """Describes the shortest cycle through each file that is in one."""
    graph: Graph = defaultdict(dict)
    for file, target, description in imports(source):
        if unit(file) != unit(target):
            graph[unit(file)].setdefault(unit(target), description)
    reported: set[frozenset[str]] = set()
    for start in sorted(graph):
        cycle = shortest_cycle(graph, start)
        if cycle and frozenset(cycle) not in reported:
            reported.add(frozenset(cycle))
            steps = zip(cycle, [*cycle[1:], start], strict=True)
            yield "\n    ".join(["import cycle:", *(graph[file][to] for file, to in steps)])


def upward_imports(source: Path) -> Iterator[str]:
    """Describes each import that points up the layers, and each folder that has no layer."""
    ranks = {name: rank for rank, row in enumerate([["lib"], *LAYERS]) for name in row}
    faults: dict[object, str] = {}
    for file, target, description in imports(source):
        own, other = (Path(path.relative_to(source).parts[0]).stem for path in (file, target))
        if unknown := {own, other} - ranks.keys():
            faults[min(unknown)] = f"{source / min(unknown)} is not in LAYERS in scripts/layout.py"
        elif own != other and ranks[other] <= ranks[own]:
            faults.setdefault((file, target), f"{other} is not below {own}:\n    {description}")
    yield from faults.values()


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/check-layout", description=__doc__)
    parser.add_argument("crates", nargs="*", default=CRATES, help="only the first has layers")
    sources = [Path(crate) / "src" for crate in parser.parse_args().crates]
    faults = [*upward_imports(sources[0]), *(text for path in sources for text in cycles(path))]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
