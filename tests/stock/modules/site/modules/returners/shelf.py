"""Keeps events, jobs and returns as files of JSON."""

import json
from pathlib import Path

import salt.utils.jid


def folder(jid=""):
    path = Path(__opts__["root_dir"], "shelf", jid)
    path.mkdir(parents=True, exist_ok=True)
    return path


def event_return(events):
    with Path(__opts__["root_dir"], "events").open("a") as file:
        file.writelines(json.dumps([it["tag"], it["data"].get("data")]) + "\n" for it in events)


def prep_jid(nocache=False, passed_jid=None):
    return passed_jid or salt.utils.jid.gen_jid(__opts__)


def save_load(jid, load, minions=None):
    if not (folder(jid) / "load").exists():
        (folder(jid) / "load").write_text(json.dumps({**load, "Minions": minions or []}))


def save_minions(jid, minions, syndic_id=None):
    pass


def get_load(jid):
    path = folder(jid) / "load"
    return json.loads(path.read_text()) if path.exists() else {}


def returner(load):
    if Path(__opts__["root_dir"], "broken").exists():
        raise OSError("the shelf is broken")
    (folder(load["jid"]) / f"{load['id']}.json").write_text(json.dumps(load))


def get_jid(jid):
    return {path.stem: json.loads(path.read_text()) for path in folder(jid).glob("*.json")}


def get_jids():
    jids = [path.parent.name for path in folder().glob("*/load")]
    return {jid: salt.utils.jid.format_jid_instance(jid, get_load(jid)) for jid in jids}


def clean_old_jobs():
    Path(__opts__["root_dir"], "cleaned").write_text("true\n")
