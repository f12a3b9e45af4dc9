"""Large Publish frames come in, and what goes out fits the size that the client tuned."""

import asyncio
import struct
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wire
from harness.clients import consumer, producer, subscribe, take
from harness.process import wait_for
from harness.segments import has_locally
from harness.wire import Wire, publish_frame

MIB = 1 << 20


def close_code(client):
    return struct.unpack_from(">H", client.expect(wire.CLOSE), 4)[0]


async def test_rstream_sends_a_batch_of_several_megabytes(node, name):
    bodies, confirmed = [b"%02000d" % n for n in range(3000)], asyncio.Queue()
    async with producer(node) as publisher, consumer(node) as reader:
        await publisher.create_stream(name)
        await publisher.send_batch(name, bodies, on_publish_confirm=confirmed.put_nowait)
        assert all(status.is_confirmed for status in await take(confirmed, len(bodies)))
        assert await take(await subscribe(reader, name), len(bodies)) == list(enumerate(bodies))


def test_a_publish_may_have_16_mib_and_no_other_frame_may(node, name):
    client, largest = Wire(node).open().publishing(name), b"x" * (16 * MIB - 21)
    client.send(publish_frame([largest], [1]) + publish_frame([b"small"], [2]))
    assert client.confirms(2) == [1, 2]
    assert client.read_until(name, b"small") == (0, [largest, b"small"])
    client.send(wire.frame(wire.METADATA, bytes(4) + wire.strings([name] * 30_000)))
    assert close_code(client) == 14


def test_a_limit_that_is_set_is_offered_and_enforced(start):
    client = Wire(start("--max-stream-frame=2MiB"))
    assert client.authenticate() == 1
    assert client.expect(wire.TUNE) == struct.pack(">II", 2 * MIB, 60)
    client.send(wire.frame(wire.TUNE, bytes(8)))
    assert client.code(wire.OPEN, wire.string("/")) == 1
    client.send(struct.pack(">I", 2 * MIB + 1))
    assert close_code(client) == 14


def test_large_frames_wait_their_turn_and_close_nobody(start):
    node = start("--max-client-memory=64MiB")
    clients = [Wire(node, 120).open().publishing("s") for _ in range(16)]
    frame = publish_frame([bytes(100_000)] * 60)

    def publish(client):
        for at in range(0, len(frame), 2 * MIB):
            client.send(frame[at : at + 2 * MIB])
            # So that all the frames are part way in at once.
            time.sleep(0.05)
        return client.confirms(60)

    with ThreadPoolExecutor(len(clients)) as pool:
        assert list(pool.map(publish, clients)) == [list(range(60))] * len(clients)
    assert not node.has_logged("too slow")


def test_a_large_frame_that_stalls_gives_way(start):
    node = start("--max-client-memory=64MiB")
    stalled, client = (Wire(node).open().publishing("s") for _ in range(2))
    stalled.send(publish_frame([bytes(15 * MIB)])[:-1])
    assert client.publish([b"small"]) == client.publish([bytes(2 * MIB)]) == [0]
    assert stalled.rest() == [] and node.has_logged("too slow")


@pytest.mark.parametrize("max_frame", [4096, 65_536])
def test_a_deliver_fits_the_tuned_size_unless_one_message_is_larger(node, name, max_frame):
    bodies = [b"%d" % n * (n % 300) for n in range(2000)] + [bytes(70_000), b"last"]
    client = Wire(node).open(max_frame=max_frame).publishing(name)
    client.send(publish_frame(bodies))
    confirmed = 0
    while confirmed < len(bodies):
        content = client.expect(wire.CONFIRM)
        assert 8 + len(content) <= max_frame
        confirmed += len(content) // 8

    assert client.subscribe(name, credit=2) == 1
    contents = [client.expect(wire.DELIVER) for _ in range(2)]
    assert client.has_none(wire.DELIVER)
    while not contents[-1].endswith(b"last"):
        client.credit()
        contents.append(client.expect(wire.DELIVER))
    read = []
    for content in contents:
        chunk = wire.parse_chunk(content)
        assert 8 + len(content) <= max_frame or chunk.bodies == [bytes(70_000)]
        assert (chunk.offset, chunk.records) == (len(read), len(chunk.bodies))
        read += chunk.bodies
    assert read == bodies

    assert client.subscribe(name, wire.at_offset(1200), credit=1, subscription=1) == 1
    chunk = client.chunk()
    assert chunk.offset <= 1200 < chunk.offset + chunk.records


def test_a_consumer_that_pauses_within_a_chunk_gets_nothing_twice(node, name):
    bodies = [b"%01000d" % n for n in range(20)]
    client = Wire(node).open(max_frame=4096).publishing(name)
    client.publish(bodies)
    assert client.subscribe(name, credit=1) == 1
    read = client.chunk().bodies
    assert len(read) < len(bodies)
    # After 5 s the node drops what it has read for a consumer.
    time.sleep(5.5)
    client.credit(100)
    while len(read) < len(bodies):
        read += client.chunk().bodies
    assert read == bodies


def test_the_least_credit_and_a_small_frame_skip_nothing_in_either_tier(start, directory):
    node = start(directory.flag, "--local-cache=0")
    sizes = [1, 300_000, 70, 4096, 131_072, 0, 900_000, 65_536, 9] * 2
    batches = [[bytes([n]) * size] * (1 if size > 5000 else n + 1) for n, size in enumerate(sizes)]
    publisher = Wire(node).open().publishing("s")
    for batch in batches:
        publisher.publish(batch)
    for is_stored in False, True:
        if is_stored:
            node.restart()
            wait_for(lambda: not has_locally(node, batches[1][0]))
        reader = Wire(node).open(max_frame=8192)
        assert reader.subscribe("s", credit=1) == 1
        for batch in batches:
            delivered = []
            while len(delivered) < len(batch):
                delivered += reader.chunk().bodies
                reader.credit()
            assert delivered == batch
