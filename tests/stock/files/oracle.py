"""Answer file requests with stock Salt's `roots` back end.

Reads a MessagePack list of {folder, requests} from its input, where each folder holds a master's
configuration. Writes the list of each one's replies, as MessagePack, to the file that its argument
names.
"""

import logging
import pathlib
import sys
from typing import Any

import salt.config
import salt.fileserver
import salt.payload


def answer(folder: str, requests: list[dict[str, Any]]) -> list[object]:
    server = salt.fileserver.Fileserver(salt.config.master_config(f"{folder}/master"))
    handlers = {
        "_file_list": server.file_list,
        "_dir_list": server.dir_list,
        "_file_list_emptydirs": server.file_list_emptydirs,
        "_symlink_list": server.symlink_list,
        "_file_hash": server.file_hash,
        "_file_find": server.file_find,
    }
    return [handlers[request["cmd"]](request) for request in requests]


def main() -> None:
    logging.disable()
    cases = salt.payload.loads(sys.stdin.buffer.read())
    replies = [answer(case["folder"], case["requests"]) for case in cases]
    pathlib.Path(sys.argv[1]).write_bytes(salt.payload.dumps(replies))


if __name__ == "__main__":
    main()
