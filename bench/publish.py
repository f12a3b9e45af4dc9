"""Stream publishing with confirms, beside RabbitMQ 4.2, from one client program."""

import os
import statistics
import tempfile
from pathlib import Path

from harness.load import load
from harness.node import Node
from harness.process import cpu_seconds
from harness.rabbitmq import RabbitMQ

ROUNDS = 5
MESSAGES = {100: 5_000_000, 1000: 1_000_000}


def measure(address: str, pid: int, size: int) -> tuple[float, float]:
    """Messages for each second of the server's CPU time, and of the wall clock."""
    os.sync()
    before = cpu_seconds(pid)
    report = load(address, "bench", "publish", messages=MESSAGES[size], size=size)
    spent = cpu_seconds(pid) - before
    load(address, "bench", "delete")
    return report["messages"] / spent, report["messages"] / report["seconds"]


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        RabbitMQ(Path(scratch, "rabbitmq")) as rabbit,
        Node(Path(scratch, "os"), "--durability=os") as unsynced,
        Node(Path(scratch, "fsync"), f"--object-store=file://{scratch}/store") as synced,
    ):
        servers = {
            "RabbitMQ": (rabbit.stream_address, rabbit.pid),
            "fairtail, os": (unsynced.stream_address, unsynced.process.pid),
            "fairtail, fsync and a store": (synced.stream_address, synced.process.pid),
        }
        print("| size | server | a CPU second (range) | against RabbitMQ | a second |")
        print("|---|---|---|---|---|")
        for size in MESSAGES:
            # The first round warms up.
            rounds = [
                {name: measure(*server, size) for name, server in servers.items()}
                for _ in range(ROUNDS + 1)
            ][1:]
            peer = statistics.median(each["RabbitMQ"][0] for each in rounds)
            for name in servers:
                by_cpu, by_wall = zip(*(each[name] for each in rounds), strict=True)
                median = statistics.median(by_cpu)
                spread = f"{min(by_cpu):,.0f} to {max(by_cpu):,.0f}"
                print(
                    f"| {size} B | {name} | {median:,.0f} ({spread})"
                    f" | {median / peer:.1f}x | {statistics.median(by_wall):,.0f} |"
                )


if __name__ == "__main__":
    main()
