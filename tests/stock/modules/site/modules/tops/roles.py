def top(opts, grains):
    return {"base": [f"roles.{grains['role']}"]} if opts["id"] == "web1" else {}
