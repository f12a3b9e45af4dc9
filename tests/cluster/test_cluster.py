"""What clients see of a cluster: any node serves them, whichever leads."""

import asyncio
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wire
from harness.clients import (
    bodies,
    consumer,
    counts,
    producer,
    receive,
    refused,
    sqs_client,
    subscribe,
    take,
)
from harness.cluster import Cluster
from harness.process import wait_for
from harness.sqs import Sqs
from harness.wire import Wire
from harness.workload import Workload


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    """With three replicas, some nodes lead a log, some follow, and some have none of it."""
    with Cluster(
        tmp_path_factory.mktemp("five"), "--upload-interval=1s", "--local-cache=0"
    ) as cluster:
        yield cluster.grow(5)


def test_every_node_serves_every_call_and_every_receipt_handle(five, name):
    clients = [sqs_client(node) for node in five.nodes]
    clients[0].create_queue(QueueName=name)
    for n, sqs in enumerate(clients):
        receiver, hider, deleter = (clients[(n + step) % 5] for step in (1, 2, 3))
        assert len(sqs.list_queues(QueueNamePrefix=name)["QueueUrls"]) == 1
        sqs.tag_queue(QueueUrl=name, Tags={"by": str(n)})
        assert receiver.list_queue_tags(QueueUrl=name)["Tags"] == {"by": str(n)}
        attributes = {"a": {"DataType": "Binary", "BinaryValue": b"\0\xff"}}
        sqs.send_message(QueueUrl=name, MessageBody=f"é{n}", MessageAttributes=attributes)
        [message] = receive(receiver, name, MessageAttributeNames=["All"])
        assert (message["Body"], message["MessageAttributes"]) == (f"é{n}", attributes)
        handle = {"QueueUrl": name, "ReceiptHandle": message["ReceiptHandle"]}
        hider.change_message_visibility(**handle, VisibilityTimeout=0)
        assert counts(sqs, name) == (1, 0, 0)
        deleter.delete_message(**handle)
        assert counts(hider, name) == (0, 0, 0)
        with refused("InvalidParameterValue"):
            sqs.change_message_visibility(**handle, VisibilityTimeout=1)
        sqs.send_message(QueueUrl=name, MessageBody="purged")
        hider.purge_queue(QueueUrl=name)
        assert receive(deleter, name) == []


def test_a_creation_or_a_deletion_shows_on_every_node_at_once(five, name):
    clients = [sqs_client(node) for node in five.nodes]
    for n in range(20):
        creator, sender, receiver, deleter = (clients[(n + step) % 5] for step in range(4))
        creator.create_queue(QueueName=name)
        sender.send_message(QueueUrl=name, MessageBody=str(n))
        assert bodies(receive(receiver, name, VisibilityTimeout=0)) == [str(n)]
        deleter.delete_queue(QueueUrl=name)
        with refused("NonExistentQueue"):
            sender.send_message(QueueUrl=name, MessageBody="late")


def test_a_forwarded_long_poll_wakes_and_ends_with_its_client(five, name):
    sqs = sqs_client(five.nodes[0])
    sqs.create_queue(QueueName=name)
    for node in five.nodes:
        gone = Sqs(node.sqs_address, timeout=0.3)
        with pytest.raises(TimeoutError):
            gone.receive(name, WaitTimeSeconds=20)
        gone.connection.close()
    with ThreadPoolExecutor() as pool:
        polls = [
            pool.submit(receive, sqs_client(n), name, 1, WaitTimeSeconds=20) for n in five.nodes
        ]
        time.sleep(0.5)
        for n in range(5):
            sqs.send_message(QueueUrl=name, MessageBody=str(n))
        assert sorted(body for poll in polls for body in bodies(poll.result())) == list("01234")


def test_metadata_names_the_same_leader_and_replicas_everywhere(five, name):
    connections = [Wire(node).open() for node in five.nodes]

    def agreed_location():
        """On a busy machine, the leader may change between one node's answer and the next."""
        first, *others = [each.locate(stream) for each in connections]
        return all(other == first for other in others) and first

    for size, expected in (None, 3), ("1", 1), ("4", 4), ("9", 5):
        stream = f"{name}-{size}"
        assert connections[0].create(stream, size and {"initial-cluster-size": size}) == 1
        five.settle()
        code, leader, replicas = wait_for(agreed_location, pause=0.1)
        assert (code, len({leader, *replicas}), len(five.voters(stream))) == (1, 5, expected)
    assert connections[1].locate("absent") == (2, None, [])


def test_any_node_takes_a_publisher_and_a_consumer(five, name):
    connections, sent = [Wire(node).open() for node in five.nodes], []
    assert connections[0].create(name, {"stream-max-segment-size-bytes": "50000"}) == 1
    for n, connection in enumerate(connections):
        assert connection.declare(name, "shared") == 1
        assert connection.call(wire.SEQUENCE, wire.string("shared") + wire.string(name))[2:] == len(
            sent
        ).to_bytes(8)
        for _ in range(20):
            batch = [b"%d" % (len(sent) + k) + bytes(2000) for k in range(10)]
            connection.publish(batch * 2, [*range(len(sent) + 1, len(sent) + 11)] * 2)
            sent += batch
        reference = wire.string("reader") + wire.string(name)
        connection.send(wire.frame(wire.STORE_OFFSET, reference + struct.pack(">Q", n)))
        assert connection.call(wire.QUERY_OFFSET, reference) == struct.pack(">HQ", 1, n)
    for connection in connections:
        assert connection.read_until(name, sent[-1]) == (0, sent)
        assert connection.read_until(name, sent[-1], wire.LAST) == (990, sent[990:])
        assert connection.read_until(name, sent[-1], wire.at_offset(503))[0] == 500
        assert connection.subscribe(name, wire.NEXT) == 1
    connections[0].publish([b"next"], [5000])
    assert [connection.chunk().bodies for connection in connections] == [[b"next"]] * 5
    assert connections[0].code(wire.DELETE, wire.string(name)) == 1
    for connection in connections:
        assert connection.expect(wire.METADATA_UPDATE) == b"\0\6" + wire.string(name)


def test_rstream_finds_the_leader_and_a_replica(five, name):
    async def run():
        async with producer(five.nodes[3]) as publishing, consumer(five.nodes[4]) as reading:
            await publishing.create_stream(name)
            for n in range(20):
                await publishing.send_wait(name, b"%d" % n)
            return await take(await subscribe(reading, name), 20)

    assert asyncio.run(run()) == [(n, b"%d" % n) for n in range(20)]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_each_node_stops_in_turn_under_load(cluster, how):
    with Workload(cluster.grow(3), queues=3, streams=3) as workload:
        for node in cluster.nodes:
            time.sleep(0.5)
            assert node.stop(how) == (0 if how == signal.SIGTERM else -how)
            before = len(workload.history.acknowledged)
            wait_for(lambda: len(workload.history.acknowledged) > before + 500)  # noqa: B023
            node.start()
    assert workload.finish().faults() == {}


def test_a_lease_and_a_long_poll_outlive_their_leader(cluster):
    cluster.grow(3)
    sqs_client(cluster.nodes[0]).create_queue(QueueName="jobs")
    for how in signal.SIGKILL, signal.SIGTERM:
        sqs_client(cluster.nodes[0]).send_message(QueueUrl="jobs", MessageBody="held")
        [old] = [
            n
            for n, status in zip(cluster.nodes, cluster.settle()["nodes"], strict=True)
            if status["leaders"]
        ]
        sqs = sqs_client(next(node for node in cluster.nodes if node is not old))
        [held] = receive(sqs_client(old), "jobs")
        with ThreadPoolExecutor() as pool:
            poll = pool.submit(receive, sqs, "jobs", WaitTimeSeconds=20)
            time.sleep(0.5)
            old.stop(how)
            assert counts(sqs, "jobs") == (0, 1, 0)
            sqs.send_message(QueueUrl="jobs", MessageBody="awaited")
            [awaited] = poll.result()
        assert awaited["Body"] == "awaited"
        for message in held, awaited:
            sqs.delete_message(QueueUrl="jobs", ReceiptHandle=message["ReceiptHandle"])
        assert counts(sqs, "jobs") == (0, 0, 0)
        old.start()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_minority_refuses_writes_and_a_majority_takes_them_again(cluster, how):
    cluster.grow(3)
    last, others = cluster.nodes[0], cluster.nodes[1:]
    sqs = sqs_client(last)
    publishers = [Wire(last).open().publishing(f"s{n}", name="named") for n in range(3)]
    for n, publisher in enumerate(publishers):
        sqs.send_message(
            QueueUrl=sqs.create_queue(QueueName=f"q{n}")["QueueUrl"], MessageBody="kept"
        )
        publisher.publish([b"kept"], [1])
    cluster.settle()
    for node in others:
        node.interrupt(how)
    for publisher in publishers:
        publisher.send(wire.publish_frame([b"refused"], [2]))
    for n, publisher in enumerate(publishers):
        with refused("ServiceUnavailable", 503):
            sqs.send_message(QueueUrl=f"q{n}", MessageBody="refused")
        assert publisher.expect(wire.PUBLISH_ERROR)[-2:] == b"\0\6"
        assert Wire(last).open().read_until(f"s{n}", b"kept") == (0, [b"kept"])
    with refused("ServiceUnavailable", 503):
        sqs.create_queue(QueueName="new")
    assert "cannot reach a majority" in cluster.command("status").stdout

    others[0].process.send_signal(signal.SIGCONT) if how == signal.SIGSTOP else others[0].start()
    wait_for(lambda: cluster.status()["majority"])
    for n, publisher in enumerate(publishers):
        assert "kept" in bodies(receive(sqs, f"q{n}"))
        publisher.publish([b"refused", b"taken"], [2, 3])
        assert publisher.read_until(f"s{n}", b"taken") == (0, [b"kept", b"refused", b"taken"])


def test_a_named_publisher_cannot_pass_a_message_that_failed(cluster):
    first, second = cluster.grow(2).nodes
    publisher = Wire(first).open().publishing("events", name="named")
    second.kill()
    publisher.send(wire.publish_frame([b"first"], [1]))
    publisher.expect(wire.PUBLISH_ERROR)
    second.start()
    publisher.send(wire.publish_frame([b"second"], [2]))
    publisher.expect(wire.PUBLISH_ERROR)
    publisher.publish([b"first", b"second"], [1, 2])
    assert publisher.read_until("events", b"second") == (0, [b"first", b"second"])


def test_junk_on_the_cluster_port_harms_nothing(five, name):
    host, port = five.nodes[0].address.split(":")
    for junk in b"GET / HTTP/1.1\r\nHost: node\r\n\r\n", b"\xff" * 64, bytes(64):
        with socket.create_connection((host, port), timeout=10) as stranger:
            stranger.sendall(junk)
            try:
                assert stranger.recv(100) == b""
            except ConnectionResetError:
                continue
    sqs_client(five.nodes[0]).create_queue(QueueName=name)
    assert [node["state"] for node in five.status()["nodes"]] == ["up"] * 5


def test_the_death_of_a_node_starts_no_election_in_idle_queues(tmp_path):
    with Cluster(tmp_path, "--upload-interval=200ms") as cluster:
        sqs = Sqs(cluster.grow(3).nodes[1].sqs_address)
        for n in range(30):
            sqs.call("CreateQueue", QueueName=f"q{n}")
            sqs.send(f"q{n}", [("tenant", "waiting")])

        def leaders():
            return [node["leaders"] for node in cluster.settle()["nodes"]]

        wait_for(lambda: len(list(tmp_path.glob("store/logs/*/*.fragment"))) >= 30)
        time.sleep(3)
        assert leaders() == [10, 10, 10]
        cluster.nodes[0].kill()
        assert leaders() == [0, 10, 10]
        for n in range(30):
            assert bodies(sqs.receive(f"q{n}")) == ["waiting"]
        assert sum(leaders()) == 30


def test_publishers_that_fill_a_nodes_budget_outlive_their_leader(cluster):
    client = Wire(cluster.grow(3).nodes[0]).open().publishing("s")
    cluster.settle()
    leader = cluster.at_port(client.locate("s").leader)
    node = next(node for node in cluster.nodes if node is not leader)
    publishers = [Wire(node, 120).open().publishing("s", name=f"p{n}") for n in range(24)]

    def publish(publisher):
        for n in range(1, 8):
            publisher.send(wire.publish_frame([bytes(1_000_000)], [n]))
        # A busy machine may elect too slowly for some, which then get an error.
        assert publisher.read()[0] in (wire.CONFIRM, wire.PUBLISH_ERROR)

    for publisher in publishers:
        publisher.publish([b"x"])
    leader.interrupt(signal.SIGSTOP)
    with ThreadPoolExecutor(len(publishers)) as pool:
        list(pool.map(publish, publishers))
    assert Wire(node, 120).open().publishing("s").publish([b"after"]) == [0]
