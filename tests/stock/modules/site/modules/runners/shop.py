import json
import os
import time
from pathlib import Path

import salt.client


def note(name, text=None):
    with Path(__opts__["root_dir"], name).open("a") as file:
        file.write(json.dumps(text) + "\n")
    return {"noted": text}


def whoami():
    __jid_event__.fire_event({"message": "asked"}, "progress")
    return {"user": __user__, "has_jid": len(__jid__) == 20}


def fail():
    __context__["retcode"] = 1
    return "out of stock"


def ask(minion, function, **keywords):
    with salt.client.get_local_client(__opts__["conf_file"]) as client:
        return client.cmd(minion, function, kwarg=keywords, timeout=120)[minion]


def vanish():
    os._exit(3)


def linger():
    time.sleep(600)
