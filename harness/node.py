"""One fairtail process, on loopback ports that the system picks."""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self
from urllib.request import urlopen

from harness.process import DUMMY_KEYS, built, wait_for

PORTS = ("sqs", "stream", "amqp", "admin")
ANY_PORTS = {f"FAIRTAIL_{name.upper()}_LISTEN": "127.0.0.1:0" for name in PORTS}
# As in the admin API.
SLOW_SCRAPE_SECONDS, SLOW_SCRAPE_CACHE_FACTOR = 0.1, 4


class Node:
    def __init__(
        self,
        directory: Path,
        *flags: str,
        env: dict[str, str] | None = None,
        program: Path | None = None,
    ) -> None:
        self.program = program or built("fairtail")
        directory.mkdir(parents=True, exist_ok=True)
        self.data = directory / "data"
        self.log = directory / "node.log"
        self.flags = list(flags)
        self.env = DUMMY_KEYS | ANY_PORTS | (env or {})

    def command(self) -> list[str]:
        return [str(self.program), "serve", f"--data-dir={self.data}", *self.flags]

    def start(self) -> Self:
        return self.launch().await_ready()

    def launch(self) -> Self:
        if self.log.exists():
            with self.log.with_name("earlier.log").open("a") as earlier:
                earlier.write(self.log.read_text())
        with self.log.open("w") as log:
            env = self.env | {"FAIRTAIL_LOG_FORMAT": "json"}
            self.process = subprocess.Popen(self.command(), env=env, stderr=log)
        return self

    def await_ready(self) -> Self:
        ready = wait_for(self._ready, 120)
        self.id: int = ready["node"]
        self.sqs_address: str = ready["sqs"]
        self.stream_address: str = ready["stream"]
        # The first release has no such port.
        self.amqp_address: str = ready.get("amqp", ":0")
        self.amqp_port = int(self.amqp_address.rpartition(":")[2])
        self.sqs_url = f"http://{self.sqs_address}"
        self.admin_url = f"http://{ready['admin']}"
        self.sqs_port = int(self.sqs_address.rpartition(":")[2])
        self.stream_port = int(self.stream_address.rpartition(":")[2])
        return self

    def _ready(self) -> dict[str, Any] | None:
        if self.process.poll() is not None:
            raise RuntimeError(f"the node did not start: {self.log.read_text()}")
        return next((event for event in self.events() if event["message"] == "ready"), None)

    def events(self) -> list[dict[str, Any]]:
        whole_lines = self.log.read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if line.startswith("{")]

    def has_logged(self, words: str) -> bool:
        return any(words in event["message"] for event in self.events())

    def metric(self, name: str) -> float:
        """The value of a series, whose name ends in its labels if it has any."""
        began = time.monotonic()
        with urlopen(f"{self.admin_url}/metrics", timeout=30) as page:
            text = page.read().decode()
        # The node caches a slow answer, which would hide what the caller does next.
        if (took := time.monotonic() - began) > SLOW_SCRAPE_SECONDS:
            time.sleep(SLOW_SCRAPE_CACHE_FACTOR * took)
        return float(text.partition(f"\nfairtail_{name} ")[2].split()[0])

    def syncs_during(self, work: Callable[[], object]) -> float:
        """The audit trail and usage are written in the background, and may add some."""
        before = self.metric("fsync_seconds_count")
        work()
        return self.metric("fsync_seconds_count") - before

    def is_running(self) -> bool:
        return self.process.poll() is None

    def refusal(self) -> str:
        """Starts a node that must not start, and returns the one line that it prints."""
        ended = subprocess.run(
            self.command(), env=self.env, capture_output=True, text=True, timeout=60
        )
        lines = ended.stderr.splitlines()
        if ended.returncode not in (1, 2) or len(lines) != 1:
            raise AssertionError(f"exit code {ended.returncode}, and {ended.stderr!r}")
        return lines[0]

    def fatal_error(self) -> str:
        """Starts a node that must give up, perhaps after logging, and returns why."""
        if self.launch().process.wait(60) != 1:
            raise AssertionError(self.log.read_text())
        return self.log.read_text().splitlines()[-1]

    def interrupt(self, how: signal.Signals) -> None:
        """Waits until a pause or a kill has taken hold: on a busy machine, threads run on."""
        if how == signal.SIGKILL:
            self.kill()
            return
        self.process.send_signal(how)
        if how == signal.SIGSTOP:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        self.process.send_signal(how)
        code = self.process.wait(20)
        if "panicked" in self.log.read_text():
            raise AssertionError(self.log.read_text())
        return code

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()


class SmallDiskNode(Node):
    """Its data directory is a file system of 64 MB, in a mount namespace of its own."""

    def command(self) -> list[str]:
        self.data.mkdir(exist_ok=True)
        script = 'mount -t tmpfs -o size=64m tmpfs "$0" && exec "$@"'
        return ["unshare", "-Urm", "sh", "-c", script, str(self.data), *super().command()]

    def inside(self) -> Path:
        return Path(f"/proc/{self.process.pid}/root{self.data}")
