"""Gives another value each time."""

import uuid


def ext_pillar(minion_id, pillar, _):
    return {"once": uuid.uuid4().hex}
