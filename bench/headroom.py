"""Headroom over HTTP, for each shape of consumer; then weights, and jobs that always time out."""

import base64
import contextlib
import functools
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from harness.node import Node
from harness.process import DUMMY_KEYS, ROOT, wait_for
from harness.sqs import Sqs

WORKERS = 16
NOISY_JOBS, NOISY_JOB = 1000, 2.0
QUIET_TENANTS, QUIET_RATE, QUIET_JOB = 50, 40, 0.02
# Every worker starts with a batch of slow jobs, before their tenant can be known as noisy.
WARM_UP, SECONDS = 25, 60
VISIBILITY = 60


class Job(NamedTuple):
    tenant: str
    sent: float
    started: float
    seconds: float


Fleet = Callable[[Node, str, list[Job]], contextlib.AbstractContextManager[None]]


def threads(most: int, timeout: int = VISIBILITY) -> Fleet:
    """A worker runs its batch one job after another, and drops a job at its timeout."""

    @contextlib.contextmanager
    def fleet(node: Node, queue: str, jobs: list[Job]) -> Iterator[None]:
        done = threading.Event()

        def work() -> None:
            sqs = Sqs(node.sqs_address)
            while not done.is_set():
                for message in sqs.receive(
                    queue, most, WaitTimeSeconds=5, VisibilityTimeout=timeout
                ):
                    tenant, seconds, sent = json.loads(message["Body"])
                    jobs.append(Job(tenant, sent, time.monotonic(), min(seconds, timeout)))
                    time.sleep(min(seconds, timeout))
                    if seconds < timeout:
                        sqs.delete(queue, [message])

        with ThreadPoolExecutor(WORKERS) as pool:
            workers = [pool.submit(work) for _ in range(WORKERS)]
            try:
                yield
            finally:
                done.set()
        for worker in workers:
            worker.result()

    return fleet


@contextlib.contextmanager
def celery(node: Node, queue: str, jobs: list[Job], tuned: str = "") -> Iterator[None]:
    """The tests install it."""
    runs = node.log.with_name(f"{queue}.runs")
    runs.touch()
    own = {"SQS_ADDRESS": node.sqs_address, "QUEUE": queue, "RUNS": str(runs), "TUNED": tuned}
    env = os.environ | DUMMY_KEYS | own | {"PYTHONWARNINGS": "ignore"}
    command = [str(ROOT / "target/celery/bin/celery"), "--app=bench.celery_jobs", "--quiet"]
    with subprocess.Popen([*command, "worker", f"-c{WORKERS}"], cwd=ROOT, env=env) as worker:
        try:
            wait_for(runs.read_text, 120, 0.1)
            yield
        finally:
            worker.terminate()
    for tenant, *times in map(str.split, runs.read_text().splitlines()):
        jobs.append(Job(tenant, *map(float, times)))


tuned_celery = functools.partial(celery, tuned="yes")


def message(fleet: Fleet, queue: str, tenant: str, seconds: float) -> tuple[str, str]:
    arguments, task = [tenant, seconds, time.monotonic()], str(uuid.uuid4())
    if fleet not in (celery, tuned_celery):
        return tenant, json.dumps(arguments)
    envelope = {
        "body": json.dumps([arguments, {}, {}]),
        "content-type": "application/json",
        "content-encoding": "utf-8",
        "headers": {"lang": "py", "task": "job", "id": task},
        "properties": {
            "delivery_info": {"exchange": "", "routing_key": queue},
            "delivery_tag": task,
        },
    }
    return tenant, base64.b64encode(json.dumps(envelope).encode()).decode()


def run(node: Node, fleet: Fleet, tags: dict[str, str], noisy: dict[str, float], rate: int) -> str:
    sqs, rng, queue = Sqs(node.sqs_address), random.Random(1), uuid.uuid4().hex
    sqs.call("CreateQueue", QueueName=queue, tags={f"fairtail:{k}": v for k, v in tags.items()})
    sqs.call(
        "SetQueueAttributes", QueueUrl=queue, Attributes={"VisibilityTimeout": str(VISIBILITY)}
    )
    for tenant, seconds in noisy.items():
        count = max(NOISY_JOBS, int(NOISY_JOBS * NOISY_JOB / seconds))
        sqs.send(queue, [message(fleet, queue, tenant, seconds) for _ in range(count)])
    jobs: list[Job] = []
    sent = 0
    with fleet(node, queue, jobs):
        due = time.monotonic()
        start, end = due + WARM_UP, due + WARM_UP + SECONDS
        while rate and (due := due + rng.expovariate(rate)) < end:
            time.sleep(max(0, due - time.monotonic()))
            sqs.send(
                queue, [message(fleet, queue, f"quiet-{rng.randrange(QUIET_TENANTS)}", QUIET_JOB)]
            )
            sent += 1
        # A batch of slow jobs can hold the last quiet ones up for this long.
        time.sleep(max(0, end - time.monotonic()) + 10 * NOISY_JOB + 2)

    quiet = [job for job in jobs if job.tenant not in noisy]
    waits = sorted(1000 * (job.started - job.sent) for job in quiet if job.sent >= start)
    waits += [float("inf")] * (sent - len(quiet))
    percentiles = [f"{waits[len(waits) * p // 100]:,.0f}" if waits else "" for p in (50, 90, 99)]

    def share(tenant: str) -> str:
        spans = ((job.started, job.started + job.seconds) for job in jobs if job.tenant == tenant)
        worked = sum(max(0, min(until, end) - max(since, start)) for since, until in spans)
        return f"{worked / SECONDS / WORKERS:.1%}"

    return " | ".join([*percentiles, ", ".join(map(share, noisy))])


def main() -> None:
    """Runs the cases whose names hold the argument, if there is one."""
    one, off = {"noisy": NOISY_JOB}, {"headroom": "off"}
    cases: dict[str, tuple[Fleet, dict[str, str], dict[str, float], int]] = {}
    shapes: dict[str, Fleet] = {
        "single": threads(1),
        "batch": threads(10),
        "Celery as installed": celery,
        "Celery, tuned": tuned_celery,
    }
    for shape, fleet in shapes.items():
        cases[f"{shape}, headroom off"] = fleet, off, one, QUIET_RATE
        cases[f"{shape}, headroom"] = fleet, {}, one, QUIET_RATE
        cases[f"{shape}, no quiet traffic"] = fleet, {}, one, 0
    weights = {"weight:gold": "3"}
    cases["weights 3 and 1"] = threads(1), weights, {"gold": 0.5, "plain": 2}, QUIET_RATE
    cases["timing out, and not"] = threads(1, 3), {}, {"stuck": 99, "plain": 0.5}, QUIET_RATE
    chosen = {name: case for name, case in cases.items() if "".join(sys.argv[1:]) in name}

    print("| case | quiet wait p50, ms | p90 | p99 | noisy tenants' part of the fleet |")
    print("|---|---|---|---|---|")
    # The workers mostly sleep, so a few cases can run at once, each on its own queue.
    with (
        tempfile.TemporaryDirectory() as scratch,
        Node(Path(scratch)) as node,
        ThreadPoolExecutor(4) as pool,
    ):
        for name, row in zip(
            chosen, pool.map(lambda case: run(node, *case), chosen.values()), strict=True
        ):
            print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
