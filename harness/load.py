"""Runs `fairtail bench`, the load generator."""

import json
import subprocess
from typing import Any

from harness.process import built


def start_bench(*words: str, **flags: int | str) -> subprocess.Popen[bytes]:
    options = [f"--{name}={value}" for name, value in flags.items()]
    command = [str(built("fairtail")), "bench", *words, *options, "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def start_load(address: str, stream: str, work: str, **flags: int) -> subprocess.Popen[bytes]:
    """The load stays at that node, and a replay checks each message's number."""
    checks = ["--numbered"] if work == "replay" else []
    return start_bench(work, stream, "--direct", *checks, server=address, **flags)


def report_of(process: subprocess.Popen[bytes]) -> Any:
    output, _ = process.communicate()
    if process.returncode != 0:
        raise RuntimeError(f"{process.args!r} failed")
    return json.loads(output)


def load(address: str, stream: str, work: str, **flags: int) -> Any:
    return report_of(start_load(address, stream, work, **flags))
