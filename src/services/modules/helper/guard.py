"""Keeps a line break in a minion's own words from adding keys or items to a YAML document.

The pillar is first compiled with those breaks replaced by a character that means nothing to YAML.
The true compilation may then load only documents that have one of the shapes seen that way.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import yaml.constructor

from .untyped import Untyped

# Python's `splitlines` knows all of these, so a filter can turn any of them into a line feed.
BREAKS = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
MASKS = str.maketrans(dict.fromkeys(BREAKS, "\ufdd0"))
REFUSAL = "a line break in a value from the minion would change the structure of this document"


def masked(value: Untyped) -> Untyped:
    """A copy without line breaks."""
    if isinstance(value, str):
        return value.translate(MASKS)
    if isinstance(value, bytes):
        return masked(value.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    if isinstance(value, dict):
        return {masked(key): masked(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [masked(item) for item in value]
    return value


def shape(data: object) -> object:
    """Keys and lengths. Values may differ between two runs, as generated passwords do."""
    if isinstance(data, dict):
        return frozenset((masked(key), shape(inner)) for key, inner in data.items())
    if isinstance(data, list):
        return tuple(shape(item) for item in data)
    return None


@contextlib.contextmanager
def watching(see: Callable[[object], None]) -> Iterator[None]:
    """Show `see` the shape of each YAML document that is loaded meanwhile."""
    base = yaml.constructor.BaseConstructor
    construct = base.construct_document

    def watched(loader: object, node: object) -> object:
        data = construct(loader, node)
        see(shape(data))
        return data

    base.construct_document = watched
    try:
        yield
    finally:
        base.construct_document = construct


def guarded(
    words: Untyped, rehearse: Callable[[Any], object], run: Callable[[Any], Any]
) -> Untyped:
    """The result of `run(words)`. Raises if the line breaks in `words` change a document."""
    harmless = masked(words)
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
