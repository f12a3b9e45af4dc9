"""A fourth node joins three that hold a long stream, beside RabbitMQ's `add_replica`."""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

from harness import wire
from harness.cluster import Cluster
from harness.load import load
from harness.process import bytes_under, wait_for
from harness.rabbitmq import RabbitMQ
from harness.wire import Server, Wire

MESSAGE_BYTES = 1000


def fill(connection: Wire, messages: int) -> None:
    assert connection.create("bench", {"initial-cluster-size": "5"}) == 1
    leader = f"127.0.0.1:{connection.locate('bench').leader}"
    load(leader, "bench", "publish", messages=messages, size=MESSAGE_BYTES)


def await_replica(asked: Wire, new: Server, messages: int) -> None:
    """Until Metadata lists the node, and it serves the last offset."""

    def is_listed() -> bool:
        _, leader, replicas = asked.locate("bench")
        return new.stream_port in (leader, *replicas)

    def serves_last() -> bool:
        with contextlib.closing(Wire(new).open()) as reader:
            if reader.subscribe("bench", wire.LAST, credit=1) != 1:
                return False
            chunk = reader.chunk()
            return chunk.offset + chunk.records == messages

    wait_for(is_listed, 600, pause=0.01)
    wait_for(serves_last, 600, pause=0.05)


def fairtail(directory: Path, messages: int) -> str:
    with Cluster(directory, "--local-cache=200MB") as cluster:
        connection = Wire(cluster.grow(3).nodes[0]).open()
        fill(connection, messages)
        began = time.monotonic()
        new = cluster.add()
        await_replica(connection, new, messages)
        seconds, size = time.monotonic() - began, bytes_under(new.data)
        load(new.stream_address, "bench", "replay", messages=messages)
        return f"{seconds:.2f} s, {size / 1e6:.0f} MB on its disk, replayed everything"


def rabbitmq(directory: Path, messages: int) -> str:
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(RabbitMQ(directory / "1"))
        for n in "23":
            stack.enter_context(RabbitMQ(directory / n, first))
        connection = Wire(first).open()
        fill(connection, messages)
        new = stack.enter_context(RabbitMQ(directory / "4", first))
        os.sync()
        began = time.monotonic()
        first.run("rabbitmq-streams", "add_replica", "bench", new.name)
        await_replica(Wire(first).open(), new, messages)
        seconds = time.monotonic() - began
        return f"{seconds:.2f} s, {bytes_under(new.directory / 'data') / 1e6:.0f} MB on its disk"


def main() -> None:
    for gigabytes in map(int, sys.argv[1:] or ["1", "10"]):
        for server in fairtail, rabbitmq:
            with tempfile.TemporaryDirectory() as scratch:
                result = server(Path(scratch), gigabytes * 10**9 // MESSAGE_BYTES)
            print(f"{gigabytes} GB, {server.__name__}: {result}", flush=True)


if __name__ == "__main__":
    main()
