"""The stream protocol frame by frame."""

import random
import struct
import time

import pytest

from harness import wire
from harness.wire import Wire, frame, publish_frame, string


@pytest.fixture
def client(node):
    return Wire(node).open()


def close_codes(client):
    return [
        struct.unpack_from(">H", content, 4)[0]
        for key, content in client.rest()
        if key == wire.CLOSE
    ]


def undelivered(client):
    """Whether no chunk comes. The pause gives a wrong one time to."""
    time.sleep(0.2)
    client.call(wire.METADATA, bytes(4))
    return all(key != wire.DELIVER for key, _ in client.skipped)


@pytest.mark.parametrize(
    ("data", "mechanism", "code"),
    [(b"\0guest\0wrong", "PLAIN", 8), (b"guest", "PLAIN", 9), (b"", "MAGIC", 7)],
)
def test_a_failed_login_gets_its_code_and_is_closed(node, data, mechanism, code):
    client = Wire(node)
    assert client.authenticate(data, mechanism) == code
    assert client.rest() == []


def test_an_unknown_virtual_host_is_refused(node):
    client = Wire(node).tune()
    assert client.code(wire.OPEN, string("elsewhere")) == 12
    assert client.rest() == []


def test_a_stranger_can_do_nothing(node, client, name):
    create = frame(wire.CREATE, bytes(4) + string(name) + bytes(4))
    for sent in (create, bytes(8), b"GET / HTTP/1.1\r\n\r\n"):
        stranger = Wire(node)
        stranger.send(sent)
        assert stranger.rest() == []
    assert client.create(name) == 1


def test_a_silent_stranger_is_closed(start):
    assert Wire(start("--handshake-timeout=200ms")).rest() == []


def test_open_and_metadata_name_the_same_address(node, name):
    client = Wire(node).tune()
    address = {"advertised_host": "127.0.0.1", "advertised_port": str(node.stream_port)}
    assert client.call(wire.OPEN, string("/")) == b"\0\1" + wire.pairs(address)
    client.create(name)
    brokers = struct.pack(">IH", 1, 0) + string("127.0.0.1") + struct.pack(">I", node.stream_port)
    found = string(name) + struct.pack(">HHI", 1, 0, 0)
    absent = string("absent") + struct.pack(">HHI", 2, 0xFFFF, 0)
    asked = struct.pack(">I", 2) + string(name) + string("absent")
    assert client.call(wire.METADATA, asked) == brokers + struct.pack(">I", 2) + found + absent


def test_refusals_have_their_codes_and_leave_the_connection_open(client, name):
    assert (
        client.create("") == client.create("amq.x") == client.create(name, {"max-age": "D"}) == 17
    )
    assert (
        client.declare(name)
        == client.subscribe(name)
        == client.code(wire.DELETE, string(name))
        == 2
    )
    assert [client.create(name, {"max-age": age}) for age in ("1h", "1h", "2h")] == [1, 5, 17]
    assert client.create(f"../é {name}" * 8) == 1
    assert [client.declare(name, "é" * 128), client.declare(name), client.declare(name)] == [
        17,
        1,
        17,
    ]
    assert [client.subscribe(name), client.subscribe(name)] == [1, 3]
    assert client.code(wire.UNSUBSCRIBE, b"\x09") == 4
    assert client.code(wire.DELETE_PUBLISHER, b"\x09") == 18
    assert client.call(wire.QUERY_OFFSET, string("c") + string(name)) == struct.pack(">HQ", 19, 0)
    client.credit(subscription=9)
    assert client.expect(0x8009) == struct.pack(">HB", 4, 9)
    client.send(publish_frame([b"x"], [7], publisher=9))
    assert client.expect(wire.PUBLISH_ERROR) == struct.pack(">BIQH", 9, 1, 7, 18)
    assert client.code(wire.CLOSE, b"\0\1" + string("bye")) == 1
    assert client.rest() == []


def test_credit_counts_chunks(client, name):
    client.publishing(name)
    for n in range(5):
        client.publish([b"%d" % n])
    assert client.subscribe(name, credit=0) == 1
    assert undelivered(client)
    client.credit(2)
    assert [client.chunk().offset for _ in range(2)] == [0, 1]
    assert undelivered(client)
    client.credit(40_000)
    assert [client.chunk().offset for _ in range(3)] == [2, 3, 4]
    assert client.code(wire.UNSUBSCRIBE, b"\0") == 1
    client.publish([b"late"])
    assert undelivered(client)


def test_an_offset_past_the_end_starts_at_the_next_message(client, name):
    client.publishing(name).publish([b"old"])
    client.subscribe(name, wire.at_offset(2**64 - 1))
    client.publish([b"new"])
    assert client.chunk().bodies == [b"new"]


def test_frames_may_be_cut_anywhere_and_be_as_large_as_agreed(client, name):
    client.publishing(name)
    for byte in publish_frame([b"slow", b""]) + frame(wire.HEARTBEAT):
        client.send(bytes([byte]))
    assert client.confirms(2) == [0, 1]
    assert client.publish([b""] * 70_000) == list(range(70_000))
    largest = b"x" * (2**20 - 21)
    client.publish([largest])
    assert client.read_until(name, largest) == (0, [b"slow"] + [b""] * 70_001 + [largest])


def test_a_named_publisher_is_deduplicated_and_still_confirmed(client, name):
    client.publishing(name, name="p")
    assert client.publish([b"a", b"b", b"c", b"d"], [0, 0, 9, 3]) == [0, 0, 9, 3]
    assert client.publish([b"e"], [9]) == [9]
    client.publish([b"f"], [2**64 - 1])
    assert client.call(wire.SEQUENCE, string("p") + string(name)) == struct.pack(
        ">HQ", 1, 2**64 - 1
    )
    assert client.read_until(name, b"f") == (0, [b"a", b"c", b"f"])


def test_a_deletion_is_told_to_those_who_use_the_stream(node, client, name):
    client.publishing(name).publish([b"old"])
    assert Wire(node).open().code(wire.DELETE, string(name)) == 1
    assert client.expect(wire.METADATA_UPDATE) == b"\0\6" + string(name)
    client.publishing(name).publish([b"new"])
    assert client.read_until(name, b"new") == (0, [b"new"])


def test_heartbeats_are_sent_and_required(node):
    silent, alive = Wire(node).open(heartbeat=1), Wire(node).open(heartbeat=1)
    for _ in range(5):
        alive.send(frame(wire.HEARTBEAT))
        assert alive.read() == (wire.HEARTBEAT, b"")
    assert set(silent.rest()) == {(wire.HEARTBEAT, b"")}
    assert alive.code(wire.DELETE, string("absent")) == 2


GOOD = publish_frame([b"one", b"two"])


@pytest.mark.parametrize(
    ("sent", "code"),
    [
        (bytes(8), 13),
        (frame(0x7777, bytes(4)), 13),
        (frame(wire.HEARTBEAT, version=9), 13),
        (wire.sized(GOOD[4:-1]), 13),
        (wire.sized(GOOD[4:] + b"x"), 13),
        (frame(wire.METADATA, bytes(4) + b"\x7f\xff\xff\xff"), 13),
        (frame(wire.OPEN, bytes(4) + string("/")), 13),
        (struct.pack(">I", 2**20 + 1), 14),
        (b"\xff\xff\xff\xff", 14),
    ],
)
def test_a_bad_frame_ends_its_own_connection_and_stores_nothing(node, client, name, sent, code):
    client.publishing(name)
    offender = Wire(node).open().publishing(name)
    offender.send(sent)
    assert close_codes(offender) == [code]
    client.publish([b"mine"])
    assert client.read_until(name, b"mine") == (0, [b"mine"])


def test_random_frames_harm_nobody_else(node, client, name):
    rng = random.Random(1)
    client.publishing(name)
    for _ in range(300):
        offender = Wire(node).open()
        content = bytes(rng.choice([0, 0, 0, 1, 255]) for _ in range(rng.randrange(24)))
        offender.send(frame(rng.randrange(32), content))
        offender.socket.shutdown(1)
        assert set(close_codes(offender)) <= {13}
        offender.close()
    assert client.publish([b"fine"]) == [0]


def test_a_reader_that_stops_reading_holds_up_nobody_and_misses_nothing(node, client, name):
    client.publishing(name)
    stalled = Wire(node).open()
    stalled.subscribe(name, credit=1000)
    for n in range(100):
        client.publish([bytes([n]) * 500_000])
    assert [stalled.chunk().bodies[0][0] for _ in range(100)] == list(range(100))
