"""Adds the grains that come from the minion's application, which Salt cannot find by itself."""

from __future__ import annotations

from pathlib import Path

import salt.payload


def of_application() -> object:
    """Salt calls each public function of a grains module."""
    packed = (Path(__file__).parent.parent / "grains.msgpack").read_bytes()
    return salt.payload.loads(packed, encoding="utf-8")
