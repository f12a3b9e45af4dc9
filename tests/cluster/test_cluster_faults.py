"""Real processes under load are killed, paused, cut off and wiped, and their clients' history is
checked. FAIRTAIL_FAULT_SEEDS, such as `1,2,3`, asks for other runs."""

import os
import random
import shutil
import time

import pytest

from harness.cluster import Cluster
from harness.faults import FAULTS
from harness.history import History, Write
from harness.node import Node
from harness.process import wait_for
from harness.relay import Relay
from harness.stores import Proxy, s3_at
from harness.wire import Wire
from harness.workload import Workload

SEEDS = [int(seed) for seed in os.environ.get("FAIRTAIL_FAULT_SEEDS", "1,2").split(",")]


@pytest.mark.parametrize("seed", SEEDS)
def test_faults_lose_nothing_and_undo_nothing(tmp_path, minio, name, seed):
    """Even seeds have five nodes and no fsync."""
    chance = random.Random(seed)
    flags = [
        "--upload-interval=1s",
        "--local-cache=0",
        f"--durability={'fsync' if seed % 2 else 'os'}",
    ]
    with (
        Proxy(minio.address) as proxy,
        Relay() as relay,
        Cluster(
            tmp_path, *flags, store=f"s3://bucket/{name}", env=s3_at(proxy.address), relay=relay
        ) as cluster,
    ):
        cluster.grow(3 if seed % 2 else 5)
        with Workload(cluster, queues=3, streams=3, seed=seed, pace=0.02, timeout=3) as workload:
            for fault in chance.sample(FAULTS, len(FAULTS)):
                workload.await_progress()
                victim = chance.choice(cluster.nodes)
                print(fault.__name__, victim.address)
                for _ in fault(cluster, victim, proxy):
                    time.sleep(chance.uniform(0.5, 4))
            workload.await_progress()
        cluster.settle()
        history = workload.finish()
        assert history.faults() == {}
        assert len(history.acknowledged) > 2000 and len(history.deleted) > 500

        for node in cluster.nodes:
            assert node.stop() == 0
        flags = [f"--object-store={cluster.store}", "--restore"]
        with Node(tmp_path / "restored", *flags, env=cluster.env) as restored:
            for stream, bodies in history.final.items():
                _, found = Wire(restored).open().read_until(stream, bodies[-1].encode())
                assert [body.decode() for body in found] == bodies


def test_the_checker_catches_disks_that_forget(tmp_path):
    """Every node's disk goes back in time, as if it had only pretended to sync."""
    with Cluster(tmp_path) as cluster:
        workload = Workload(cluster.grow(3), queues=1, streams=1)

        def restart_after(action):
            for node in cluster.nodes:
                node.kill()
            for node in cluster.nodes:
                action(node.data, node.data.with_name("copy"))
            cluster.start_all()

        with workload:
            workload.await_progress()
        backlog = workload._try("queue-0", "backlog")
        with workload._sqs(cluster.nodes[0]) as sqs:
            sqs.send("queue-0", [("tenant", write.body) for write in backlog])
        restart_after(shutil.copytree)
        with workload:
            wait_for(lambda: backlog[0].body in dict(workload.history.deleted))
            for _ in range(3):
                workload.await_progress()
        restart_after(lambda data, copy: (shutil.rmtree(data), copy.rename(data)))
        with workload:
            workload.await_progress()
        assert workload.finish().faults().keys() >= {
            "acknowledged write lost",
            "two values at an offset",
            "uncommitted read",
            "acknowledged delete undone",
        }


def test_the_checker_catches_what_a_forgetful_disk_would_not_show():
    first, second = Write("s", "client", 1), Write("s", "client", 2)

    def faults(*bodies):
        acknowledged = {first: 0, second: 0}
        return list(History([first, second], acknowledged, final={"s": list(bodies)}).faults())

    assert faults(first.body, second.body) == []
    assert faults(second.body, first.body) == ["out of order"]
    assert faults(first.body, first.body, second.body) == ["stored twice"]
    assert faults(first.body, second.body, "s/other/9") == ["never written"]
