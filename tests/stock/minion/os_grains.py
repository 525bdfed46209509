"""Print the grains that Salt derives for each system in the named file, as lines of JSON.

Each system's files stand in for those of a host without `lsb_release`.
"""

import builtins
import json
import os
import sys
import tempfile
from pathlib import Path

import distro
from salt.grains import core


def moved(function):
    def call(path=".", *args, **kwargs):
        is_moved = isinstance(path, str) and path.startswith(("/etc", "/usr/lib/os-release"))
        return function(root + path if is_moved else path, *args, **kwargs)

    return call


core.__salt__ = {"cmd.run": lambda *_args, **_kwargs: ""}
core._get_osarch = lambda *_args: ""
systems = Path(sys.argv[1]).read_text().split("\n== ")[1:]
builtins.open, os.stat, os.listdir = map(moved, [builtins.open, os.stat, os.listdir])

for system in systems:
    with tempfile.TemporaryDirectory() as root:
        Path(root, "etc").mkdir()
        for file in ("os-release\n" + system.split("\n", 1)[1]).split("\n-- "):
            name, content = file.split("\n", 1)
            Path(root, "etc", name).write_text(content)
        distro.distro._distro = distro.LinuxDistribution(
            include_lsb=False, include_uname=False, include_oslevel=False
        )
        grains = {"cpuarch": "x86_64", **core._linux_distribution_data()}
        if release := grains["osrelease"]:
            grains.update(core._osrelease_data(grains["os"], grains["osfullname"], release))
        for not_from_files in ["cpuarch", "osarch"]:
            grains.pop(not_from_files, None)
        print(json.dumps(grains))
