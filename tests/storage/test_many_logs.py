"""Slow logs share objects in the store, and a queue keeps only what it still needs."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wire
from harness.buckets import Directory
from harness.integrity import complaints, repair, verify
from harness.load import report_of, start_bench
from harness.process import bytes_under, wait_for
from harness.segments import file_holds, flip
from harness.sqs import Sqs
from harness.stores import Proxy, s3_at
from harness.wire import Wire, string

INTERVAL = "--upload-interval=1s"
STREAMS = [f"s{n}" for n in range(200)]


def publisher_to_all(node, streams=STREAMS):
    """Returns a function that publishes a word to every stream."""
    client = Wire(node).open()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda stream: Wire(node).open().create(stream), streams))
    for n, stream in enumerate(streams):
        assert client.declare(stream, publisher=n) == 1

    def publish(word):
        for n, stream in enumerate(streams):
            client.send(wire.publish_frame([body(word, stream)], publisher=n))
        client.confirms(len(streams))

    return publish


def body(word, stream):
    return f"<{word} to {stream}>".encode()


def shared(store):
    return sorted(path for path in store.path.glob("tails/*") if "#" not in path.name)


def await_upload(store, word, streams=STREAMS):
    def has_all():
        stored = b"".join(store.contents())
        return all(body(word, stream) in stored for stream in streams)

    wait_for(has_all, 60, 0.1)


def stored_in(node, stream):
    client = Wire(node).open().publishing(stream)
    client.publish([b"end"])
    return client.read_until(stream, b"end")[1][:-1]


def writes(node):
    return node.metric('store_requests_total{action="write",outcome="ok"}')


def test_slow_streams_cost_a_few_writes_and_a_restore_has_what_they_shared(start, directory):
    node = start(directory.flag, INTERVAL)
    publish, words = publisher_to_all(node), ["first", "second", "third", "fourth"]
    publish(words[0])
    await_upload(directory, words[0])
    before, began = writes(node), time.monotonic()
    for word in words[1:]:
        publish(word)
        await_upload(directory, word)
    assert writes(node) - before <= 10 * (time.monotonic() - began + 1)
    node.kill()
    assert len(shared(directory)) >= 4 and verify(directory).returncode == 0

    # The second restore reads what the first wrote, whatever the old objects hold.
    start(directory.flag, "--restore", name="second").kill()
    restored = start(directory.flag, "--restore", INTERVAL, name="third")
    for stream in STREAMS:
        assert stored_in(restored, stream) == [body(word, stream) for word in words]
    assert restored.stop() == 0
    assert shared(directory) == [] and verify(directory).returncode == 0


def test_shared_objects_go_once_their_logs_are_sealed_or_deleted(start, directory):
    node, streams = (
        start(directory.flag, "--upload-interval=200ms", "--trash-retention=0s"),
        STREAMS[:40],
    )
    publisher_to_all(node, streams)("only")
    wait_for(lambda: shared(directory))
    assert Wire(node).open().code(wire.DELETE, string(streams[-1])) == 1
    wait_for(lambda: not shared(directory), 60, 0.1)
    wait_for(lambda: not any(body("only", streams[-1]) in one for one in directory.contents()))
    await_upload(directory, "only", streams[:-1])


def test_damage_in_a_shared_object_is_named_and_costs_only_its_own_log(start, directory):
    node = start(directory.flag, INTERVAL)
    publish, hurt = publisher_to_all(node), STREAMS[-1]
    for word in "first", "second", "third":
        publish(word)
        await_upload(directory, word)
    node.kill()
    [damaged] = [path for path in shared(directory) if file_holds(path, body("second", hurt))]
    flip(flip(damaged, body("second", hurt)), at=10)
    assert damaged.name in verify(directory).stdout

    restored = start(directory.flag, "--restore", name="restored")
    assert damaged.name in complaints(restored)
    assert stored_in(restored, hurt) == [body("first", hurt)]
    for stream in STREAMS[-20:-1]:
        assert len(stored_in(restored, stream)) == 3


def test_a_missing_shared_object_is_found_and_repaired_from_the_cluster(cluster):
    cluster.flags = [INTERVAL]
    store = Directory(cluster.directory / "store")
    publish = publisher_to_all(cluster.grow(3).nodes[0])
    for word in "first", "second":
        publish(word)
        await_upload(store, word)
    next(path for path in shared(store) if file_holds(path, body("first", STREAMS[-1]))).unlink()
    found = verify(store)
    assert found.returncode == 1 and STREAMS[-1] in found.stdout
    assert repair(cluster.nodes[0]).returncode == 0
    await_upload(store, "first")
    assert verify(store).returncode == 0


def churn(node, megabytes):
    flags = {"messages": 20 * megabytes, "size": 50_000, "clients": 2, "batch": 5}
    return start_bench("queue", "q", server=node.sqs_address, **flags)


@pytest.mark.parametrize("store_state", [0, "down"])
def test_a_queue_that_is_kept_empty_neither_uploads_nor_keeps_what_passed(start, s3, store_state):
    with Proxy(s3.env["AWS_ENDPOINT"].removeprefix("http://")) as proxy:
        node = start(s3.flag, "--upload-interval=1h", env=s3_at(proxy.address))
        Sqs(node.sqs_address).call("CreateQueue", QueueName="q")
        proxy.set(store_state)
        load, peak = churn(node, 400), 0
        while load.poll() is None:
            peak = max(peak, bytes_under(node.data), s3.size())
            time.sleep(0.1)
        report_of(load)
        assert peak < 200_000_000 and len(s3.fragments()) <= 2 and writes(node) < 20
        proxy.set(0)
        Sqs(node.sqs_address).send("q", [("tenant", "kept")])
        assert node.stop() == 0
    assert verify(s3).returncode == 0
    sqs = Sqs(start(s3.flag, "--restore", name="restored", env=s3.env).sqs_address)
    assert [message["Body"] for message in sqs.receive("q", WaitTimeSeconds=5)] == ["kept"]


def test_a_few_old_messages_do_not_pin_the_churn_around_them(start):
    node = start()
    sqs, old = Sqs(node.sqs_address), [f"old {n}" for n in range(20)]
    sqs.call("CreateQueue", QueueName="q")
    held = []
    for text in old:
        sqs.send("q", [("tenant", text)])
        held += sqs.receive("q", VisibilityTimeout=600)
        report_of(churn(node, 10))
    wait_for(lambda: bytes_under(node.data / "logs") < 50_000_000)
    for message in held:
        handle = message["ReceiptHandle"]
        sqs.call("ChangeMessageVisibility", QueueUrl="q", ReceiptHandle=handle, VisibilityTimeout=0)
    for _ in range(2):
        left = sqs.receive("q", VisibilityTimeout=1) + sqs.receive("q", VisibilityTimeout=1)
        assert sorted(message["Body"] for message in left) == sorted(old)
        node.kill()
        time.sleep(1)
        sqs = Sqs(node.start().sqs_address)
