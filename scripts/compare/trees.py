"""Pillar and file trees like those of a real site."""

from pathlib import Path

PILLAR_KEYS = 4
FILES_PER_FOLDER = 10

USERS = """\
{% set groups = ['ops', 'dev', 'dba', 'audit'] %}
users:
{% for n in range(34) %}
  user{{ n }}:
    uid: {{ 2000 + n }}
    home: /home/user{{ n }}
    shell: {{ '/bin/bash' if grains['os_family'] == 'Debian' else '/bin/sh' }}
    groups: [{{ groups[n % 4] }}, {{ grains['site'] }}]
    key: ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIBq4zq0Zx9mPv7tT2kLw8rYd{{ n }}
{% endfor %}
"""
PACKAGES = """\
{% import_yaml 'defaults.yaml' as defaults %}
packages:
{% for name, version in defaults.items() %}
  {{ name }}:
    version: {{ version }}-deb{{ grains['osrelease'] }}
    hold: {{ loop.index is even }}
{% endfor %}
"""
FIREWALL = """\
firewall:
{% for link, addresses in grains['ip4_interfaces'].items() %}
  {{ link }}:
    address: {{ addresses[0] }}
    rules:
{% for port in [22, 80, 443, 5432, 9100] %}
      - {port: {{ port }}, protocol: tcp, source: 10.0.0.0/8, action: accept}
{% endfor %}
{% endfor %}
"""
APPLICATION = """\
{% macro backend(n) %}
    backend{{ n }}:
      url: https://backend{{ n }}.{{ grains['site'] }}.example.org/api/v2
      client: {{ grains['host'] }}
      workers: {{ grains['num_cpus'] * 2 }}
      timeout: 30
{% endmacro %}
application:
  id: {{ grains['id'] }}
  role: {{ salt['grains.get']('role', 'none') }}
  backends:
{% for n in range(80) %}{{ backend(n) }}{% endfor %}
"""


def other_target(number: int) -> str:
    """An entry of a top file for other minions than the swarm's: each kind of target in turn."""
    target, kind = [
        (f"web{number}-*", "glob"),
        (f"role:service{number}", "grain"),
        (f"db{number}a,db{number}b,db{number}c", "list"),
        (f"G@site:site{number % 5} and cache{number}*", "compound"),
        (f"^app{number}-[0-9]+$", "pcre"),
        (f"172.{16 + number // 256 % 16}.{number % 256}.0/24", "ipcidr"),
        (f"G@os:Debian and G@role:queue{number} and not L@mq1,mq2", "compound"),
        (f"host{number}.example.org", "glob"),
    ][number % 8]
    return f"  '{target}':\n    - match: {kind}\n    - other\n"


def write_pillar(root: Path, targets: int) -> None:
    """Four templates that give each minion 20 KB, and a top file of so many targets."""
    files = {"users": USERS, "packages": PACKAGES, "firewall": FIREWALL, "app": APPLICATION}
    for name, text in (files | {"other": "other: true\n"}).items():
        (root / f"{name}.sls").write_text(text)
    versions = (f"package-{number}: {number % 9}.{number % 7}.1\n" for number in range(90))
    (root / "defaults.yaml").write_text("".join(versions))
    own = [
        "  '*':\n    - users\n",
        "  'os_family:Debian':\n    - match: grain\n    - packages\n",
        "  'G@kernel:Linux and not E@^test':\n    - firewall\n",
        "  '10.0.0.0/8':\n    - match: ipcidr\n    - app\n",
    ]
    others = map(other_target, range(targets - len(own)))
    (root / "top.sls").write_text("".join(["base:\n", *own, *others]))


def folder(number: int) -> str:
    """The name of a folder of `write_files`. None is the start of another."""
    return f"formula{number:05}"


def write_files(root: Path, count: int) -> None:
    """So many small files, ten to a folder."""
    for number in range(count // FILES_PER_FOLDER):
        (root / folder(number)).mkdir()
        for file in range(FILES_PER_FOLDER):
            (root / folder(number) / f"state{file}.sls").write_text("{}\n")
