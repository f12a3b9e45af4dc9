"""Streams over a store: cold replay, a slow store's effect on writes, and cost by history's size.

Arguments choose among `replay`, `latency` and `scale`.
"""

import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.load import load, report_of, start_load
from harness.node import Node
from harness.process import bytes_under, memory_megabytes, wait_for
from harness.stores import MinIO, Proxy, s3_at

GIGABYTE = 1_000_000
ROUNDS = 5
S3 = "--object-store=s3://bucket/bench"


def filled(directory: Path, minio: MinIO) -> Node:
    """A stopped node whose stream `cold` has 1 GB, all of it in the store alone."""
    node = Node(directory, f"{S3}-{directory.name}", "--local-cache=0", env=s3_at(minio.address))
    load(node.start().stream_address, "cold", "publish", messages=GIGABYTE, size=1000)
    wait_for(lambda: bytes_under(node.data) < 17_000_000, 300)
    node.stop()
    os.sync()
    return node


def spread(values: list[float], digits: int = 0) -> str:
    low, median, high = min(values), statistics.median(values), max(values)
    return f"{median:.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"


def replay(scratch: Path, minio: MinIO) -> None:
    node = filled(scratch / "replay", minio)
    with Proxy(minio.address, delay=50, rate=80) as proxy:
        routes = {"direct": minio.address, "through the proxy": proxy.address}
        reports: dict[str, list[dict[str, float]]] = {name: [] for name in routes}
        for _ in range(ROUNDS):
            for name, address in routes.items():
                node.env |= s3_at(address)
                with node:
                    reports[name].append(
                        load(node.stream_address, "cold", "replay", messages=GIGABYTE)
                    )
    print("| MinIO | first chunk, ms | replay, MB/s |\n|---|---|---|")
    for name, runs in reports.items():
        rates = [run["bytes"] / run["seconds"] / 1e6 for run in runs]
        print(f"| {name} | {spread([run['first_chunk_ms'] for run in runs])} | {spread(rates)} |")


@contextmanager
def cold_readers(node: Node, count: int) -> Iterator[None]:
    """Each reads its own tenth of the gigabyte, over and over, at the lowest priority."""
    stop = threading.Event()

    def keep_reading(n: int) -> None:
        while not stop.is_set():
            first = n * GIGABYTE // count
            reader = start_load(
                node.stream_address, "cold", "replay", first=first, messages=100_000
            )
            os.setpriority(os.PRIO_PROCESS, reader.pid, 19)
            report_of(reader)

    threads = [threading.Thread(target=keep_reading, args=[n]) for n in range(count)]
    for thread in threads:
        thread.start()
    yield
    stop.set()
    for thread in threads:
        thread.join()


def latency(scratch: Path, minio: MinIO) -> None:
    node = filled(scratch / "latency", minio)
    cases: dict[str, tuple[int | str, int]] = {
        "healthy": (0, 0),
        "2 s slow": (2000, 0),
        "down": ("down", 0),
        "50 ms away": (50, 0),
        "50 ms away, ten cold readers": (50, 10),
    }
    confirms: dict[str, list[float]] = {name: [] for name in cases}
    deliveries: dict[str, list[float]] = {name: [] for name in cases}
    node.flags.append("--upload-interval=1s")
    with Proxy(minio.address, rate=80) as proxy:
        # They stand in for other machines, so they get only the time that the node leaves.
        for pid in (minio.process.pid, proxy.process.pid):
            for thread in os.listdir(f"/proc/{pid}/task"):
                os.setpriority(os.PRIO_PROCESS, int(thread), 19)
        node.env |= s3_at(proxy.address)
        with node:
            for _ in range(ROUNDS):
                for name, (delay, readers) in cases.items():
                    # What the last case left to upload is not this one's cost.
                    proxy.set(0)
                    wait_for(lambda: bytes_under(node.data) < 100_000)
                    proxy.set(delay)
                    with cold_readers(node, readers):
                        report = load(
                            node.stream_address, "tail", "latency", messages=2000, rate=400
                        )
                    confirms[name].append(report["confirm_ms"]["p99"])
                    deliveries[name].append(report["delivery_ms"]["p99"])
    print("| store | confirm p99, ms | tail reader's p99, ms |\n|---|---|---|")
    for name in cases:
        print(f"| {name} | {spread(confirms[name], 2)} | {spread(deliveries[name], 2)} |")


def scale(scratch: Path) -> None:
    print("| history | peak memory writing, MB | memory after a restart, MB | restart, ms |")
    print("|---|---|---|---|")
    for gigabytes in (1, 10):
        with tempfile.TemporaryDirectory(dir=scratch) as here:
            node = Node(
                Path(here), f"--object-store=file://{here}/store", "--local-cache=128MB"
            ).start()
            load(node.stream_address, "s", "publish", messages=gigabytes * GIGABYTE, size=1000)
            peak = memory_megabytes(node.process.pid, "VmHWM")
            times, memories = [], []
            for _ in range(2 * ROUNDS + 1):
                node.stop()
                started = time.monotonic()
                node.start()
                times.append(1000 * (time.monotonic() - started))
                load(node.stream_address, "s", "replay", messages=1)
                memories.append(memory_megabytes(node.process.pid))
            node.stop()
        print(f"| {gigabytes} GB | {peak:.0f} | {spread(memories)} | {spread(times)} |")


def main() -> None:
    wanted = sys.argv[1:] or ["replay", "latency", "scale"]
    with tempfile.TemporaryDirectory() as name, MinIO(Path(name, "minio")) as minio:
        if "replay" in wanted:
            replay(Path(name), minio)
        if "latency" in wanted:
            latency(Path(name), minio)
        if "scale" in wanted:
            scale(Path(name))


if __name__ == "__main__":
    main()
