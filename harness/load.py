"""Runs `fairtail-bench`, the stream load generator."""

import json
import subprocess
from typing import Any

from harness.process import built


def start_load(address: str, stream: str, work: str, **flags: int) -> subprocess.Popen[bytes]:
    options = [f"--{name}={value}" for name, value in flags.items()]
    command = [str(built("fairtail-bench")), address, f"--stream={stream}", work, *options]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def report_of(process: subprocess.Popen[bytes]) -> Any:
    output, _ = process.communicate()
    if process.returncode != 0:
        raise RuntimeError(f"{process.args!r} failed")
    return json.loads(output)


def load(address: str, stream: str, work: str, **flags: int) -> Any:
    return report_of(start_load(address, stream, work, **flags))
