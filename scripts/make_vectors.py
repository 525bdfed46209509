"""Records bytes that stock Salt makes, for the tests of salt-proto and salt-crypto.

Run it with the Python of a Salt 3008 environment. It opens no sockets, and its keys are made for
the occasion, so each run rewrites the whole of salt-crypto's file.
"""

import argparse
import asyncio
import ctypes
import datetime
import json
import multiprocessing
import tempfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import salt.channel.client
import salt.channel.server
import salt.config
import salt.crypt
import salt.defaults
import salt.master
import salt.payload
import salt.utils.args
import salt.utils.crypt
import salt.utils.msgpack
import salt.version

Json = dict[str, Any]

REPOSITORY = Path(__file__).resolve().parents[1]
ABOUT = f"Made by scripts/make_vectors.py with Salt {salt.version.__version__}."
ALGORITHMS = [("OAEP-SHA1", "PKCS1v15-SHA1"), ("OAEP-SHA224", "PKCS1v15-SHA224")]
NONCE = "0123456789abcdef0123456789abcdef"
RETURN = {"cmd": "_return", "jid": "20260101000000000000", "return": ["ž" * 20, b"\xff", 1.5]}
JOB = {"fun": "test.echo", "arg": ["žluť"], "tgt": "*", "tgt_type": "glob"}
VALUES: dict[str, object] = {
    "scalars": [None, True, False, 1.5, ""],
    "integers": [0, 127, 128, 65536, -1, -33, -32769, 2**63 - 1, -(2**63), 2**64 - 1],
    "strings": ["x" * 31, "x" * 32, "x" * 256, "žluť"],
    "bytes": b"\xff\x00",
    "maps": {"b": {}, 1: [[]], "a": dict.fromkeys(range(16))},
    "byte_keys": {b"\xff": 1, None: 2, 1.5: 3, True: 4},
    "unknown_extension": salt.utils.msgpack.ExtType(5, b"\xff\x00"),
    "datetime": datetime.datetime(2026, 1, 2, 3, 4, 5, 6),
    "constant": salt.defaults.NOT_SET,
    "big_integers": [2**64, -(2**63) - 1],
    "arguments": salt.utils.args.parse_input(["1234", "/etc", "force=True", "depth=2"]),
    "text_as_bytes": {b"key": b"value"},
}


def packed(value: object) -> str:
    return str(salt.payload.dumps(value).hex())


def message_pack() -> Json:
    """Both ways in which Salt packs."""
    return {
        name: {"raw": packed(value), "bin": salt.payload.dumps(value, use_bin_type=True).hex()}
        for name, value in VALUES.items()
    }


def other_key_forms(private: str) -> Json:
    """What Salt's cryptography library writes for one key, in other forms than Salt's."""
    pem = salt.crypt.serialization
    key = salt.crypt.PrivateKey.from_str(private).key
    pkcs1, pkcs8 = pem.PrivateFormat.TraditionalOpenSSL, pem.PrivateFormat.PKCS8
    plain, locked = pem.NoEncryption(), pem.BestAvailableEncryption(b"passphrase")
    forms = {
        "pkcs8": key.private_bytes(pem.Encoding.PEM, pkcs8, plain),
        "pkcs1_public": key.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.PKCS1),
        "locked_pkcs1": key.private_bytes(pem.Encoding.PEM, pkcs1, locked),
        "locked_pkcs8": key.private_bytes(pem.Encoding.PEM, pkcs8, locked),
    }
    return {name: text.decode() for name, text in forms.items()}


def primitives(keys: Json, folder: Path) -> Json:
    private = salt.crypt.PrivateKey.from_str(keys["minion"]["private"])
    public = salt.crypt.PublicKey.from_str(keys["minion"]["public"])
    path = folder / "minion.pub"
    finger = salt.utils.crypt.pem_finger
    key_string = salt.crypt.Crypticle.generate_key_string()
    crypticle = salt.crypt.Crypticle({}, key_string)
    return {
        "key_string": key_string,
        "crypticle": crypticle.dumps(JOB).hex(),
        "crypticle_with_nonce": crypticle.dumps(JOB, NONCE).hex(),
        "wrapped": {name: public.encrypt(key_string, name).hex() for name, _ in ALGORITHMS},
        "signed": {name: private.sign(b"message", name).hex() for _, name in ALGORITHMS},
        # Enough that some are `s` and some are `n - s`.
        "x931": {text: private.encrypt(text.encode()).hex() for text in ["salt", *"abcdefghi"]},
        "finger_body": {
            name: finger(str(path), sum_type=name)
            for name in ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"]
        },
        "finger_pem": finger(key=salt.crypt.clean_key(path.read_text())),
        "finger_file": finger(key=path.read_text()),
    }


def make_master(root: Path, keys: Json) -> Any:  # noqa: ANN401
    """A master's sign-in handler, with `web1` accepted."""
    pki = root / "pki"
    for folder in ["minions", "minions_pre", "minions_rejected", "minions_denied"]:
        (pki / folder).mkdir(parents=True)
    for name in ["master", "master_sign"]:
        (pki / f"{name}.pem").write_text(keys[name]["private"])
        (pki / f"{name}.pub").write_text(keys[name]["public"])
    (pki / "minions/web1").write_text(keys["minion"]["public"])
    (pki / "minions_rejected/rejected").write_text(keys["minion"]["public"])
    settings = {
        "id": "master",
        "root_dir": str(root),
        "pki_dir": str(pki),
        "cachedir": str(root / "cache"),
        "sock_dir": str(root / "sock"),
        "interface": "127.0.0.1",
        "enable_fqdns_grains": False,
        "auth_events": False,
        "master_sign_pubkey": True,
    }
    (root / "cache").mkdir()
    (root / "master").write_text(json.dumps(settings))
    key_string = salt.crypt.Crypticle.generate_key_string().encode()
    salt.master.SMaster.secrets["aes"] = {
        "secret": multiprocessing.Array(ctypes.c_char, key_string),
        "serial": multiprocessing.Value(ctypes.c_longlong, lock=False),
    }
    return salt.master.AuthFuncs(salt.config.master_config(str(root / "master")))


def exchanges(master: Any, pki: Path, encryption: str, signing: str) -> Json:  # noqa: ANN401
    """Calls the methods that make each message, on stand-ins for the objects that own sockets."""
    opts = {
        "id": "web1",
        "pki_dir": str(pki),
        "encryption_algorithm": encryption,
        "signing_algorithm": signing,
        "minion_sign_messages": True,
        "autosign_grains": ["uuid"],
        "grains": {"uuid": "1234"},
    }
    auth = SimpleNamespace(
        opts=opts,
        mpub="minion_master.pub",
        pub_path=str(pki / "minion.pub"),
        token=salt.crypt.Crypticle.generate_key_string().encode(),
        gen_token=salt.crypt.PrivateKey.from_file(str(pki / "minion.pem")).encrypt,
    )
    client = salt.channel.client.AsyncReqChannel
    sign_in = salt.crypt.AsyncAuth.minion_sign_in_payload(auth)

    def answer(minion: str) -> str:
        return packed(asyncio.run(master._auth({**sign_in, "id": minion}, True, 3)))

    replies = {name: answer(name) for name in ["web1", "pending", "rejected"]}
    session_key = master.session_key("web1")
    auth.session_crypticle = salt.crypt.Crypticle(opts, session_key)
    shared = salt.crypt.Crypticle(opts, master.aes_key)
    hello = shared.dumps({"id": "web1", "tok": auth.gen_token(b"salt")})

    master.opts["publish_signing_algorithm"] = signing
    master.transport = SimpleNamespace(topic_support=lambda: False)
    server = salt.channel.server
    pillar = server.ReqServerChannel._encrypt_private(
        master, {"role": "web"}, "pillar", "web1", NONCE, True, encryption, signing
    )
    channel = client(opts, None, auth)
    return {
        "encryption": encryption,
        "signing": signing,
        "token": auth.token.decode(),
        "publish_key": master.aes_key.decode(),
        "session_key": session_key,
        "sign_in": packed(client(opts, None, None)._package_load(sign_in)),
        "accepted": replies["web1"],
        "pending": replies["pending"],
        "rejected": replies["rejected"],
        "request": packed(channel._package_load(dict(RETURN), NONCE)),
        "hello": packed(salt.channel.client.AsyncPubChannel._package_load(channel, hello)),
        "pillar": packed(pillar),
        "publish": server.PubServerChannel.wrap_payload(master, dict(JOB))["payload"].hex(),
    }


def record(root: Path) -> Json:
    keys = {
        name: dict(zip(["private", "public"], salt.crypt.gen_keys(2048), strict=True))
        for name in ["master", "master_sign", "minion"]
    }
    pki = root / "minion"
    pki.mkdir()
    (pki / "minion.pem").write_text(keys["minion"]["private"])
    (pki / "minion.pub").write_text(keys["minion"]["public"])
    (pki / "minion_master.pub").write_text(keys["master"]["public"])
    master = make_master(root, keys)
    return {
        "about": f"{ABOUT} These keys protect nothing.",
        "keys": keys,
        "key_forms": other_key_forms(keys["minion"]["private"]),
        "primitives": primitives(keys, pki),
        "exchanges": [exchanges(master, pki, *pair) for pair in ALGORITHMS],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=REPOSITORY, help="default: %(default)s")
    output = parser.parse_args().output
    with tempfile.TemporaryDirectory() as root:
        crates = {
            "salt-proto": {"about": ABOUT, "msgpack": message_pack()},
            "salt-crypto": record(Path(root)),
        }
    for crate, vectors in crates.items():
        path = output / crate / "tests/it/vectors.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(vectors, indent=1) + "\n")


if __name__ == "__main__":
    main()
