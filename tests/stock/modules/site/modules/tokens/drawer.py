import json
import uuid
from pathlib import Path


def place(opts, token):
    return Path(opts["root_dir"], f"drawer-{token}")


def mk_token(opts, tdata):
    tdata["token"] = uuid.uuid4().hex
    place(opts, tdata["token"]).write_text(json.dumps(tdata))
    return tdata


def get_token(opts, tok):
    if len(tok) > 32:
        raise RuntimeError(f"cannot look up {tok}")
    return json.loads(place(opts, tok).read_text()) if place(opts, tok).exists() else {}


def rm_token(opts, tok):
    place(opts, tok).unlink()


def list_tokens(opts):
    return []
