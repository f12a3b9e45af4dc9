"""A hot stream on three nodes that two more join, and a live migration from RabbitMQ."""

import argparse
import contextlib
import functools
import itertools
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import wire
from harness.cluster import Cluster, Member
from harness.load import load, report_of, start_bench, start_load
from harness.node import Node
from harness.process import built, cpu_seconds, wait_for
from harness.rabbitmq import RabbitMQ
from harness.stores import Proxy
from harness.wire import Server, Wire

MESSAGE_BYTES = 1000
LINK_MEGABYTES = 30
FLAGS = "--durability=os", "--local-cache=200MB"


def fill(server: Server, gigabytes: float) -> None:
    connection = Wire(server).open()
    assert connection.create("hot") == 1
    messages = int(gigabytes * 1e9) // MESSAGE_BYTES
    load(f"127.0.0.1:{server.stream_port}", "hot", "publish", messages=messages, size=MESSAGE_BYTES)


@contextlib.contextmanager
def running(process: subprocess.Popen[bytes]) -> Iterator[None]:
    with process:
        try:
            yield
            if process.poll() is not None:
                raise RuntimeError(f"{process.args!r} has ended")
        finally:
            process.kill()


def measure_growth(first: Server, links: list[Proxy], grow: Callable[[], object]) -> str:
    def megabytes_a_second(seconds: float) -> float:
        began, before = time.monotonic(), sum(link.set(0)["response_bytes"] for link in links)
        time.sleep(seconds)
        passed = sum(link.set(0)["response_bytes"] for link in links) - before
        return float(passed / 1e6 / (time.monotonic() - began))

    flags = "--history", "--connections=40", "--time=1h", "--session=3s"
    address = f"127.0.0.1:{first.stream_port}"
    consumers = start_bench("consume", "hot", *flags, server=address)
    with running(consumers):
        time.sleep(4)
        before = megabytes_a_second(5)
        began = time.monotonic()
        with ThreadPoolExecutor() as pool:
            grown = pool.submit(grow)
            wait_for(lambda: consumers.poll() or megabytes_a_second(1) >= 1.5 * before, 600)
            seconds = time.monotonic() - began
            grown.result()
        return f"{before:.0f} | {seconds:.1f} | {megabytes_a_second(5):.0f}"


def capped_fairtail(scratch: Path, gigabytes: float) -> str:
    with contextlib.ExitStack() as stack:
        cluster, links = stack.enter_context(Cluster(scratch, *FLAGS)), []

        def prepare() -> Member:
            node = cluster.prepare()
            own = next(flag for flag in node.flags if flag.startswith("--stream-listen"))
            link = Proxy(own.partition("=")[2], total_rate=LINK_MEGABYTES)
            links.append(stack.enter_context(link))
            node.flags.append(f"--stream-advertise={link.address}")
            return node

        for _ in range(3):
            cluster.nodes.append(prepare().start())
        fill(cluster.nodes[0], gigabytes)
        new = [prepare(), prepare()]
        return measure_growth(
            cluster.nodes[0], links, lambda: cluster.nodes.extend(node.launch() for node in new)
        )


def capped_rabbitmq(scratch: Path, gigabytes: float) -> str:
    with contextlib.ExitStack() as stack:
        nodes: list[RabbitMQ] = []
        links = []

        def start() -> None:
            node = RabbitMQ(scratch / str(len(nodes)), nodes[0] if nodes else None)
            links.append(stack.enter_context(Proxy(node.stream_address, total_rate=LINK_MEGABYTES)))
            node.advertised_port = int(links[-1].address.rpartition(":")[2])
            nodes.append(stack.enter_context(node))

        def add_replicas() -> None:
            for node in nodes[3:]:
                # It refuses another replica until the last one has caught up.
                wait_for(functools.partial(adds_replica, nodes[0], node.name), 600, pause=1)

        for _ in range(3):
            start()
        fill(nodes[0], gigabytes)
        for _ in range(2):
            start()
        return measure_growth(nodes[0], links, add_replicas)


def adds_replica(asked: RabbitMQ, node: str) -> bool:
    with contextlib.suppress(subprocess.CalledProcessError):
        asked.run("rabbitmq-streams", "add_replica", "hot", node)
        return True
    return False


def capped(scratch: Path, gigabytes: float) -> None:
    print("| server | MB/s on three nodes | seconds to 1.5 times that | MB/s on five |")
    print("|---|---|---|---|")
    for name, server in ("fairtail", capped_fairtail), ("RabbitMQ", capped_rabbitmq):
        with tempfile.TemporaryDirectory(dir=scratch) as own:
            print(f"| {name} | {server(Path(own), gigabytes)} |", flush=True)


def share(scratch: Path, gigabytes: float) -> None:
    with Cluster(scratch, *FLAGS) as cluster:
        old = list(cluster.grow(3).nodes)
        fill(old[0], gigabytes)
        asked, began = Wire(old[0]).open(), time.monotonic()
        cluster.nodes += [cluster.prepare().launch() for _ in range(2)]
        wait_for(lambda: len(asked.locate("hot").replicas) == 4)
        print(f"Metadata offered both {time.monotonic() - began:.2f} s after they were started\n")
        new = [node.await_ready() for node in cluster.nodes[3:]]
        cluster.settle()
        time.sleep(15)

        def cpu_during(consumers: int, *flags: str) -> list[float]:
            """The CPU seconds of the old nodes, and of the new."""
            before = [sum(cpu_seconds(node.process.pid) for node in group) for group in (old, new)]
            options = "--direct", *flags, f"--connections={consumers // 2}", "--time=15s"
            loads = [
                start_bench("consume", "hot", *options, server=node.stream_address, session="1h")
                for node in (new if consumers else [])
            ]
            time.sleep(15)
            assert all(report_of(one)["messages"] for one in loads)
            after = [sum(cpu_seconds(node.process.pid) for node in group) for group in (old, new)]
            return [end - start for start, end in zip(before, after, strict=True)]

        def report(name: str, consumers: int, *flags: str) -> None:
            rounds = [(cpu_during(0), cpu_during(consumers, *flags)) for _ in range(2)]
            old_cpu, new_cpu = (sum(busy[n] - idle[n] for idle, busy in rounds) for n in (0, 1))
            part = old_cpu / (old_cpu + new_cpu)
            print(
                f"| {name} | {consumers} | {old_cpu:.2f} | {new_cpu:.2f} | {part:.0%} |", flush=True
            )

        print("| reading | consumers | old nodes' CPU, s | new nodes' | old nodes' part |")
        print("|---|---|---|---|---|")
        report("history", 8, "--history")
        flags = {"messages": 10**9, "rate": 10_000, "size": MESSAGE_BYTES}
        with running(start_load(old[0].stream_address, "hot", "publish", **flags)):
            time.sleep(10)
            for consumers in 8, 64:
                report("the tail, at 10 MB/s", consumers)


def migrate(scratch: Path, gigabytes: float) -> None:
    with RabbitMQ(scratch / "rabbitmq") as source, Node(scratch / "node") as target:
        numbers, is_stopped = itertools.count(1), threading.Event()

        def publish(publisher: Wire, count: int) -> int:
            ids = list(itertools.islice(numbers, count))
            publisher.publish([b"%0*d" % (MESSAGE_BYTES, n) for n in ids], ids)
            return ids[-1]

        def keep_publishing() -> None:
            while not is_stopped.wait(0.01):
                publish(writer, 50)
                # Each of these takes an offset in RabbitMQ.
                writer.store_offset("hot", "other", 0)

        def consume(server: Server, after: int | None, last: int, seen: list[int]) -> None:
            reader = Wire(server).open()
            reader.subscribe("hot", wire.FIRST if after is None else wire.at_offset(after + 1))
            while not seen or seen[-1] < last:
                chunk = reader.chunk()
                for offset, body in enumerate(chunk.bodies, chunk.offset):
                    if (after is None or offset > after) and (not seen or seen[-1] < last):
                        seen.append(int(body))
                        stored = offset
                reader.credit()
            reader.store_offset("hot", "slow", stored)
            wait_for(lambda: reader.number(wire.QUERY_OFFSET, "hot", "slow") == (1, stored))

        writer = Wire(source).open().publishing("hot", name="writer")
        for _ in range(int(gigabytes * 1e9) // MESSAGE_BYTES // 500):
            history = publish(writer, 500)
            writer.store_offset("hot", "other", 0)
        publishing = threading.Thread(target=keep_publishing)
        publishing.start()
        ends = f"--from={source.stream_address}", f"--to={target.stream_address}"
        names = "--consumer=slow", "--publisher=writer"
        began = time.monotonic()
        copy = subprocess.Popen(
            [built("fairtail"), "streams", "import", "hot", *ends, *names, "--follow"]
        )
        seen: list[int] = []
        consume(source, None, history // 10 + 1, seen)
        here, there = Wire(target).open(), Wire(source).open()

        def lag() -> int:
            return there.stats("hot")["committed_chunk_id"] - here.stats("hot").get(
                "last_chunk_id", 0
            )

        wait_for(lambda: lag() < 1000, 600, pause=0.05)
        print(f"The import caught up in {time.monotonic() - began:.1f} s.")

        began = time.monotonic()
        is_stopped.set()
        publishing.join()
        copy.send_signal(signal.SIGINT)
        assert copy.wait() == 0
        last = publish(here.publishing("hot", name="writer"), 1)
        print(f"Publishers were stopped for {time.monotonic() - began:.2f} s.")
        behind = last - seen[-1]
        consume(target, here.number(wire.QUERY_OFFSET, "hot", "slow")[1], last, seen)
        assert seen == list(range(1, last + 1))
        print(f"A consumer that was {behind:,} messages behind skipped and repeated none.")


def main() -> None:
    parts = {part.__name__: part for part in (capped, share, migrate)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--gigabytes", type=float, default=1, help="of history")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[flags.part](Path(scratch), flags.gigabytes)


if __name__ == "__main__":
    main()
