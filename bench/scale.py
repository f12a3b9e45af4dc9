"""From three nodes to five under publishers and consumers, and what idle queues cost a cluster."""

import tempfile
import time
from pathlib import Path

from harness.buckets import Directory
from harness.cluster import Cluster
from harness.process import cpu_seconds, wait_for
from harness.sqs import Sqs
from harness.workload import Workload

IDLE_QUEUES = 1000
IDLE_SECONDS = 20


def leaders(cluster: Cluster) -> list[int]:
    return [node["leaders"] for node in cluster.status()["nodes"]]


def add_two(cluster: Cluster, logs: int) -> None:
    began = time.monotonic()
    cluster.add()
    cluster.add()
    wait_for(lambda: min(leaders(cluster)[3:]) >= 0.95 * logs / 5, 120, pause=0.05)
    print(f"  the new nodes led their share after {time.monotonic() - began:.1f} s")
    replicas = [node["replicas"] for node in cluster.settle()["nodes"]]
    print(f"  in the end: leaders {leaders(cluster)}, replicas {replicas}")


def busy(directory: Path) -> None:
    print("10 queues and 10 streams under load")
    with Cluster(directory) as cluster:
        with Workload(cluster.grow(3), queues=10, streams=10, pace=0.03) as workload:
            time.sleep(5)
            since = time.monotonic()
            add_two(cluster, 20)
            time.sleep(2)
            pause = workload.history.longest_pause(since, time.monotonic())
            print(f"  longest pause {pause:.2f} s, {len(workload.errors)} errors")
        history = workload.finish()
        print(f"  {len(history.acknowledged):,} acknowledged, faults {history.faults()}")


def percent_of_a_core(cluster: Cluster, seconds: float) -> list[str]:
    before = [cpu_seconds(node.process.pid) for node in cluster.running()]
    time.sleep(seconds)
    after = [cpu_seconds(node.process.pid) for node in cluster.running()]
    return [f"{100 * (b - a) / seconds:.1f}%" for a, b in zip(before, after, strict=True)]


def is_archived(store: Directory) -> bool:
    """A queue is idle only once it has a fragment of its own. Queues' logs are numbered from 1."""
    logs = {int(key.split("/")[1]) for key in store.fragments(0) if key.startswith("logs/")}
    return logs >= set(range(1, IDLE_QUEUES + 1))


def idle(directory: Path) -> None:
    print(f"{IDLE_QUEUES} idle queues with a message each")
    with Cluster(directory, "--upload-interval=1s") as cluster:
        sqs = Sqs(cluster.grow(3).nodes[1].sqs_address)

        def slowest_send() -> float:
            slowest = 0.0
            for n in range(IDLE_QUEUES):
                began = time.monotonic()
                sqs.send(f"q{n}", [("tenant", "waiting")])
                slowest = max(slowest, time.monotonic() - began)
            return slowest

        for n in range(IDLE_QUEUES):
            sqs.call("CreateQueue", QueueName=f"q{n}")
        slowest_send()
        wait_for(lambda: is_archived(Directory(directory / "store")), 600, pause=1)
        print(f"  CPU {percent_of_a_core(cluster, IDLE_SECONDS)}, leaders {leaders(cluster)}")
        cluster.nodes[0].kill()
        busy = percent_of_a_core(cluster, 5)
        print(f"  in the 5 s after a kill: CPU {busy}, leaders {leaders(cluster)}")
        print(f"  slowest of the next send to each: {1000 * slowest_send():.0f} ms")
        cluster.start_all()
        cluster.settle()
        time.sleep(5)
        add_two(cluster, IDLE_QUEUES)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        busy(Path(scratch, "busy"))
        idle(Path(scratch, "idle"))


if __name__ == "__main__":
    main()
