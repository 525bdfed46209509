"""The file server's back ends, one at a time: the master merges their answers."""

from __future__ import annotations

import contextlib
import fcntl
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import salt.fileserver
import salt.utils.stringutils

from .site import Site
from .untyped import Untyped

# These keep each file on the disk. Their `serve_file` fails on text that is not UTF-8.
ON_DISK = ("gitfs", "hgfs", "minionfs", "svnfs")
REUSE_FACTOR = 10
MAX_MEASURED = 10_000


def function(site: Site, back_end: str, name: str) -> Untyped:
    """One of a back end's functions, or None."""
    return site.kept(salt.fileserver.Fileserver).servers.get(f"{back_end}.{name}")


def environments(site: Site, back_end: str) -> list[str]:
    """The names of its environments."""
    return [str(name) for name in function(site, back_end, "envs")()]


def listing(site: Site, back_end: str, kind: str, saltenv: str, prefix: str) -> object:
    """What `file_list` or a function like it gives, or None if the back end lacks it."""
    lister = function(site, back_end, kind)
    paths = lister and lister({"saltenv": saltenv, "prefix": prefix})
    if paths is None or isinstance(paths, dict):
        return paths
    return [path for path in paths if path.startswith(prefix)]


@contextlib.contextmanager
def locked(site: Site, *names: str) -> Iterator[None]:
    """Keep other helpers from a file. To find one, gitfs writes it anew in place."""
    with Path(site.opts["cachedir"], "sdk-files.lock").open("wb") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX, 1, zlib.crc32(repr(names).encode()))
        yield


def chunks(site: Site, back_end: str, load: dict[str, Any], found: object) -> Iterator[bytes]:
    """A file as its back end serves it, from `load["loc"]` on."""
    serve, start = function(site, back_end, "serve_file"), load["loc"]
    while True:
        data = salt.utils.stringutils.to_bytes(serve({**load, "loc": start}, found)["data"])
        if not data:
            return
        start += len(data)
        yield data


def measure(site: Site, back_end: str, load: dict[str, Any], found: object) -> tuple[int, str]:
    """The size and version of a file that only its back end can read.

    That takes a pass over the whole file, and the master asks before each chunk. So an answer
    is reused for `REUSE_FACTOR` times as long as it took to get.
    """
    known, key, began = (
        site.kept(measured),
        (back_end, load["saltenv"], load["path"]),
        time.monotonic(),
    )
    until, size, version = known.pop(key, (0.0, 0, ""))
    if began > until:
        digest = function(site, back_end, "file_hash")(load, found)["hsum"]
        before, version = version, salt.utils.stringutils.to_str(digest)
        if version != before:
            size = sum(map(len, chunks(site, back_end, load, found)))
        until = began + REUSE_FACTOR * (time.monotonic() - began)
    known[key] = (until, size, version)
    if len(known) > MAX_MEASURED:
        del known[next(iter(known))]
    return size, version


def measured(_: object) -> dict[object, tuple[float, int, str]]:
    """What `measure` has found, with the most recently used last."""
    return {}


def metadata(site: Site, back_end: str, saltenv: str, path: str) -> object:
    """The size, version and mode of a file, or None if there is none."""
    with locked(site, back_end, saltenv, path):
        found = function(site, back_end, "find_file")(path, saltenv)
        if not found.get("path"):
            return None
        mode = (found.get("stat") or [None])[0]
        if back_end in ON_DISK:
            stat = Path(found["path"]).stat()
            return [stat.st_size, f"{stat.st_ino} {stat.st_size} {stat.st_ctime_ns}", mode]
        return [*measure(site, back_end, {"saltenv": saltenv, "path": path, "loc": 0}, found), mode]


def read(site: Site, back_end: str, saltenv: str, path: str, start: int, size: int) -> bytes:
    """Some bytes of a file. There are fewer if it has changed."""
    with locked(site, back_end, saltenv, path):
        found = function(site, back_end, "find_file")(path, saltenv)
        if not found.get("path"):
            return b""
        if back_end in ON_DISK:
            with Path(found["path"]).open("rb") as file:
                file.seek(start)
                return file.read(size)
        data = bytearray()
        for chunk in chunks(
            site, back_end, {"saltenv": saltenv, "path": path, "loc": start}, found
        ):
            data += chunk
            if len(data) >= size:
                break
        return bytes(data[:size])
