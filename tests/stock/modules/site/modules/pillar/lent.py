def ext_pillar(minion_id, pillar, what):
    return {"lent": what}
