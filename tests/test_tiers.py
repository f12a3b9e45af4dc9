"""Data that moves to a store, and space that comes back."""

import time

import pytest
import wire
from wire import Wire

from harness.load import report_of, start_load
from harness.node import Node
from harness.process import bytes_under, wait_for
from harness.sqs import Sqs

SMALL_SEGMENTS = {"stream-max-segment-size-bytes": "100000"}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture(params=["a store", "no store"])
def either(request, store):
    """Flags for a node that frees space promptly."""
    tiered = [f"--object-store=file://{store}", "--local-cache=0"]
    return ["--upload-interval=200ms", *(tiered if request.param == "a store" else [])]


def numbered(n, size=1000):
    return b"%0*d" % (size, n)


@pytest.mark.timeout(600)
def test_a_gigabyte_passes_through_a_small_cache(start, store):
    node = start(f"--object-store=file://{store}", "--local-cache=128MB")
    publisher = start_load(node.stream_address, "s", "publish", messages=1_000_000, size=1000)
    largest = 0
    while publisher.poll() is None:
        largest = max(largest, bytes_under(node.data))
        time.sleep(0.01)
    assert report_of(publisher)["messages"] == 1_000_000
    print(f"the data directory reached {largest:,} bytes")
    assert largest < 300_000_000
    node.restart()
    assert bytes_under(store) > 1_000_000_000
    wait_for(lambda: bytes_under(node.data) < 129_000_000)
    replay = start_load(node.stream_address, "s", "replay", messages=1_000_000)
    assert report_of(replay)["bytes"] == 1_000_000_000


def test_a_seek_gives_the_same_answer_in_any_tier(start, either):
    node = start(*either)
    client = Wire(node).open().publishing("s", SMALL_SEGMENTS)
    for n in range(0, 3000, 30):
        client.publish([numbered(n + k) for k in range(30)])
        time.sleep(0.002)
    node.restart()
    client = Wire(node).open()
    client.subscribe("s", credit=100)
    chunks = [client.chunk() for _ in range(100)]
    assert [body for chunk in chunks for body in chunk.bodies] == [numbered(n) for n in range(3000)]

    def first_offset(start):
        client.code(wire.UNSUBSCRIBE, b"\0")
        client.subscribe("s", start, credit=1)
        return client.chunk().offset

    assert first_offset(wire.LAST) == 2970
    for chunk in chunks:
        assert first_offset(wire.at_offset(chunk.offset + 29)) == chunk.offset
        for moment in (chunk.time - 1, chunk.time):
            assert first_offset(wire.at_time(moment)) == next(
                c.offset for c in chunks if c.time >= moment
            )


def test_a_backlog_is_served_from_any_tier_and_its_space_comes_back(start, either, store):
    node = start(*either)
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="q")
    sent = [numbered(n, 20_000).decode() for n in range(2000)]
    sqs.send("q", [(f"tenant-{n % 13}", body) for n, body in enumerate(sent)])
    node.restart()
    if store.exists():
        wait_for(lambda: bytes_under(node.data) < 100_000)
    sqs, received = Sqs(node.sqs_address), []
    while messages := sqs.receive("q"):
        received += [message["Body"] for message in messages]
        sqs.delete("q", messages)
    assert sorted(received) == sent
    wait_for(lambda: bytes_under(node.data) + bytes_under(store) < 100_000)


def test_retention_by_size_drops_the_oldest_and_renumbers_nothing(start, either, store):
    node = start(*either)
    arguments = SMALL_SEGMENTS | {"max-length-bytes": "500000"}
    client = Wire(node).open().publishing("s", arguments)
    for n in range(0, 3000, 50):
        client.publish([numbered(n + k) for k in range(50)])
    wait_for(lambda: bytes_under(node.data) + bytes_under(store) < 520_000)
    node.restart()
    first, kept = Wire(node).open().read_until("s", numbered(2999), wire.at_offset(0))
    assert 300 <= len(kept) <= 500 and kept == [numbered(n) for n in range(first, 3000)]


def test_retention_by_age_works_on_an_idle_stream(start, either, store):
    node = start(*either)
    arguments = SMALL_SEGMENTS | {"max-age": "2s"}
    Wire(node).open().publishing("s", arguments).publish([b"x" * 200_000])
    node.restart()
    wait_for(lambda: bytes_under(node.data) + bytes_under(store) < 20_000)
    client = Wire(node).open().publishing("s", arguments)
    client.publish([b"new"])
    assert client.read_until("s", b"new") == (1, [b"new"])


def test_deleting_a_stream_frees_its_files_and_objects(start, either, store):
    node = start(*either)
    client = Wire(node).open().publishing("s", SMALL_SEGMENTS)
    for _ in range(10):
        client.publish([b"x" * 200_000])
    assert client.code(wire.DELETE, wire.string("s")) == 1
    wait_for(lambda: bytes_under(node.data) + bytes_under(store) < 20_000)


def test_a_clean_stop_uploads_the_tail(start, store):
    node = start(f"--object-store=file://{store}")
    Wire(node).open().publishing("s").publish([b"the last words"])
    node.stop()
    assert any(b"the last words" in path.read_bytes() for path in store.rglob("*.fragment"))


def test_a_store_and_a_data_directory_belong_together(start, store, tmp_path):
    flag = f"--object-store=file://{store}"
    node = start(flag)
    node.stop()
    assert "another cluster" in Node(tmp_path / "stranger", flag).refusal()
    for flags in ([], [f"--object-store=file://{tmp_path}/empty"]):
        node.flags = flags
        assert "give that store's URL" in node.refusal()
