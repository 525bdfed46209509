"""Programs in process groups of their own, and what those groups use. Needs Linux."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

# Stock Salt takes minutes to admit a thousand minions.
DEADLINE_SECONDS = 900


class Group:
    """A program and its children."""

    def __init__(
        self, command: list[str], environment: dict[str, str] | None = None, quiet: bool = False
    ) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
        self.process = subprocess.Popen(
            command,
            env=os.environ | (environment or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL if quiet else subprocess.PIPE,
            stderr=self.log,
            text=True,
            process_group=0,
        )

    def __enter__(self) -> "Group":
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self.log.close()

    def kill(self) -> None:
        """End the whole group, unless the program has ended by itself."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()

    def failure(self, what: str) -> RuntimeError:
        """An error that shows the end of the program's log."""
        return RuntimeError(f"{self.process.args!r:.300}: {what}\n{self.logged()[-2000:]}")

    def logged(self) -> str:
        """Its log so far, read without moving the offset that it writes at."""
        log = self.log.fileno()
        return os.pread(log, os.fstat(log).st_size, 0).decode(errors="replace")

    def wait_for_log(self, text: str, count: int) -> None:
        """Wait until it has logged a text so many times."""
        self.wait_until(repr(text), lambda: self.logged().count(text) >= count)

    def send(self, line: str) -> None:
        """Write a line to its standard input."""
        print(line, file=self.process.stdin, flush=True)

    def line(self) -> str:
        """The next line that it prints."""
        if self.process.stdout is None or not (line := self.process.stdout.readline()):
            raise self.failure("it ended early")
        return str(line)

    def wait_until(self, what: str, condition: Callable[[], bool]) -> None:
        """Wait for a condition, for as long as the program runs."""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure(f"waited in vain for {what}")
            time.sleep(0.05)

    def members(self) -> Iterator[tuple[int, list[str]]]:
        """Each process, with the fields of its `stat` that follow its name."""
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                fields = (folder / "stat").read_text().rpartition(")")[2].split()
                if int(fields[2]) == self.process.pid:
                    yield int(folder.name), fields

    def cpu_seconds(self) -> float:
        """User and system time so far, with that of children that have ended."""
        total = 0.0
        for pid, fields in self.members():
            with contextlib.suppress(OSError):
                # The id that clock_getcpuclockid gives. Unlike `stat`, it counts nanoseconds.
                total += time.clock_gettime((~pid << 3) | 2)
                total += (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
        return total

    def pss_kib(self) -> int:
        """Resident memory, with each shared page split among those that share it."""
        total = 0
        for pid, _ in self.members():
            with contextlib.suppress(OSError):
                lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
                total += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        return total

    def peak_kib(self) -> int:
        """The most resident memory that the program itself has had."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0])

    def threads(self) -> int:
        """The number of threads of the program itself."""
        return len(list(Path(f"/proc/{self.process.pid}/task").iterdir()))

    def settle(self) -> None:
        """Wait until it takes less than an eighth of a core. Heartbeats never end."""

        def is_quiet() -> bool:
            before = self.cpu_seconds()
            time.sleep(0.5)
            return self.cpu_seconds() - before < 0.5 / 8

        self.wait_until("a quiet moment", is_quiet)
