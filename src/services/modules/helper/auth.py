"""The back ends of `external_auth`, and the stores of tokens."""

from __future__ import annotations

from typing import Any

import salt.auth
import salt.utils.args

from .site import Site
from .untyped import Untyped


def call(function: Untyped, load: dict[str, str]) -> Untyped:
    """Call a back end's function with those credentials that it has parameters for."""
    ignored = salt.auth.AUTH_INTERNAL_KEYWORDS
    arguments = salt.utils.args.format_call(function, dict(load), expected_extra_kws=ignored)
    return function(*arguments["args"], **arguments.get("kwargs", {}))


def own_rules(site: Site, load: dict[str, str], groups: list[str]) -> object:
    """The rules that a back end gives or expands, or None if those of the options stand."""
    loader, name = site.kept(salt.auth.LoadAuth), load["username"]
    give = loader.auth.get(f"{site.opts['eauth_acl_module'] or load['eauth']}.acl")
    rules = give and call(give, load)
    expand = loader.auth.get(f"{load['eauth']}.process_acl")
    if rules is not None or expand is None:
        return rules
    # Salt would take the user's name for a pattern, and give `adm*` the rules of `admin`.
    everyone = site.opts["external_auth"][load["eauth"]] or {}
    section = {who: everyone[who] for who in everyone if who in (name, "*") or who.endswith("%")}
    written = loader.ckminions.fill_auth_list(section, name, groups)
    expanded = expand(list(written), site.opts)
    return None if expanded == written else expanded


def authenticate(site: Site, eauth: str, username: str, password: str) -> object:
    """The user's groups and own rules, or None if the password is wrong."""
    loader = site.kept(salt.auth.LoadAuth)
    load = {"eauth": eauth, "username": username, "password": password}
    if not call(loader.auth[f"{eauth}.auth"], load):
        return None
    groups = [str(group) for group in loader.get_groups(load) or ()]
    return [groups, own_rules(site, load, groups)]


def store_token(site: Site, secret: str, token: dict[str, Any]) -> object:
    """The token as it was stored. A module of `eauth_tokens` chooses the secret itself."""
    loader = site.kept(salt.auth.LoadAuth)
    if site.opts.get("eauth_tokens.cache_driver", "rediscluster") == "rediscluster":
        return loader.tokens[f"{site.opts['eauth_tokens']}.mk_token"](site.opts, token) or None
    seconds = int(token["expire"] - token["start"]) + 1
    loader.cache.store("tokens", secret, token, expires=seconds)
    return token


def find_token(site: Site, secret: str) -> object:
    """The token that has this secret, or None."""
    return site.kept(salt.auth.LoadAuth).get_tok(secret) or None


def remove_token(site: Site, secret: str) -> None:
    """Make a token invalid."""
    site.kept(salt.auth.LoadAuth).rm_token(secret)
