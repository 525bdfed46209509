"""What every task of a helper works with: Salt's options, and the loaders made from them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import salt.config
import salt.features
import salt.minion
import salt.utils.data

from .channel import Channel
from .untyped import Untyped

T = TypeVar("T")


def options(written: dict[str, Any], in_use: dict[str, Any]) -> dict[str, Any]:
    """Complete the options that the master has loaded, as Salt does after reading its files."""
    opts: dict[str, Any] = salt.config.apply_master_config(written)
    opts.update(in_use)
    if salt.utils.data.is_dictlist(opts["nodegroups"]):
        opts["nodegroups"] = salt.utils.data.repack_dictlist(opts["nodegroups"])
    opts["nodegroups"] = opts["nodegroups"] or {}
    salt.config.apply_sdb(opts)
    # The master keeps grains, pillar and the mine in `cachedir`, whatever `cache` says. Salt 3008
    # also keeps its tokens in that cache, and there they stay.
    if "eauth_tokens.cache_driver" in opts:
        opts["eauth_tokens.cache_driver"] = opts["eauth_tokens.cache_driver"] or opts["cache"]
        opts["pillar.cache_driver"] = None
    opts["cache"] = "localfs"
    salt.features.setup_features(opts)
    return opts


class Site:
    """The state of one helper."""

    def __init__(self, opts: dict[str, Any], channel: Channel) -> None:
        self.opts = opts
        self.channel = channel
        self._kept: dict[object, Any] = {}

    def kept(self, make: Callable[[dict[str, Any]], T]) -> T:
        """What `make` gives for the options. It is called once in each helper."""
        if make not in self._kept:
            self._kept[make] = make(self.opts)
        made: T = self._kept[make]
        return made


def master_minion(opts: dict[str, Any]) -> Untyped:
    """Salt's holder of the master's execution modules and returners."""
    return salt.minion.MasterMinion(opts, states=False, rend=False)
