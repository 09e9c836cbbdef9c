"""A host's id: a random part, and then a label for people."""

import os
import re


def new_host_id() -> str:
    # A SQLite store uses it as a file's name.
    machine = re.sub(r"[^A-Za-z0-9.-]", "_", os.uname().nodename)[:64]
    return f"{os.urandom(8).hex()}-{machine}-{os.getpid()}"


def random_part(host_id: str) -> str:
    return host_id.partition("-")[0]


def label(host_id: str) -> str | None:
    machine, _, pid = host_id.partition("-")[2].rpartition("-")
    return f"{machine}, pid {pid}" if pid else None
