"""Keeps a minion's own words from changing the structure of a YAML document.

If they hold what could be syntax, the pillar is first compiled with a character that means nothing
to YAML in its place. The true compilation may then load only documents of the shapes seen that way.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator

import yaml.constructor

from .untyped import Untyped

# Python's `splitlines` knows all of these, so a filter can turn any of them into a line feed.
BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
SYNTAX = re.compile(rf"""[{BREAKS}"'\\,\[\]{{}}#*&!|<>?]|:(?!\w|/)|^\s*-(?!\S)""")
# Most minions have commas, brackets or `#` in their grains, and should not cost twice as much.
RARE_SYNTAX = re.compile(rf"""[{BREAKS}"'{{}}]|:(\s|$)|^\s*([*&!\[]|[-?](?!\S))""")
MASK = "\ufdd0"
REFUSAL = "a value from the minion would be read as YAML syntax; pass it through `| json`"


def masked(value: object, suspect: re.Pattern[str]) -> Untyped:
    """A copy in which each text that has something `suspect` has no syntax at all."""
    if isinstance(value, str):
        return SYNTAX.sub(MASK, value) if suspect.search(value) else value
    if isinstance(value, bytes):
        text = masked(value.decode(errors="surrogateescape"), suspect)
        return text.encode(errors="surrogateescape")
    if isinstance(value, dict):
        return {masked(key, suspect): masked(inner, suspect) for key, inner in value.items()}
    if isinstance(value, list):
        return [masked(item, suspect) for item in value]
    return value


def shape(node: Untyped, seen: set[int]) -> object:
    """Keys, lengths and aliases. Values may differ between two runs, as generated passwords do."""
    if id(node) in seen:
        return "alias"
    seen.add(id(node))
    if node.id == "mapping":
        return frozenset(
            (shape(key, seen), key.id == "scalar" and masked(key.value, SYNTAX), shape(inner, seen))
            for key, inner in node.value
        )
    return tuple(shape(item, seen) for item in node.value) if node.id == "sequence" else None


@contextlib.contextmanager
def watching(see: Callable[[object], None]) -> Iterator[None]:
    """Show `see` the shape of each YAML document that is loaded meanwhile, before its merges."""
    base = yaml.constructor.BaseConstructor
    construct = base.construct_document

    def watched(loader: object, node: object) -> object:
        see(shape(node, set()))
        return construct(loader, node)

    base.construct_document = watched
    try:
        yield
    finally:
        base.construct_document = construct


def guarded(
    words: object,
    strict: bool,
    rehearse: Callable[[Untyped], object],
    run: Callable[[Untyped], object],
) -> object:
    """The result of `run(words)`. Raises if `words` change the shape of a document."""
    harmless = masked(words, SYNTAX if strict else RARE_SYNTAX)
    # Unlike `==`, this takes a NaN for itself.
    if repr(harmless) == repr(words):
        return run(words)
    allowed: set[object] = set()
    refused = False

    def check(found: object) -> None:
        nonlocal refused
        if found not in allowed:
            refused = True
            raise ValueError(REFUSAL)

    with watching(allowed.add):
        rehearse(harmless)
    with watching(check):
        result = run(words)
    # A plug-in may have swallowed the error.
    if refused:
        raise ValueError(REFUSAL)
    return result
