"""Salt's log, as lines on standard error for the master to read."""

from __future__ import annotations

import contextlib
import logging
import os

import salt._logging

# All helpers share one pipe, and only a write of up to 4,096 bytes stays in one piece.
HEAD_BYTES, TAIL_BYTES = 1500, 2500
# The passwords and tokens that the present task was given.
secrets: list[str] = []


def hide(text: str) -> str:
    """Take the secrets out. An error may quote the request that failed."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "[hidden]")
    return text


class ToMaster(logging.Handler):
    """Writes a record as its level, a tab and its text, with U+001E for each line break."""

    def emit(self, record: logging.LogRecord) -> None:
        """A record that cannot be written is dropped."""
        with contextlib.suppress(Exception):
            text = hide(self.format(record)).replace("\n", "\x1e").encode(errors="backslashreplace")
            if len(text) > HEAD_BYTES + TAIL_BYTES:
                text = text[:HEAD_BYTES] + b" ... " + text[-TAIL_BYTES:]
            os.write(2, b"%d\t%b\n" % (record.levelno, text))


def start(level: object) -> None:
    """Pass on the records that Salt's `log_level` asks for, and no others."""
    salt._logging.shutdown_temp_handler()
    handler = ToMaster(salt._logging.LOG_LEVELS.get(str(level).lower(), logging.WARNING))
    handler.setFormatter(logging.Formatter("%(name)s: %(message)s"))
    logging.root.handlers = [handler]
    logging.root.setLevel(handler.level)
