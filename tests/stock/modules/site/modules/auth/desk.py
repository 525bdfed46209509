def auth(username, password):
    if password == "a secret that breaks it":
        raise ValueError(f"cannot check {password}")
    return password == "open"


def groups(username, **_):
    return ["ops"] if username == "ada" else []


def acl(username, **_):
    return ["test.echo"] if username == "guest" else None


def process_acl(auth_list, opts=None):
    return ["test.version" if rule == "versions" else rule for rule in auth_list]
