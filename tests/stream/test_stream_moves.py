"""Clients notice no move of a leader or a replica, and can read a stream that has no leader."""

import asyncio
import contextlib
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from harness import wire
from harness.clients import consumer, producer, subscribe, take
from harness.process import wait_for
from harness.wire import Wire

STREAMS = [f"s{n}" for n in range(8)]


def test_growing_and_draining_a_cluster_is_invisible_to_clients(cluster):
    first = Wire(cluster.grow(3).nodes[0]).open()
    assert {first.create(stream) for stream in STREAMS} == {1}
    cluster.settle()
    before = [first.locate(stream) for stream in STREAMS]
    is_done = threading.Event()

    def publish_and_read(stream, location):
        publisher = Wire(cluster.at_port(location.leader)).open().publishing(stream)
        reader = Wire(cluster.at_port(location.replicas[0])).open()
        assert reader.subscribe(stream) == 1
        sent = 0
        while not is_done.wait(0.005):
            publisher.send(wire.publish_frame([b"%d" % sent], [sent]))
            assert publisher.read() == (wire.CONFIRM, b"\0\0\0\0\1" + sent.to_bytes(8))
            key, content = reader.read()
            assert key == wire.DELIVER and wire.parse_chunk(content).bodies == [b"%d" % sent]
            reader.credit()
            sent += 1
        return sent

    with ThreadPoolExecutor(len(STREAMS)) as pool:
        clients = [pool.submit(publish_and_read, *one) for one in zip(STREAMS, before, strict=True)]
        try:
            cluster.grow(2)
            assert cluster.command("drain", str(cluster.nodes[1].id)).returncode == 0
            cluster.settle()
        finally:
            is_done.set()
        assert all(client.result() > 0 for client in clients)
    after = [first.locate(stream) for stream in STREAMS]
    drained = cluster.nodes[1].stream_port
    assert drained in {location.leader for location in before}
    assert all(drained not in [location.leader, *location.replicas] for location in after)


async def test_default_rstream_clients_go_on_when_their_node_is_drained(cluster):
    node = cluster.grow(4).nodes[0]
    async with producer(node) as publisher, consumer(node) as reader:
        await publisher.create_stream("s")
        cluster.settle()
        messages = await subscribe(reader, "s")
        leader, *replicas = (voter.stream_port for voter in cluster.voters("s"))
        # Each node that the clients can have dialled loses its replica in turn.
        for n, port in enumerate([leader, *replicas]):
            await publisher.send_wait("s", b"before", timeout=30)
            moved = str(cluster.at_port(port).id)
            assert (await asyncio.to_thread(cluster.command, "drain", moved)).returncode == 0
            await publisher.send_wait("s", b"after", timeout=30)
            assert await take(messages, 2) == [(2 * n, b"before"), (2 * n + 1, b"after")]
            await asyncio.to_thread(cluster.add)


def test_a_node_that_is_removed_confirms_all_that_it_has_stored(cluster):
    first, *_, leaving = cluster.grow(4).nodes
    publisher = Wire(leaving).open().publishing("s")

    def publish():
        with contextlib.suppress(OSError):
            for n in itertools.count():
                publisher.send(wire.publish_frame([b"m"], [n]))
                time.sleep(0.001)

    with ThreadPoolExecutor() as pool:
        pool.submit(publish)
        frames = pool.submit(publisher.rest)
        drained = cluster.command("drain", str(leaving.id), at=first)
        assert "1 publishers still go through" in drained.stderr
        assert cluster.command("remove", str(leaving.id), at=first).returncode == 0
        confirms = frames.result()
    # The Java client would not reconnect after a Close.
    assert {key for key, _ in confirms} == {wire.CONFIRM}
    confirmed = sum(len(content[5:]) // 8 for _, content in confirms)
    assert Wire(first).open().resolve("s", wire.NEXT) == (1, confirmed)


def test_a_stream_with_no_leader_lists_its_replicas_and_can_be_read_there(cluster):
    client = Wire(cluster.grow(5).nodes[0]).open().publishing("s")
    client.publish([b"kept"])
    cluster.settle()
    leader, lost, left = (node.stream_port for node in cluster.voters("s"))
    survivor = Wire(cluster.at_port(left)).open()
    assert survivor.read_until("s", b"kept") == (0, [b"kept"])
    for port in leader, lost:
        cluster.lose(cluster.at_port(port))
    wait_for(lambda: cluster.status(cluster.at_port(left))["majority"], pause=0.05)
    assert survivor.locate("s") == (1, None, [left])
    assert survivor.read_until("s", b"kept") == (0, [b"kept"])
