"""How long the console takes to show its list of 10,000 queues, in the Chromium on the path."""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from bench.metrics import fill
from harness.node import Node
from harness.process import wait_for

LOADS = 5
FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
# Notes the time since the navigation began, at the first frame that has rows.
STOPWATCH = """requestAnimationFrame(function look() {
  if (document.querySelector("td")) window.took = performance.now();
  else requestAnimationFrame(look);
})"""


class Browser:
    """Speaks the DevTools protocol, in which each message ends in a zero byte."""

    def __init__(self, commands: IO[bytes], replies: IO[bytes]) -> None:
        self.commands, self.replies = commands, replies

    def call(self, method: str, session: str | None = None, **params: Any) -> Any:
        command = {"id": 1, "method": method, "params": params}
        if session:
            command["sessionId"] = session
        self.commands.write(json.dumps(command).encode() + b"\0")
        self.commands.flush()
        while True:
            text = b""
            while (byte := self.replies.read(1)) != b"\0":
                if not byte:
                    raise RuntimeError("chromium has ended, or is not on the path")
                text += byte
            if "id" in (reply := json.loads(text)):
                return reply.get("result", {})

    def millis_to_show(self, url: str) -> float:
        tab = self.call("Target.createTarget", url="about:blank")
        session = self.call("Target.attachToTarget", flatten=True, **tab)["sessionId"]
        self.call("Page.enable", session)
        self.call("Page.addScriptToEvaluateOnNewDocument", session, source=STOPWATCH)
        self.call("Page.navigate", session, url=url)

        def took() -> Any:
            reply = self.call("Runtime.evaluate", session, expression="window.took")
            return reply.get("result", {}).get("value")

        millis = float(wait_for(took, pause=0.1))
        self.call("Target.closeTarget", **tab)
        return millis


@contextmanager
def chromium(profile: Path) -> Iterator[Browser]:
    flags = [*FLAGS.split(), f"--user-data-dir={profile}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    # It takes commands on descriptor 3, and replies on 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin and process.stdout
        try:
            yield Browser(process.stdin, process.stdout)
        finally:
            process.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queues", type=int, default=10_000)
    queues = parser.parse_args().queues
    views = {"noisy first": "", "by name": "?sort=name", "filtered": "?prefix=q1"}
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        Node(Path(scratch), "--durability=os") as node,
        chromium(Path(scratch) / "profile") as browser,
    ):
        fill(node, queues)
        print(f"{queues:,} queues; from a new tab's navigation to the first frame with rows")
        for view, query in views.items():
            url = f"{node.admin_url}/#/queues{query}"
            times = [browser.millis_to_show(url) for _ in range(LOADS)]
            print(f"{view}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


if __name__ == "__main__":
    main()
