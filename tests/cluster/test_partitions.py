"""What the clients of a leader see when it is cut off or paused."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wire
from harness.clients import bodies, hold, receive, sqs_client
from harness.cluster import Cluster
from harness.leaders import await_absence, await_all_up, create_led_queue
from harness.relay import Relay
from harness.sqs import Sqs
from harness.wire import Wire

LOCAL = {"queue-leader-locator": "client-local"}


@pytest.fixture(scope="module")
def relayed(tmp_path_factory):
    with Relay() as relay, Cluster(tmp_path_factory.mktemp("relayed"), relay=relay) as cluster:
        yield cluster.grow(3)


@pytest.mark.parametrize("hears", [False, True])
def test_a_leader_that_cannot_commit_reports_no_success_and_blames_no_sender(relayed, name, hears):
    old = create_led_queue(relayed, name)
    others = [node for node in relayed.nodes if node is not old]
    [held] = receive(sqs_client(old), name, VisibilityTimeout=0)
    handle = {"ReceiptHandle": held["ReceiptHandle"]}
    publisher = Wire(old).open().publishing(name, LOCAL)
    publisher.publish([b"first"])
    partly_bad = [{"Id": "a", "MessageBody": "unknown"}, {"Id": "bad", "MessageBody": ""}]
    calls = {
        "SendMessage": {"MessageBody": "unknown"},
        "SendMessageBatch": {"Entries": partly_bad},
        "ReceiveMessage": {},
        "DeleteMessage": handle,
        "DeleteMessageBatch": {"Entries": [{"Id": "a"} | handle]},
        "ChangeMessageVisibility": handle | {"VisibilityTimeout": 0},
        "SetQueueAttributes": {"Attributes": {"VisibilityTimeout": "60"}},
        "TagQueue": {"Tags": {"a": "b"}},
        "PurgeQueue": {},
        "CreateQueue": {"QueueName": f"{name}-2"},
    }

    def call(action):
        body = json.dumps({"QueueUrl": name} | calls[action]).encode()
        response, result = Sqs(old.sqs_address).post(action, body)
        blamed = {entry["Id"]: entry["SenderFault"] for entry in result.get("Failed", [])}
        assert response.status == 503 or blamed.get("a") is False, (action, result)

    relayed.relay.cut([old.address], [node.address for node in others])
    if not hears:
        relayed.relay.isolate(old.address)
    try:
        with ThreadPoolExecutor(len(calls)) as pool:
            failures = pool.map(call, calls)
            publisher.send(wire.publish_frame([b"unknown"] * 2))
            assert publisher.expect(wire.PUBLISH_ERROR)[-2:] == b"\0\6"
            assert publisher.number(wire.QUERY_OFFSET, name, "reader")[0] == 6
            assert wire.CONFIRM not in dict(publisher.skipped)
            list(failures)
        await_absence(relayed, old)
        sqs = sqs_client(others[0])
        sqs.send_message(QueueUrl=name, MessageBody="second")
        # Neither the failed delete nor the purge took effect, and the old handle still works.
        assert sorted(bodies(receive(sqs, name, VisibilityTimeout=0))) == ["first", "second"]
        for _ in range(2):
            sqs.delete_message(QueueUrl=name, **handle)
        Wire(others[0]).open().publishing(name, LOCAL).publish([b"second"])
    finally:
        relayed.relay.heal()
    await_all_up(relayed)
    assert "second" in bodies(receive(sqs_client(old), name))
    assert Wire(old).open().read_until(name, b"second") == (0, [b"first", b"second"])


def test_a_node_paused_past_every_timeout_serves_its_waiting_readers(relayed, name):
    paused = create_led_queue(relayed, name)
    other = next(node for node in relayed.nodes if node is not paused)
    hold(sqs_client(paused), name)
    reader = Wire(paused).open().publishing(name, LOCAL)
    assert reader.subscribe(name) == 1
    poll = Sqs(paused.sqs_address)
    with ThreadPoolExecutor() as pool:
        polled = pool.submit(poll.receive, name, WaitTimeSeconds=20, VisibilityTimeout=0)
        reader.publish([b"first"])
        assert reader.chunk().bodies == [b"first"]
        paused.interrupt(signal.SIGSTOP)
        try:
            await_absence(relayed, paused)
            sqs_client(other).send_message(QueueUrl=name, MessageBody="last")
            Wire(other).open().publishing(name, LOCAL).publish([b"last"])
        finally:
            paused.process.send_signal(signal.SIGCONT)
        assert reader.chunk().bodies == [b"last"]
        assert bodies(polled.result()) == ["last"]
