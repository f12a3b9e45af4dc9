"""What many logs cost: store writes, a member's restart, and memory. And what churn leaves."""

import argparse
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench.callers import CALLERS, in_parallel
from harness import wire
from harness.buckets import Directory
from harness.cluster import Cluster
from harness.load import report_of, start_bench
from harness.logins import exchange
from harness.node import Node, SmallDiskNode
from harness.process import bytes_under, memory_megabytes, wait_for
from harness.sqs import Sqs
from harness.wire import Wire

MILLION = 1_000_000
# The default, in seconds.
UPLOAD_INTERVAL = 10
DOLLARS_PER_MILLION = {"write": 5, "list": 5, "read": 0.4}


def requests(node: Node) -> dict[str, float]:
    lines = exchange(node.admin_url, "GET", "/metrics").text.splitlines()
    return {
        action: sum(
            float(line.split()[-1]) for line in lines if f'total{{action="{action}"' in line
        )
        for action in DOLLARS_PER_MILLION
    }


def slow_streams(scratch: Path, count: int) -> None:
    """Each stream gets a message in each interval."""
    intervals = 6
    with Node(scratch, Directory(scratch / "store").flag, f"--max-logs={count}") as node:

        def publisher(first: int) -> tuple[Wire, int]:
            client, streams = Wire(node).open(), range(first, min(first + 250, count))
            for n in streams:
                client.create(f"s{n}")
                client.declare(f"s{n}", publisher=n - first)
            return client, len(streams)

        def publish_for(intervals: int) -> None:
            for _ in range(intervals):
                began = time.monotonic()
                for client, streams in publishers:
                    for n in range(streams):
                        client.send(wire.publish_frame([b"x" * 100], publisher=n))
                    client.confirms(streams)
                time.sleep(max(0, began + UPLOAD_INTERVAL - time.monotonic()))

        with ThreadPoolExecutor(CALLERS) as pool:
            publishers = list(pool.map(publisher, range(0, count, 250)))
        publish_for(2)
        before = requests(node)
        publish_for(intervals)
        made = {action: (n - before[action]) / intervals for action, n in requests(node).items()}
    cost = sum(made[action] * price for action, price in DOLLARS_PER_MILLION.items()) / MILLION
    daily = cost * 86_400 / UPLOAD_INTERVAL
    print(f"{count:,} slow streams: {made['write']:.1f} writes an interval, ${daily:.2f} a day")


def restart(scratch: Path, count: int) -> None:
    """One queue gets a send every few milliseconds, through a node that stays."""
    with Cluster(scratch, f"--max-logs={count + 1}") as cluster:
        stays, restarted, _ = cluster.grow(3).nodes
        in_parallel(count, stays, lambda sqs, n: sqs.call("CreateQueue", QueueName=f"q{n}"))
        in_parallel(count, stays, lambda sqs, n: sqs.send(f"q{n}", [("tenant", "waiting")]))
        (sqs := Sqs(stays.sqs_address)).call("CreateQueue", QueueName="probe")
        cluster.settle(300)

        def stop_and_start() -> list[float]:
            began = time.monotonic()
            restarted.process.terminate()
            assert restarted.process.wait(300) == 0
            stopped = time.monotonic()
            restarted.start()
            wait_for(
                lambda: exchange(restarted.admin_url, "GET", "/readyz").status == 200, 300, 0.2
            )
            ready = time.monotonic()

            def is_balanced() -> bool:
                return bool(
                    min(n["leaders"] for n in cluster.status()["nodes"]) >= 0.95 * count / 3
                )

            wait_for(is_balanced, 300, 0.5)
            return [stopped - began, ready - stopped, time.monotonic() - stopped]

        longest, failures = 0.0, 0
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(stop_and_start)
            while not running.done():
                began = time.monotonic()
                response, _ = sqs.post("SendMessage", b'{"QueueUrl":"probe","MessageBody":"b"}')
                longest = max(longest, time.monotonic() - began)
                failures += response.status != 200
                time.sleep(0.005)
        stop, ready, balanced = running.result()
    print(f"{count:,} queues: the longest send took {longest:.2f} s, and {failures} failed")
    print(f"  stopped in {stop:.1f} s; then ready in {ready:.1f} s, balanced in {balanced:.1f} s")


def churn(scratch: Path, _: int) -> None:
    def cycle(node: Node, megabytes: int) -> int:
        """Returns the most that was on disk meanwhile."""
        load = start_bench("queue", "q", server=node.sqs_address, messages=1000 * megabytes)
        peak = 0
        while load.poll() is None:
            peak = max(peak, bytes_under(node.data))
            time.sleep(0.1)
        report_of(load)
        return peak

    store = Directory(scratch / "store")
    with Node(scratch / "up", store.flag) as node:
        peak = cycle(node, 400)
        time.sleep(2 * UPLOAD_INTERVAL)
        print(f"400 MB through an empty queue: {requests(node)['write']:.0f} writes to the store")
        (store.path / "claims").rename(store.path / "elsewhere")
        outage = cycle(node, 400)
        print(f"  at most {peak / 1e6:.0f} MB on disk; {outage / 1e6:.0f} MB with the store down")
    with Node(scratch / "alone") as node:
        (sqs := Sqs(node.sqs_address)).call("CreateQueue", QueueName="q")
        for _ in range(60):
            sqs.send("q", [("tenant", "old")])
            sqs.receive("q", VisibilityTimeout=3600)
            cycle(node, 10)
        left = bytes_under(node.data)
        print(f"60 old messages among 600 MB, and no store: {left / 1e6:.0f} MB on disk")


def full_disk(scratch: Path, _: int) -> None:
    with SmallDiskNode(scratch, env={"PATH": os.environ["PATH"]}) as node:
        (sqs := Sqs(node.sqs_address)).call("CreateQueue", QueueName="q")

        def is_accepted() -> bool:
            body = b'{"QueueUrl":"q","MessageBody":"%0100000d"}' % 0
            return sqs.post("SendMessage", body)[0].status == 200

        while is_accepted():
            pass
        while messages := sqs.receive("q"):
            sqs.delete("q", messages)
        drained = time.monotonic()
        wait_for(is_accepted, 120)
        print(f"a full disk takes sends {time.monotonic() - drained:.2f} s after it is drained")


def memory(scratch: Path, _: int) -> None:
    def send(node: Node, tenants: int) -> None:
        flags = {"messages": MILLION, "tenants": tenants, "size": 100}
        report_of(start_bench("queue", "q", "--mode=send", server=node.sqs_address, **flags))

    def delayed(node: Node, sqs: Sqs) -> None:
        sqs.call("CreateQueue", QueueName="q", Attributes={"DelaySeconds": "900"})
        send(node, 1000)

    def dead_letters(node: Node, sqs: Sqs) -> None:
        sqs.call("CreateQueue", QueueName="dead")
        policy = (
            '{"deadLetterTargetArn":"arn:aws:sqs:us-east-1:000000000000:dead","maxReceiveCount":1}'
        )
        sqs.call("CreateQueue", QueueName="q", Attributes={"RedrivePolicy": policy})
        send(node, 1000)

        def drain(sqs: Sqs, _: int) -> None:
            names = ["ApproximateNumberOfMessages"]
            while (
                int(
                    sqs.call("GetQueueAttributes", QueueUrl="dead", AttributeNames=names)[
                        "Attributes"
                    ][names[0]]
                )
                < MILLION
            ):
                for _ in range(20):
                    sqs.receive("q", VisibilityTimeout=0)

        in_parallel(CALLERS, node, drain)

    def tenants(node: Node, _: Sqs) -> None:
        send(node, MILLION)

    def has_trimmed_cache(node: Node) -> bool:
        return node.metric('block_cache_bytes{share="blocks"}') < 1_000_000

    for fill in delayed, dead_letters, tenants:
        with Node(scratch / fill.__name__, "--durability=os") as node:
            before = memory_megabytes(node.process.pid)
            fill(node, Sqs(node.sqs_address))
            at_first = memory_megabytes(node.process.pid) - before
            # The block cache holds the bodies that were read, and is trimmed once a minute.
            wait_for(partial(has_trimmed_cache, node), 180, pause=1)
            # jemalloc returns free pages gradually, over about 20 s.
            time.sleep(30)
            at_rest = memory_megabytes(node.process.pid) - before
        what = fill.__name__.replace("_", " ")
        print(
            f"a million {what}: {at_rest:.0f} MB more than an empty node; at first {at_first:.0f}"
        )


def creates(scratch: Path, count: int) -> None:
    def create_and_delete(sqs: Sqs, n: int) -> None:
        sqs.call("CreateQueue", QueueName=f"q{tenth}-{n}")
        sqs.call("DeleteQueue", QueueUrl=f"q{tenth}-{n}")

    with Node(scratch) as node:
        seen = []
        for tenth in range(10):  # noqa: B007
            in_parallel(count // 10, node, create_and_delete)
            seen.append(memory_megabytes(node.process.pid))
    slope = statistics.linear_regression(range(5), seen[5:]).slope * 1e6 / (count // 10)
    print(f"{count:,} creates and deletes: MB after each tenth {[round(one) for one in seen]}")
    print(f"  {slope:.0f} B for each, in the second half")


def main() -> None:
    functions = slow_streams, restart, churn, full_disk, memory, creates
    parts = {part.__name__: part for part in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--count", type=int, default=10_000, help="of streams or queues")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[flags.part](Path(scratch), flags.count)


if __name__ == "__main__":
    main()
