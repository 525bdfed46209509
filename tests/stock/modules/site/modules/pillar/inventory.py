def ext_pillar(minion_id, pillar, rack="none"):
    return {"inventory": {"id": minion_id, "rack": rack, "role": __grains__.get("role")}}
