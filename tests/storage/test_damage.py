"""A flipped bit in each kind of file and object is repaired where a good copy exists, and named
where none does."""

import fcntl
import signal
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness import wire
from harness.buckets import Directory
from harness.clients import bodies
from harness.integrity import complaints, repair, verify
from harness.logins import cli
from harness.node import Node
from harness.process import bytes_under, wait_for
from harness.segments import flip, holding
from harness.sqs import Sqs
from harness.stream_data import BODIES, SMALL_SEGMENTS, fill, read
from harness.wire import Wire

SENT = BODIES[:9]
CATALOGUE, FIRST_LOG = "logs/0000000000", "logs/0000000001"


def assert_whole(node, sent=SENT):
    assert read(node, sent[-1]) == (0, sent)


def files_of(*directories):
    paths = (path for directory in directories for path in directory.rglob("*"))
    return {path: path.read_bytes() for path in paths if path.is_file()}


def test_a_segment_is_repaired_from_the_store_when_it_is_read(start, directory):
    fill(node := start(directory.flag), messages=SENT)
    node.restart()
    sound = {
        path: path.read_bytes() for path in (holding(node.data, SENT[n]) for n in (0, 2, 4, 6))
    }
    record, index, short, gone = sound
    flip(record, SENT[0])
    flip(index, at=-10)
    short.write_bytes(sound[short][:1000])
    gone.unlink()
    assert_whole(node)
    assert {path: path.read_bytes() for path in sound} == sound


def test_an_index_a_snapshot_and_a_vote_are_made_again_from_the_records_alone(start):
    fill(node := start(), messages=SENT)
    node.stop()
    for path, at, words in (
        (holding(node.data, SENT[2]), -10, "repaired a damaged segment"),
        (node.data / FIRST_LOG / "snapshot", 20, "the log runs again"),
        (node.data / FIRST_LOG / "vote", 9, "repaired a damaged vote"),
    ):
        spoilt = flip(path, at=at).read_bytes()
        node.start()
        wait_for(lambda: node.has_logged(words))  # noqa: B023
        assert_whole(node)
        assert path.read_bytes() != spoilt
        node.stop()


@pytest.mark.parametrize("stop", [Node.stop, Node.kill])
def test_every_snapshot_of_one_node_is_repaired_from_the_store(start, directory, stop):
    """The catalogue's too, with the segments that have to be replayed."""
    node = start(directory.flag, "--local-cache=0", "--upload-interval=50ms")
    fill(node, messages=SENT)
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="q")
    sqs.send("q", [("tenant", "deleted"), ("tenant", "kept")])
    sqs.delete("q", sqs.receive("q", 1))
    wait_for(lambda: holding(directory.path, b"kept"))
    sqs.send("q", [("tenant", "in the tail")])
    stop(node)
    flip(node.data / CATALOGUE / "snapshot")
    (node.data / FIRST_LOG / "snapshot").write_bytes(b"")
    (node.data / "logs/0000000002/snapshot").unlink()

    node.start()
    wait_for(lambda: sum(event["message"] == "the log runs again" for event in node.events()) == 2)
    assert_whole(node)
    sqs = Sqs(node.sqs_address)
    left = [bodies(sqs.receive("q", 1, WaitTimeSeconds=20)) for _ in range(2)]
    assert left == [["kept"], ["in the tail"]]
    node.stop()
    assert verify(directory).returncode == 0


def test_a_snapshot_is_not_replaced_by_one_that_would_lose_records(start):
    node = start()
    client = Wire(node).open().publishing("s", SMALL_SEGMENTS | {"max-length-bytes": "200000"})
    for body in SENT:
        client.publish([body])
    wait_for(lambda: not holding(node.data, SENT[0]))
    node.stop()
    snapshot = flip(node.data / FIRST_LOG / "snapshot")
    before = files_of(node.data / FIRST_LOG)
    node.start()
    wait_for(lambda: node.has_logged("cannot repair"))
    assert str(snapshot) in complaints(node) and files_of(node.data / FIRST_LOG) == before


def test_a_repair_brings_back_no_message_whose_delete_was_in_a_freed_segment(start):
    node = start("--upload-interval=50ms")
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="q")
    sqs.send("q", [("tenant", "stays"), ("tenant", "deleted")])
    _, deleted = sqs.receive("q", VisibilityTimeout=600)
    # These fill the first segment and the second, so the delete is in the third.
    sqs.send("q", [("tenant", "x" * 100_000)] * 350)
    while messages := sqs.receive("q"):
        sqs.delete("q", messages)
    sqs.delete("q", [deleted])
    wait_for(lambda: bytes_under(node.data / FIRST_LOG) < 20_000_000)
    node.stop()
    flip(node.data / FIRST_LOG / "snapshot")
    before = files_of(node.data / FIRST_LOG)
    node.start()
    wait_for(lambda: node.has_logged("cannot repair") or node.has_logged("the log runs again"))
    assert files_of(node.data / FIRST_LOG) == before


@pytest.mark.parametrize("harm", [flip, lambda path: path.write_bytes(b""), lambda p: p.unlink()])
def test_a_catalogue_with_no_good_snapshot_deletes_nothing(start, directory, harm):
    fill(node := start(directory.flag), messages=SENT)
    node.stop()
    [stored] = (directory.path / CATALOGUE).glob("*.snapshot")
    flip(stored)
    harm(snapshot := node.data / CATALOGUE / "snapshot")
    before = files_of(node.data, directory.path)
    assert str(snapshot) in node.refusal()
    assert files_of(node.data, directory.path) == before


@pytest.mark.parametrize("file", ["node", "boot"])
def test_a_node_whose_own_file_is_damaged_names_it_and_does_not_start(cluster, file):
    (node := cluster.add("--durability=os")).stop()
    path = flip(node.data / file, at=9)
    before = files_of(node.data)
    assert str(path) in node.refusal() and files_of(node.data) == before


def test_repair_finds_what_no_reader_has_met_and_names_what_has_no_copy(start, directory):
    fill(node := start(directory.flag), messages=SENT)
    node.restart()
    segment = flip(holding(node.data, SENT[0]), SENT[0])
    flip(holding(directory.path, SENT[2]), SENT[2])
    holding(directory.path, SENT[4]).unlink()
    flip(*(directory.path / FIRST_LOG).glob("*.snapshot"))
    assert verify(directory).returncode == 1
    assert (repaired := repair(node)).returncode == 0, repaired.stderr
    assert verify(directory).returncode == 0 and SENT[0] in segment.read_bytes()

    both = [flip(holding(place, SENT[6]), SENT[6]) for place in (node.data, directory.path)]
    failed = repair(node)
    assert failed.returncode == 1 and all(path.name in failed.stderr for path in both)


def test_repair_waits_for_a_replica_that_is_being_opened(start):
    fill(node := start(), messages=SENT[:1])
    # A log is opened again as it goes into the trash, and a lease on its file makes that wait.
    with ThreadPoolExecutor() as pool, (node.data / FIRST_LOG / "snapshot").open() as file:
        # The holder of a lease is sent a signal. This one is ignored by default.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        deleted = pool.submit(cli, node, "streams", "delete", "s", "--yes")
        wait_for(lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK)
        repaired = pool.submit(repair, node)
        assert not wait([repaired], timeout=1).done, repaired.result().stderr
    deleted.result()
    assert repaired.result().returncode == 0, repaired.result().stderr


def test_a_merged_fragment_and_its_segments_stand_in_for_each_other(start, directory):
    node, sent = start(directory.flag, "--upload-interval=10ms"), []
    client = Wire(node).open().publishing("s")
    while not list((directory.path / FIRST_LOG).glob("m*.fragment")):
        sent.append(b"message %04d" % len(sent))
        client.publish(sent[-1:])
        wait_for(lambda: holding(directory.path, sent[-1]))
    node.restart()
    merged = min((directory.path / FIRST_LOG).glob("m*.fragment"))
    sound = merged.read_bytes()
    flip(merged, sent[1])
    assert repair(node).returncode == 0 and merged.read_bytes() == sound
    node.restart()
    flip(holding(node.data, sent[1]), sent[1])
    assert_whole(node, sent)


def test_segments_that_are_not_uploaded_yet_are_repaired_from_other_replicas(cluster):
    store = Directory(cluster.directory / "store")
    nodes = cluster.grow(3).nodes
    with store.unclaimed():
        fill(nodes[0], messages=SENT)
        wait_for(lambda: all(holding(node.data, SENT[-1]) for node in nodes))
        # Whichever leads, it has damage in a sealed segment. One has some in its tail too.
        for node, body in *zip(nodes, SENT[:6:2], strict=True), (nodes[1], SENT[-1]):
            flip(holding(node.data, body), body)
    wait_for(lambda: len(store.fragments()) == 4, 60)
    assert verify(store).returncode == 0

    def are_whole():
        return all(holding(node.data, body) for node in nodes for body in SENT)

    # A follower checks only what it knows to be committed.
    wait_for(lambda: repair(nodes[0]).returncode == 0 and are_whole(), 60)


def test_an_object_is_repaired_from_the_one_node_that_still_has_it(cluster):
    store = Directory(cluster.directory / "store")
    reader, _, keeper = [cluster.add(f"--local-cache={size}") for size in ("0", "0", "1GB")]
    cluster.settle()
    # A follower that lags behind the uploads is sent a snapshot, and never has these segments.
    with store.unclaimed():
        fill(reader, messages=SENT)
        wait_for(lambda: holding(keeper.data, SENT[-1]))
    wait_for(lambda: len(store.fragments()) == 4 and not holding(reader.data, SENT[6]), 60)
    wait_for(lambda: holding(store.path / CATALOGUE, b"FTSN"))
    reader.stop()
    # A member's catalogue comes back from the store too.
    flip(reader.data / CATALOGUE / "snapshot")
    reader.start()
    flip(holding(store.path, SENT[0]), SENT[0])
    holding(store.path, SENT[2]).unlink()
    assert_whole(reader)
    assert verify(store).returncode == 0


def test_a_replica_with_a_damaged_tail_or_a_lost_vote_elects_no_one_and_is_replaced(cluster):
    holder, hurt, behind = cluster.grow(3).nodes
    sent = {"tail": [b"on three disks", b"on two disks"]}
    sent |= {stream: [b"first", b"second"] for stream in ("damaged vote", "missing vote")}
    for n in 0, 1:
        for stream, messages in sent.items():
            fill(holder, stream, [messages[n]])
        cluster.lose(behind)
    for node in holder, hurt:
        node.kill()
    # The journal would put all three right.
    for path in hurt.data.glob("journal/*"):
        path.unlink()
    tail = flip(holding(hurt.data, b"on two disks"), b"on two disks")
    vote = flip(hurt.data / "logs/0000000002/vote", at=9)
    (missing := hurt.data / "logs/0000000003/vote").unlink()
    for node in hurt.launch(), behind.launch():
        node.await_ready()
    clients = [Wire(behind).open() for _ in sent]
    for client, stream in zip(clients, sent, strict=True):
        assert client.declare(stream) == 1
        client.send(wire.publish_frame([b"refused"]))
    assert all(client.expect(wire.PUBLISH_ERROR) for client in clients)
    assert all(str(path) in complaints(hurt) for path in (tail, vote, missing))

    holder.start()
    wait_for(lambda: holding(hurt.data, b"on two disks") and repair(hurt).returncode == 0, 60)
    wait_for(lambda: [node["replicas"] for node in cluster.settle()["nodes"]] == [3, 3, 3], 60)
    cluster.lose(holder)
    for stream, messages in sent.items():
        assert fill(hurt, stream, [b"end"]).read_until(stream, b"end") == (0, [*messages, b"end"])


def test_a_log_made_after_a_restore_is_restored_from_its_segments_alone(start, directory):
    start(directory.flag).stop()
    node = start(directory.flag, "--restore", "--upload-interval=50ms", name="second")
    fill(node, "made later", SENT[:1])
    wait_for(lambda: holding(directory.path, SENT[0]))
    wait_for(lambda: directory.catalogue_has("made later"))
    node.kill()
    client = fill(start(directory.flag, "--restore", name="third"), "made later", [b"end"])
    assert client.read_until("made later", b"end") == (0, [SENT[0], b"end"])
