"""Has `salt-call` run a minion's job as a stock minion would, and reports to that minion.

A report is a length of four bytes and then MessagePack, on the socket that is standard input.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import tempfile
import threading
import traceback
import types
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import salt.config
import salt.exceptions
import salt.minion
import salt.payload
import salt.utils.args
import salt.utils.event
import salt.utils.files
import salt.utils.jid
import salt.utils.schedule

# Salt has no type information.
Untyped = Any

if TYPE_CHECKING:
    # Salt's loader provides these.
    __context__: Untyped = None
    __salt__: Untyped = None

# For each event that asks a minion to refresh, what it refreshes and the event that it answers.
REFRESHES = {
    "pillar_refresh": (["grains", "pillar"], "/salt/minion/minion_pillar_refresh_complete"),
    "module_refresh": (["grains"], "/salt/minion/minion_mod_refresh_complete"),
    "grains_refresh": (["grains"], None),
}
# The events that carry a request for the master, and its command if they do not name it.
REQUESTS = {"_minion_mine": None, "__schedule_return": None, "fire_master": "_minion_event"}
# These need a stock minion's process.
UNANSWERED = ("manage_beacons", "environ_setenv")
# The folder that holds this module's kind, and the one with all that the minion stores.
MODULES, STORED = Path(__file__).parents[1], Path(__file__).parents[4]
# A queue of any length waits in this process. `queue=True` leaves the run for a stock minion.
ENDLESS_QUEUE = 1 << 30


class _Minion:
    """The socket to the minion, which the threads and forks of parallel states share."""

    def __init__(self) -> None:
        self.link = socket.socket(fileno=os.dup(0))
        with Path(os.devnull).open("rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self.thread_lock = threading.Lock()
        self.process_lock = tempfile.TemporaryFile()  # noqa: SIM115

    def report(self, kind: str, content: object) -> None:
        packed = salt.payload.dumps({kind: content}, use_bin_type=True)
        # If the minion has stopped, the function still finishes its work.
        with self.thread_lock, contextlib.suppress(OSError):
            fcntl.lockf(self.process_lock, fcntl.LOCK_EX)
            try:
                self.link.sendall(len(packed).to_bytes(4, "big") + packed)
            finally:
                fcntl.lockf(self.process_lock, fcntl.LOCK_UN)


class _Bus:
    """Stands in for a stock minion's event bus, on which functions ask it for things."""

    def __init__(self, minion: _Minion, opts: Untyped) -> None:
        self.minion = minion
        self.opts = opts
        self.stale: set[str] = set()
        self.answers: list[tuple[str, Untyped]] = []

    def install(self) -> None:
        """Take over the minion's bus. That of a master on this host stays as it is."""
        event = salt.utils.event.SaltEvent
        construct = event.__init__

        def mark(this: Untyped, node: str, *args: Untyped, **kwargs: Untyped) -> None:
            if node == "minion":
                this.connect_pub = this.connect_pull = lambda *_args, **_kwargs: True
                this.fire_event = self.fire
                this.get_event = self.answer
            construct(this, node, *args, **kwargs)

        event.__init__ = mark

    def fire(self, data: Untyped, tag: str, *_args: object, **_kwargs: object) -> bool:
        if tag in REFRESHES:
            stale, answer = REFRESHES[tag]
            self.stale.update(stale)
            if answer:
                self.answers.append((answer, {"complete": True}))
        elif tag in REQUESTS:
            fields = {name: data[name] for name in data.keys() - {"cmd", "id", "tok"}}
            self.minion.report("request", {"cmd": REQUESTS[tag] or data["cmd"], "fields": fields})
        elif tag == "manage_schedule":
            self.manage_schedule(data)
        elif tag.startswith("/salt/minion/"):
            self.answers.append((tag, data))
        return tag not in UNANSWERED

    def answer(
        self, wait: float = 5, tag: str = "", full: bool = False, **_kwargs: object
    ) -> Untyped:
        for found in reversed(self.answers):
            if found[0].startswith(tag):
                self.answers.remove(found)
                return {"tag": found[0], "data": found[1]} if full else found[1]
        # Callers count on the wait, and poll without a pause of their own.
        threading.Event().wait(wait or 5)
        return None

    def manage_schedule(self, request: Untyped) -> None:
        """Have Salt's scheduler answer. It stores each change, which the minion then reads."""
        schedule = salt.utils.schedule.Schedule(self.opts, __salt__.value(), standalone=True)
        schedule.returners = {}
        schedule._run_job = lambda name, entry: schedule.handle_func(False, name, entry)
        minion = types.SimpleNamespace(schedule=schedule)
        with (MODULES / "schedule.lock").open("w") as lock:
            # Other jobs change the schedule too, and may have since this one began.
            fcntl.lockf(lock, fcntl.LOCK_EX)
            stored = salt.config.minion_config(self.opts["conf_file"], minion_id=self.opts["id"])
            schedule.opts["schedule"] = stored["schedule"]
            if request["func"] == "run_job":
                fcntl.lockf(lock, fcntl.LOCK_UN)
            salt.minion.Minion.manage_schedule(minion, "", {**request, "persist": True})
            # These two keep their change in memory.
            if request["func"] in ("postpone_job", "skip_job"):
                schedule.persist()
        if request["func"] != "list":
            self.stale.add("options")


def execute(opts: Untyped, _data: object, function: Untyped, *_unused: object) -> bool:
    """What `salt-call` calls in place of the function."""
    path = Path(os.environ.pop("SALTSTACK_SDK_JOB"))
    job = salt.payload.loads(path.read_bytes(), encoding="utf-8")
    path.unlink()
    minion = _Minion()
    minion.report("begun", None)
    bus = _Bus(minion, opts)
    bus.install()
    _hide_what_is_stored()
    # `salt-call` would give that returner this function's result for the job's.
    opts["return"] = ""
    load, name = job["load"], job["load"]["fun"]
    if load["jid"] == "req":
        load["jid"] = salt.utils.jid.gen_jid(opts)
    outputter = getattr(function, "__outputter__", None)
    done = {"retcode": 1, "outputter": "nested", "has_raised": True}
    try:
        with _recorded(opts, load):
            value = _call(opts, job, function)
            if isinstance(value, types.GeneratorType):
                value = _collect(value, minion)
        retcode = __context__.get("retcode", 0)
        done = {
            "value": value,
            "retcode": int(retcode) if isinstance(retcode, int) else 1,
            "outputter": outputter if isinstance(outputter, str) else None,
            "has_raised": False,
        }
    except Exception as error:
        done["value"] = _describe(error, name, function)
    minion.report("done", {**done, "refresh": sorted(bus.stale), "answers": bus.answers})
    return True


def _hide_what_is_stored() -> None:
    """Keep `saltutil.clear_cache` from removing undelivered returns and the history of jobs."""
    walk = salt.utils.files.safe_walk

    def walk_around(*args: object, **kwargs: object) -> Iterator[Untyped]:
        return (step for step in walk(*args, **kwargs) if not Path(step[0]).is_relative_to(STORED))

    salt.utils.files.safe_walk = walk_around


def _call(opts: Untyped, job: Untyped, function: Untyped) -> Untyped:
    load = job["load"]
    details = load if job["is_job"] else None
    if job["is_published"]:
        args, kwargs = salt.minion.load_args_and_kwargs(function, load["arg"], details)
    else:
        # Only in a published job is a positional `name=value` a keyword.
        marked = [it for it in load["arg"] if isinstance(it, dict) and it.get("__kwarg__") is True]
        args = [it for it in load["arg"] if it not in marked]
        _, kwargs = salt.minion.load_args_and_kwargs(function, marked, details)
    if load["fun"].startswith("beacons."):
        raise salt.exceptions.CommandExecutionError("This minion runs none of Salt's beacons")
    if job["is_from_arguments"] and load["fun"].startswith("cmd."):
        # Salt checks its lists of commands only in a function that a job calls directly.
        command = kwargs.get("cmd", args[0] if args else "")
        if not function.__globals__.get("_check_avail", bool)(command):
            raise salt.exceptions.CommandExecutionError("The shell command is not permitted")
    if job["is_test"]:
        opts["test"] = True
    if job["is_code"]:
        with contextlib.suppress(ImportError):
            from salt.utils.secret import mask_pillar

            mask_pillar.set(False)
    parameters = salt.utils.args.get_function_argspec(function).args
    if load["fun"] == "state.apply" or (load["fun"].startswith("state.") and "queue" in parameters):
        queue = kwargs.get("queue")
        if queue is True or (queue is None and __salt__["config.option"]("state_queue") is True):
            kwargs["queue"] = ENDLESS_QUEUE
    __context__["retcode"] = 0
    return function(*args, **kwargs)


@contextlib.contextmanager
def _recorded(opts: Untyped, load: Untyped) -> Iterator[None]:
    """Record the job under its own jid, where state runs look for one another."""
    folder = Path(salt.minion.get_proc_dir(opts["cachedir"]))
    for other in folder.iterdir():
        with contextlib.suppress(Exception):
            if salt.payload.loads(other.read_bytes())["pid"] == os.getpid():
                other.unlink()
    record = folder / load["jid"]
    # The arguments may hold secrets, and others can read the folder.
    record.touch(mode=0o600)
    record.write_bytes(salt.payload.dumps({**load, "pid": os.getpid()}))
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            record.unlink()


def _collect(items: Iterator[Untyped], minion: _Minion) -> Untyped:
    """Report each item. Together they are one map if all are maps, and otherwise a list."""
    collected = []
    for item in items:
        minion.report("progress", item)
        collected.append(item)
    if all(isinstance(item, dict) for item in collected):
        return {key: value for item in collected for key, value in item.items()}
    return collected


def _describe(error: Exception, name: str, function: Untyped) -> str:
    """The words in which a stock minion returns an exception, which tools look for."""
    errors = salt.exceptions
    if isinstance(error, errors.CommandNotFoundError):
        return f"Command required for '{name}' not found: {error}"
    if isinstance(error, errors.CommandExecutionError):
        return f"ERROR: {error}"
    if isinstance(error, (errors.SaltInvocationError, errors.SaltClientError)):
        return f"ERROR executing '{name}': {error}"
    if isinstance(error, TypeError):
        return f"Passed invalid arguments to {name}: {error}\n{function.__doc__ or ''}"
    return f"The minion function caused an exception: {traceback.format_exc()}"
