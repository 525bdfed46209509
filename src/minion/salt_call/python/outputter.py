"""Gives the minion Salt's grains as MessagePack, since they may hold what YAML cannot."""

from __future__ import annotations

import os
from pathlib import Path

import salt.payload


def output(data: dict[str, object], **_kwargs: object) -> str:
    """What `salt-call --grains` prints with."""
    packed = salt.payload.dumps(data["local"], use_bin_type=True)
    Path(os.environ["SALTSTACK_SDK_GRAINS"]).write_bytes(packed)
    return ""
