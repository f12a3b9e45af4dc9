"""Real nodes lose all that they had not synced. FAIRTAIL_POWER_SEEDS, such as `1,2,3`, asks for
other runs, and FAIRTAIL_POWER_CUTS for longer ones."""

import contextlib
import itertools
import os
import threading
import time

import pytest

from harness import wire
from harness.buckets import Directory
from harness.cluster import Cluster
from harness.integrity import complaints, verify
from harness.node import Node
from harness.power import Power
from harness.process import wait_for
from harness.skips import unavailable
from harness.sqs import Sqs
from harness.stores import Unavailable
from harness.wire import Wire
from harness.workload import FAILURES, Workload

SEEDS = [int(seed) for seed in os.environ.get("FAIRTAIL_POWER_SEEDS", "1").split(",")]
CUTS = int(os.environ.get("FAIRTAIL_POWER_CUTS", "3"))
BUSY_TIERS = ["--upload-interval=30ms", "--local-cache=0"]


@pytest.fixture
def wired(tmp_path):
    """Gives nodes that are not started yet, with their power and their store."""
    with contextlib.ExitStack() as clusters:

        def wired(seed, *flags, skips_sync=lambda _: False):
            try:
                power = Power(tmp_path / str(seed), seed, skips_sync)
            except Unavailable as reason:
                unavailable(str(reason))
            store = Directory(power.root / "nas" / "store")
            store.path.parent.mkdir()
            cluster = Cluster(power.root, *flags, store=store.url, env=power.env)
            return clusters.enter_context(cluster), power, store

        yield wired


class Churn:
    """Creates and deletes queues, and remembers what it was told."""

    def __init__(self, cluster):
        self.cluster, self.made, self.gone = cluster, set(), set()
        self.stopping, self.thread = threading.Event(), threading.Thread(target=self.run)

    def run(self):
        for n in itertools.takewhile(lambda _: not self.stopping.wait(0.05), itertools.count()):
            sqs = Sqs(self.cluster.nodes[n % len(self.cluster.nodes)].sqs_address, 5)
            with contextlib.suppress(*FAILURES), contextlib.closing(sqs.connection):
                sqs.call("CreateQueue", QueueName=f"churn-{n}")
                sqs.send(f"churn-{n}", [("tenant", f"churn-{n}")])
                self.made.add(f"churn-{n}")
                if len(self.made) > 2:
                    self.made.remove(doomed := min(self.made))
                    sqs.call("DeleteQueue", QueueUrl=doomed)
                    self.gone.add(doomed)

    def __enter__(self):
        self.thread.start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.thread.join()

    def check(self):
        sqs = Sqs(self.cluster.nodes[0].sqs_address)
        listed = {url.rpartition("/")[2] for url in sqs.call("ListQueues")["QueueUrls"]}
        assert self.gone and not listed & self.gone
        for name in self.made:
            assert [message["Body"] for message in sqs.receive(name, WaitTimeSeconds=20)] == [name]


def damage_seen_by(cluster):
    """On the disks. A repair would hide a missing sync, so to need one is a fault too."""
    lines = (line for node in cluster.nodes for line in node.log.read_text().splitlines())
    signs = ("is damaged at", "cannot open", "log has stopped", "repaired a damaged segment")
    return [line for line in lines if any(sign in line for sign in signs)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("count, durability", [(1, "fsync"), (3, "fsync"), (3, "os")])
def test_power_cuts_lose_nothing_acknowledged(wired, seed, count, durability):
    """Under `fsync` every machine goes down at once, the store's too. Under `os`, one at a time."""
    cluster, power, store = wired(seed, *BUSY_TIERS, f"--durability={durability}")
    workload = Workload(cluster.grow(count), queues=1, streams=1, seed=seed, timeout=3)
    with workload, Churn(cluster) as churn:
        for n in range(CUTS):
            workload.await_progress()
            time.sleep(power.chance.uniform(0, 0.2))
            assert damage_seen_by(cluster) == []
            if durability == "os":
                # Till the last victim has caught up, another cut could take a majority.
                workload.await_progress()
                wait_for(lambda: cluster.status()["catching-up-total"] == 0, pause=0.02)
                power.cut([power.chance.choice(cluster.nodes)])
            else:
                if n % 3 == 2:
                    # What a killed process left unsynced must not be built upon.
                    power.kill(cluster.nodes)
                    cluster.start_all()
                power.cut(cluster.nodes, store.path)
            cluster.start_all()
        workload.await_progress()
        wait_for(lambda: churn.gone)
    history = workload.finish()
    assert history.faults() == {} and history.deleted
    churn.check()
    assert damage_seen_by(cluster) == []
    for node in cluster.nodes:
        node.stop()
    assert verify(store).returncode == 0


def alone(cluster, *flags):
    """A node with the cluster's store and power, and no cluster port."""
    flags = [f"--object-store={cluster.store}", *cluster.flags, *flags]
    cluster.nodes.append(Node(cluster.directory / "node", *flags, env=cluster.env))
    return cluster.nodes[0].start()


def stored_in(node, stream):
    client = Wire(node).open().publishing(stream)
    client.publish([b"end"])
    return client.read_until(stream, b"end")[1][:-1]


SYNCS = {
    "none": lambda path: False,
    "segment": lambda path: path.suffix == ".segment",
    "directory of a log": lambda path: path.parent.match("data/logs"),
    "directory of logs": lambda path: path.match("data/logs"),
    "vote": lambda path: path.name == "vote.new",
    "snapshot": lambda path: path.name == "snapshot.new",
    "object": lambda path: ".fragment#" in path.name,
}


@pytest.mark.parametrize("skipped", SYNCS)
def test_a_power_cut_shows_each_kind_of_sync_that_is_left_out(wired, skipped):
    cluster, power, store = wired(0, *BUSY_TIERS, skips_sync=SYNCS[skipped])
    node, sent = alone(cluster), [b"uploaded" * 1000, b"in the tail" * 1000]

    def survives(stream):
        before = set(store.fragments(8000))
        client = Wire(node).open().publishing(stream)
        client.publish(sent[:1])
        wait_for(lambda: set(store.fragments(8000)) - before)
        client.publish(sent[1:])
        power.cut([node], store.path)
        with contextlib.suppress(AssertionError, *FAILURES):
            node.start()
            is_sound = not damage_seen_by(cluster) and verify(store).returncode == 0
            return is_sound and stored_in(node, stream) == sent

    # A cut keeps some of what was not synced, so one may show nothing.
    cuts = 3 if skipped == "none" else 60
    assert all(survives(f"s{n}") for n in range(cuts)) == (skipped == "none")


def test_a_failed_sync_is_not_acknowledged_and_not_built_upon(wired):
    """The next process reads the lost pages from the cache, and its own sync succeeds."""
    cluster, power, _ = wired(0, "--upload-interval=1h")
    client = Wire(node := alone(cluster)).open().publishing("s")
    client.publish([b"before"])
    power.fail("sync", 1, under=node.data / "logs" / "0000000001")
    # This is too large for the journal.
    for body in b"lost" * 50_000, b"refused":
        client.send(wire.publish_frame([body]))
        client.expect(wire.PUBLISH_ERROR)
    assert wire.CONFIRM not in dict(client.skipped)
    power.kill([node])
    Wire(node.start()).open().publishing("s").publish([b"after"])
    power.cut([node])
    assert stored_in(node.start(), "s") == [b"before", b"lost" * 50_000, b"after"]


def test_a_failed_sync_of_the_journal_stops_no_log_and_loses_nothing(wired):
    cluster, power, _ = wired(0, "--upload-interval=1h")
    client = Wire(node := alone(cluster)).open().publishing("s")
    sent = [b"before", b"during" * 1000, b"after"]
    client.publish(sent[:1])
    power.fail("sync", 1, under=node.data / "journal")
    for body in sent[1:]:
        client.publish([body])
    assert power.has_failed() and node.has_logged("the journal has failed")
    power.cut([node])
    assert stored_in(node.start(), "s") == sent


@pytest.mark.parametrize("skipped", ["data/journal", "data/journal/*"])
def test_a_power_cut_shows_a_sync_of_the_journal_that_is_left_out(wired, skipped):
    cluster, power, _ = wired(0, "--upload-interval=1h", skips_sync=lambda at: at.match(skipped))
    node = alone(cluster)

    def survives(stream):
        Wire(node).open().publishing(stream).publish([b"journaled" * 1000])
        power.cut([node])
        with contextlib.suppress(AssertionError, *FAILURES):
            return stored_in(node.start(), stream) == [b"journaled" * 1000]

    assert not all(survives(f"s{n}") for n in range(60))


@pytest.mark.timeout(900)
def test_a_full_disk_at_any_write_loses_nothing_and_needs_no_restart(wired):
    """FAIRTAIL_POWER_STRIDE=1 tries every write of a queue's life."""
    cluster, power, store = wired(0, *BUSY_TIERS)
    sqs = Sqs((node := alone(cluster)).sqs_address)

    def insist(call, *arguments, **members):
        def attempt():
            with contextlib.suppress(RuntimeError):
                return [call(*arguments, **members)]

        return wait_for(attempt, pause=0.02)[0]

    queues = []
    for write in itertools.count(1, int(os.environ.get("FAIRTAIL_POWER_STRIDE", "7"))):
        before, queue = set(store.fragments(8000)), f"q{write}"
        power.fail("write", write)
        insist(sqs.call, "CreateQueue", QueueName=queue)
        insist(sqs.send, queue, [("tenant", queue * 5000)])
        queues.append(queue)
        wait_for(lambda: set(store.fragments(8000)) - before)  # noqa: B023
        if not power.has_failed():
            break
    power.fail("write", 0)
    assert len(queues) > 2 and "No space left" in complaints(node)
    power.cut([node], store.path)
    sqs = Sqs(node.start().sqs_address)
    for queue in queues:
        assert {m["Body"] for m in sqs.receive(queue, WaitTimeSeconds=20)} == {queue * 5000}
