"""Writes generated YAML documents, each with what Salt's loader makes of it."""

import itertools
import random
import sys
from collections.abc import Iterator
from pathlib import Path

import salt.payload
import salt.utils.yaml
import yaml

RANDOM = random.Random(1)

WORDS = """
    y n yes Yes YES yEs no NO on On oN off OFF true True tRue false FALSE ~ null Null NULL nUll
    None .inf -.Inf +.INF .iNf .nan .NaN -.nan inf nan = << 0644 -0644 +007 0o17 0x1F 0X1f 0b101
    12:30 12:60 190:20:30.15 1e3 1.0e+3 1.0e3 1.5E-400 1.5e+400 2024-02-29 2024-13-45 10.0.0.1
    2001-12-14t21:59:43.10-05:00 ::1 fe80::1 host:4506 22:22 9223372036854775807
    9223372036854775808 -9223372036854775809 18446744073709551616 0xffffffffffffffffff
    123456789012345678901234567890123456789012345 žluť a#b a,b salt://x web* %x @x `x *x ١٢
""".split()  # noqa: SIM905

LAYOUTS = [
    "",
    "# only a comment\n",
    "---\n",
    "---\na: 1\n...\n",
    "%YAML 1.1\n---\na: 1\n",
    "a: 1\n---\nb: 2\n",
    "a: 1\n---\n",
    "a:\n- 1\n-\n- b: 2\n  c:\n",
    "a:\t1\nb: 2\t# note\n",
    "a:\tword\n",
    "a:\n\tb: 1\n",
    "a: 1\n b: 2\n",
    "a:1\nb: 2\n",
    "a: b: c\n",
    "  a: 1\n  b: 2\n",
    "a: one\n  two\n\n  three\n",
    "a: 'one\n  two'\n",
    "a: [\n  1,\n  2,\n]\n",
    "a:\n  b: [\n    1\n  ]\n  c: 2\n",
    "a: [1, 2\nb: 3\n",
    "a: 'open\nb: 3\n",
    'a: {"b":1, c, d: }\n',
    "a: [b: 1, c:d]\n",
    "a: {{ template }}\n",
    "a: |\n  x\n\n   y\n\n\nb: |+\n  x\n\nc: >-\n  x\n  y\n\n  z\n",
    "a: |\n  no final line end",
    "a: >\n  no final line end",
    "a: |\nb: 1\n",
    "a: |\n",
    "a: |",
    "ž: |+\r\n  ž\r\n\r\n  žluť",
    "a: |\n  x\n  ",
    "a: |\n  x\n# note",
    "a:\n  b: |\n    x\n  c: 1",
    "a: |2\n    x\n",
    r'a: "\x41\u017e\U0001F980\n\t\e\0\/\ \_"',
    r'a: "C:\salt"',
    "a: \x07\n",
    "? a\n: 1\n? b\n",
    "? [a]\n: 1\n",
    "=: 1\n",
    "a: !!str 1\nb: !!str\nc: !!int '0644'\nd: !!float 1\ne: !!null x\nf: !!bool 'yEs'\n",
    "a: !!timestamp 2024-02-29\nb: !!python/unicode x\nc: ! 1\nd: !!seq []\ne: !!map {}\n",
    "a: !!binary /w==\nb: !!binary |\n  //79\n  /A==\n",
    "a: !local x\n",
    "a: !!python/tuple [1]\n",
    "a: &x\nb: *x\n",
    "a: &x [1]\nb: *x\nc: *y\n",
    "a: {<<: 1}\n",
    "a: {<<: [{b: 1}, 2]}\n",
    "a: {'<<': {b: 1}}\n",
    "a: [\n1,\n2\n]\nb: {\nc: 1\n}\n",
    "a:\n  - [x,\n  y]\n  - {x: 1,\ny: 2}\n",
    "a:\n  b: 'one\ntwo'\n  c: \"one\n  two\\\nthree\"\n",
    "a: 'x'# note\nb: [1]# note\nc: |# note\n  x\n",
    "a: &x 1\nb: &x 2\n",
    "a: !<tag:yaml.org,2002:str> 1\n",
    "a: ['hi!', ho!, \"!x,\", !!str 1,!!str 2]\nb: Hello!, you # !x,\n",
    'a: "x\\',
    "\ufeffa: 1\nb: |\n  x",
    "a:\n\ufeffb: 1\n",
    "\uff41: 1\n",
]


def scalars() -> Iterator[str]:
    yield from WORDS
    for length in (1, 2, 3):
        yield from map("".join, itertools.product("0178_.:-+ebx", repeat=length))
    for _ in range(8000):
        yield "".join(RANDOM.choices("0000111567899__..::-+eEbxf", k=RANDOM.randint(4, 8)))


def data(depth: int) -> object:
    size = RANDOM.randint(0, 3)
    match RANDOM.randrange(5 if depth else 3):
        case 0:
            return RANDOM.choice([None, True, 644, -1, 0.1, 1e22, b"\xff\x00", *WORDS])
        case 1 | 2:
            pieces = ["word", " ", "  ", "\n", "\t", ": ", " #", "'", '"', "\\", "- ", "ž", "["]
            return "".join(RANDOM.choices(pieces, k=RANDOM.randint(0, 12)))
        case 3:
            return [data(depth - 1)] * RANDOM.randint(1, 2) + [data(depth - 1) for _ in range(size)]
        case _:
            return {RANDOM.choice(WORDS): data(depth - 1) for _ in range(size)}


def dumped() -> str:
    text: str = yaml.safe_dump(
        {"a": data(4), "b": data(2)},
        default_flow_style=RANDOM.choice([None, True, False]),
        default_style=RANDOM.choice([None, None, None, "'", '"', "|", ">"]),
        width=RANDOM.choice([20, 80]),
        indent=RANDOM.choice([2, 4]),
        allow_unicode=RANDOM.random() < 0.5,
    )
    return RANDOM.choice([text, text.rstrip(), text.replace("\n", "\r\n")])


def merged() -> str:
    keys = ["a", "b", "c", "d", "e", "'a'", "1", "'1'", "1.0", "true", "~", "0", "-0.0"]
    lines = []
    for index in range(RANDOM.randint(1, 4)):
        entries = [f"{key}: {index}" for key in RANDOM.sample(keys, RANDOM.randint(0, 3))]
        for _ in range(RANDOM.randint(0, 2) if index else 0):
            one, other = (f"*m{RANDOM.randrange(index)}" for _ in range(2))
            entries.append("<<: " + RANDOM.choice([one, f"[{one}, {other}]", "{e: 9}"]))
        RANDOM.shuffle(entries)
        lines.append(f"m{index}: &m{index} {{{', '.join(entries)}}}\n")
    return "".join(lines)


def mangled() -> str:
    """A document after a few slips of the hand, which mostly move or break its syntax."""
    # Python skips stray characters in base64, where we refuse them.
    text = RANDOM.choice([dumped(), RANDOM.choice(LAYOUTS)])[:300].replace("!!binary", "!!str")
    for _ in range(RANDOM.randint(1, 3)):
        at = RANDOM.randint(0, len(text))
        slip = RANDOM.choice([*"\n\n\t  :,-?#'\"[]{}|>&*!\\", "", "", "\n  ", ": ", "- "])
        text = text[:at] + slip + text[at + RANDOM.randint(0, 2) :]
    return text


def unshared(value: object) -> object:
    """Salt's packer can take a list or a map that occurs twice for one that holds itself."""
    match value:
        case dict():
            return {key: unshared(item) for key, item in value.items()}
        case list():
            return [unshared(item) for item in value]
        case _:
            return value


def case(text: str) -> dict[str, object]:
    try:
        return {"text": text, "value": unshared(salt.utils.yaml.safe_load(text))}
    except (yaml.YAMLError, ValueError, LookupError, RecursionError):
        return {"text": text}


documents = [
    *LAYOUTS,
    *(f"key: {scalar}\n" for scalar in scalars()),
    *(dumped() for _ in range(1500)),
    *(merged() for _ in range(1500)),
    *(mangled() for _ in range(6000)),
]
Path(sys.argv[1]).write_bytes(salt.payload.dumps([case(text) for text in documents]))
