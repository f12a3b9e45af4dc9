"""Drains a backlog ten times the local cache from MinIO, while quiet tenants go on sending."""

import random
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from harness.node import Node
from harness.process import bytes_under, wait_for
from harness.sqs import Sqs
from harness.stores import MinIO, Proxy, s3_at

TENANTS, EACH, SIZE = 1000, 320, 2000
CACHE = TENANTS * EACH * SIZE // 10
WORKERS, QUIET_RATE = 16, 40


def drain(node: Node) -> tuple[list[str], list[float]]:
    """The backlog's tenants in the order served, and the quiet tenants' waits."""
    served: list[str] = []
    waits: list[float] = []

    def work() -> None:
        sqs = Sqs(node.sqs_address)
        while len(served) < TENANTS * EACH:
            if messages := sqs.receive("q", WaitTimeSeconds=1):
                for kind, text, _ in (message["Body"].split(" ", 2) for message in messages):
                    if kind == "quiet":
                        waits.append(time.monotonic() - float(text))
                    else:
                        served.append(text)
                sqs.delete("q", messages)

    workers = [threading.Thread(target=work) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    sqs, rng = Sqs(node.sqs_address), random.Random(2)
    while any(worker.is_alive() for worker in workers):
        sqs.send("q", [(f"quiet-{rng.randrange(50)}", f"quiet {time.monotonic()} ")])
        time.sleep(rng.expovariate(QUIET_RATE))
    return served, sorted(waits)


def run(scratch: Path, proxy: Proxy, order: str) -> str:
    tenants = [f"tenant-{n}" for n in range(TENANTS)] * EACH
    if order == "random":
        random.Random(1).shuffle(tenants)
    flags = f"--object-store=s3://bucket/{order}", f"--local-cache={CACHE}"
    with Node(scratch / order, *flags, env=s3_at(proxy.address)) as node:
        sqs = Sqs(node.sqs_address)
        sqs.call("CreateQueue", QueueName="q")
        sqs.send("q", [(tenant, f"backlog {tenant} ".ljust(SIZE, "x")) for tenant in tenants])
        wait_for(lambda: bytes_under(node.data) < CACHE + 17_000_000, 300)
        node.restart()
        before, started = proxy.set(50), time.monotonic()
        served, waits = drain(node)
        seconds, after = time.monotonic() - started, proxy.set(50)
    read = (after["response_bytes"] - before["response_bytes"]) / (len(served) * SIZE)
    half = Counter(served[: len(served) // 2])
    shares = [half[tenant] for tenant in set(tenants)]
    requests, p99 = after["requests"] - before["requests"], 1000 * waits[len(waits) * 99 // 100]
    return (
        f"| {order} | {len(served) / seconds:,.0f} | {read:.2f}x | {requests:,}"
        f" | {min(shares)} to {max(shares)} | {p99:.0f} ms |"
    )


def main() -> None:
    print("| order sent | messages a second | read | requests | served halfway | quiet p99 wait |")
    print("|---|---|---|---|---|---|")
    with (
        tempfile.TemporaryDirectory() as scratch,
        MinIO(Path(scratch, "minio")) as minio,
        Proxy(minio.address, delay=50, rate=80) as proxy,
    ):
        for order in ("in-turn", "random"):
            print(run(Path(scratch), proxy, order), flush=True)


if __name__ == "__main__":
    main()
