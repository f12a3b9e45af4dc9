"""How long work on one very large queue delays the other queues of its driver."""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from urllib.request import urlopen

from harness.load import report_of, start_bench
from harness.node import Node
from harness.sqs import Sqs

TARGET_MS = 50
# Queues take the drivers in turn, and there are at most eight. So one of these shares a driver with
# the large queue, and on two cores all do.
PROBES = [f"probe-{n}" for n in range(8)]
# Long enough for the work that goes on after a request has been answered.
AFTERMATH_SECONDS = 5
PADDING = "x" * 100_000


def fill(node: Node, queue: str, messages: int, tenants: int) -> None:
    flags = {"messages": messages, "tenants": tenants, "size": 24}
    report_of(start_bench("queue", queue, "--mode=send", server=node.sqs_address, **flags))


def report(node: Node, name: str, event: Callable[[Sqs], object]) -> None:
    """Sends to the probe queues, one message at a time, during an event and for a while after."""

    def run_event() -> None:
        event(Sqs(node.sqs_address))
        time.sleep(AFTERMATH_SECONDS)

    sqs, queues, delays = Sqs(node.sqs_address), cycle(PROBES), []
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_event)
        while not running.done():
            began = time.monotonic()
            sqs.call("SendMessage", QueueUrl=next(queues), MessageBody="probe")
            delays.append(1000 * (time.monotonic() - began))
            time.sleep(0.001)
        running.result()
    delays.sort()
    verdict = "" if delays[-1] < TARGET_MS else ": **missed**"
    p99 = delays[len(delays) * 99 // 100]
    print(f"| {name} | {p99:.1f} ms | {delays[-1]:.1f} ms | {TARGET_MS} ms{verdict} |", flush=True)


def tag(key: str, value: str) -> Callable[[Sqs], object]:
    return lambda sqs: sqs.call("TagQueue", QueueUrl="large", Tags={f"fairtail:{key}": value})


def snapshot(node: Node, queue: str) -> Callable[[Sqs], object]:
    """Adds bytes to the queue until it has saved a snapshot that was captured meanwhile."""

    def largest_snapshot() -> tuple[int, int]:
        files = [path.stat() for path in node.data.glob("logs/**/snapshot")]
        return max((file.st_size, file.st_mtime_ns) for file in files)

    def pad(sqs: Sqs) -> None:
        tenant = sqs.receive(queue, 1, VisibilityTimeout=0, AttributeNames=["MessageGroupId"])
        members = {"MessageGroupId": tenant[0]["Attributes"]["MessageGroupId"]}
        # The first to be saved may have been captured earlier.
        for _ in range(2):
            before = largest_snapshot()
            while largest_snapshot() == before:
                if queue.endswith(".fifo"):
                    members["MessageDeduplicationId"] = str(time.monotonic_ns())
                sqs.call("SendMessage", QueueUrl=queue, MessageBody=PADDING, **members)

    return pad


def scrape(node: Node) -> None:
    with urlopen(f"{node.admin_url}/metrics", timeout=60) as page:
        page.read()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=1_000_000)
    parser.add_argument("--ids", type=int, default=4_900_000, help="in the FIFO queue's window")
    parser.add_argument(
        "--durability", default="os", help="with fsync, the disk's delays count too"
    )
    args = parser.parse_args()
    flag = f"--durability={args.durability}"
    with tempfile.TemporaryDirectory() as scratch, Node(Path(scratch), flag) as node:
        for queue in PROBES:
            Sqs(node.sqs_address).call("CreateQueue", QueueName=queue)
        fill(node, "large", args.tenants, args.tenants)
        print(f"One queue has {args.tenants:,} tenants, and a FIFO queue {args.ids:,} ids.\n")
        print("| event | another queue's send, p99 | longest | target |\n|---|---|---|---|")
        report(node, "none", lambda _: None)
        report(node, "one tenant's weight changes", tag("weight:t7", "3"))
        report(node, "every tenant's weight changes", tag("weight", "2"))
        report(node, "the isolation mode changes", tag("isolation", "shuffle"))
        report(node, "a scrape", lambda _: scrape(node))
        report(node, "a snapshot", snapshot(node, "large"))
        report(node, "a purge", lambda sqs: sqs.call("PurgeQueue", QueueUrl="large"))
        fill(node, "large.fifo", args.ids, 1000)
        report(node, "the FIFO queue's snapshot", snapshot(node, "large.fifo"))


if __name__ == "__main__":
    main()
