"""Quiet tenants' wait behind two noisy ones, over HTTP, under `fair` and under `shared`."""

import json
import random
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from harness.node import Node
from harness.sqs import Sqs

WORKERS = 16
NOISE = {"flood": (10_000, 0.05), "slow": (2_000, 0.5)}
QUIET_TENANTS, QUIET_RATE, QUIET_JOB = 50, 40, 0.02
SECONDS = 40


def job(tenant: str, seconds: float) -> tuple[str, str]:
    return tenant, json.dumps([tenant, seconds, time.monotonic()])


def run(node: Node, isolation: str) -> str:
    sqs, rng = Sqs(node.sqs_address), random.Random(1)
    sqs.call("CreateQueue", QueueName=isolation, tags={"fairtail:isolation": isolation})
    backlog = [job(tenant, cost) for tenant, (count, cost) in NOISE.items() for _ in range(count)]
    rng.shuffle(backlog)
    sqs.send(isolation, backlog)

    waits: list[float] = []
    spans: list[tuple[str, float, float]] = []
    done = threading.Event()

    def work() -> None:
        worker = Sqs(node.sqs_address)
        while not done.is_set():
            for message in worker.receive(isolation, 1, WaitTimeSeconds=1):
                started = time.monotonic()
                tenant, seconds, sent = json.loads(message["Body"])
                time.sleep(seconds)
                worker.delete(isolation, [message])
                spans.append((tenant, started, time.monotonic()))
                if tenant not in NOISE:
                    waits.append(started - sent)

    workers = [threading.Thread(target=work) for _ in range(WORKERS)]
    due = start = time.monotonic()
    for worker in workers:
        worker.start()
    sent = 0
    while (due := due + rng.expovariate(QUIET_RATE)) < start + SECONDS:
        time.sleep(max(0, due - time.monotonic()))
        sqs.send(isolation, [job(f"quiet-{rng.randrange(QUIET_TENANTS)}", QUIET_JOB)])
        sent += 1
    while len(waits) < sent:
        time.sleep(0.1)
    done.set()
    for worker in workers:
        worker.join()

    worked: Counter[str] = Counter()
    for tenant, started, ended in spans:
        worked[tenant] += int(1000 * max(0, min(ended, start + SECONDS) - started))
    waits.sort()
    p50, p99 = (1000 * waits[len(waits) * percent // 100] for percent in (50, 99))
    flood, slow = worked["flood"] / 1000, worked["slow"] / 1000
    return (
        f"| `{isolation}` | {sent} | {p50:,.0f} ms | {p99:,.0f} ms | {flood:.0f} s | {slow:.0f} s |"
    )


def main() -> None:
    print("| isolation | quiet jobs | p50 wait | p99 wait | 50 ms tenant | 500 ms tenant |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, Node(Path(scratch)) as node:
        for isolation in ("fair", "shared"):
            print(run(node, isolation), flush=True)


if __name__ == "__main__":
    main()
