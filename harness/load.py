"""Runs `fairtail bench`, the load generator."""

import json
import subprocess
from typing import Any

from harness.process import built


def start_load(address: str, stream: str, work: str, **flags: int) -> subprocess.Popen[bytes]:
    """It stays at that node, and a replay checks each message's number."""
    options = [f"--{name}={value}" for name, value in flags.items()]
    options += ["--direct", "--json", *["--numbered"] * (work == "replay")]
    command = [str(built("fairtail")), "bench", work, stream, f"--server={address}", *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def report_of(process: subprocess.Popen[bytes]) -> Any:
    output, _ = process.communicate()
    if process.returncode != 0:
        raise RuntimeError(f"{process.args!r} failed")
    return json.loads(output)


def load(address: str, stream: str, work: str, **flags: int) -> Any:
    return report_of(start_load(address, stream, work, **flags))
