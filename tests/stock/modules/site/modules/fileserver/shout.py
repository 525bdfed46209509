"""Serves one file, which is on no disk, in pieces of three bytes."""

import hashlib

CONTENT = b"MADE UP\n" * 3


def envs():
    return ["base"]


def file_list(load):
    return ["shout.txt"] if load["saltenv"] == "base" else []


def find_file(path, saltenv="base", **_):
    found = path if (saltenv, path) == ("base", "shout.txt") else ""
    return {"path": found, "rel": found}


def file_hash(load, found):
    return {"hsum": hashlib.sha256(CONTENT).hexdigest(), "hash_type": "sha256"}


def serve_file(load, found):
    return {"data": CONTENT[load["loc"] : load["loc"] + 3], "dest": found["rel"]}
