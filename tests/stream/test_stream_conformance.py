"""The stream protocol frame by frame. Every test runs on fairtail and on RabbitMQ 4.2."""

import struct
import time

import pytest

from harness import wire
from harness.process import wait_for
from harness.rabbitmq import RabbitMQ
from harness.wire import Wire, publish_frame, sized, string, strings


@pytest.fixture(params=["fairtail", "rabbitmq"])
def node(request, node):
    return node if request.param == "fairtail" else request.getfixturevalue("rabbitmq")


@pytest.fixture
def client(node):
    return Wire(node).open()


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


def test_open_and_metadata_name_the_same_address(node, name):
    client = Wire(node).tune()
    address = {"advertised_host": "127.0.0.1", "advertised_port": str(node.stream_port)}
    in_any_order = [wire.pairs(address), wire.pairs(dict(reversed(address.items())))]
    assert client.call(wire.OPEN, string("/")).removeprefix(b"\0\1") in in_any_order
    client.create(name)
    brokers = struct.pack(">IH", 1, 0) + string("127.0.0.1") + struct.pack(">I", node.stream_port)
    found = string(name) + struct.pack(">HHI", 1, 0, 0)
    absent = string("absent") + struct.pack(">HHI", 2, 0xFFFF, 0)
    asked = struct.pack(">I", 2) + string(name) + string("absent")
    assert client.call(wire.METADATA, asked) == brokers + struct.pack(">I", 2) + found + absent


def test_refusals_have_their_codes_and_leave_the_connection_open(client, name):
    assert client.create("") == client.create("amq.x") == 17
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


def test_an_offset_past_the_end_starts_at_the_next_message(client, name):
    client.publishing(name).publish([b"old"])
    client.subscribe(name, wire.at_offset(2**64 - 1))
    client.publish([b"new"])
    assert client.chunk().bodies == [b"new"]


def test_a_named_publisher_is_deduplicated_and_still_confirmed(client, name):
    client.publishing(name, name="p")
    assert sorted(client.publish([b"a", b"b", b"c", b"d"], [0, 0, 9, 3])) == [0, 0, 3, 9]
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


def test_a_reader_that_stops_reading_holds_up_nobody_and_misses_nothing(node, client, name):
    client.publishing(name)
    stalled = Wire(node).open()
    stalled.subscribe(name, credit=1000)
    for n in range(100):
        client.publish([bytes([n]) * 500_000])
    assert [stalled.chunk().bodies[0][0] for _ in range(100)] == list(range(100))


def test_both_list_the_same_commands_and_deliver_2_names_the_newest_chunk(node, client, name):
    client.publishing(name).publish([b"a", b"b"])
    client.publish([b"c"])
    listed = client.call(wire.VERSIONS, struct.pack(">IHHH", 1, wire.DELIVER, 1, 2))
    keys = [1, 2, 5, 6, 7, *range(9, 16), *range(22, 26), *range(28, 31)]
    # RabbitMQ has this one from 4.3 on.
    keys += [] if isinstance(node, RabbitMQ) else [wire.RESOLVE_OFFSET_SPEC]
    assert list(struct.iter_unpack(">HHH", listed[6:])) == [(k, 1, 1 + (k == 2)) for k in keys]
    client.subscribe(name)
    content = client.expect(wire.DELIVER)
    assert (int.from_bytes(content[1:9]), wire.parse_chunk(content[8:]).bodies) == (2, [b"a", b"b"])


def test_a_secret_is_updated_on_an_open_connection(client, name):
    assert client.code(wire.AUTHENTICATE, string("PLAIN") + sized(b"\0guest\0guest")) == 1
    assert client.create(name) == 1
    assert client.code(wire.AUTHENTICATE, string("AMQPLAIN") + sized(b"")) == 20
    assert client.rest() == []


@pytest.mark.parametrize(
    ("argument", "good", "bad"),
    [
        ("stream-max-segment-size-bytes", "3000000000", "3000000001"),
        ("queue-leader-locator", "client-local", "nearest"),
        ("initial-cluster-size", "7", "0"),
        ("stream-filter-size-bytes", "16", "15"),
        ("stream-filter-size-bytes", "255", "256"),
    ],
)
def test_an_argument_has_its_range(client, name, argument, good, bad):
    assert [client.create(name, {argument: value}) for value in (bad, good, good)] == [17, 1, 5]


def test_each_start_is_the_beginning_of_a_chunk(client, name):
    client.publishing(name).publish([b"a", b"b"])
    time.sleep(0.01)
    client.publish([b"c", b"d"])
    client.subscribe(name)
    second = [client.chunk(), client.chunk()][1]
    starts = [
        wire.LAST,
        wire.at_offset(1),
        wire.at_offset(3),
        wire.at_time(0),
        wire.at_time(second.time),
    ]
    for n, (start, offset) in enumerate(zip(starts, [2, 0, 2, 0, 2], strict=True), 1):
        client.subscribe(name, start, credit=1, subscription=n)
        assert client.chunk().offset == offset
    assert client.subscribe(name, wire.NEXT, subscription=9) == 1
    assert client.has_none(wire.DELIVER)


def test_stats_name_chunks(client, name):
    names = ["first_chunk_id", "committed_chunk_id", "last_chunk_id"]
    assert client.call(wire.STATS, string(name)) == b"\0\2" + bytes(4)

    def stats():
        return list(map(client.stats(name).get, names))

    client.publishing(name)
    assert stats() == [-1, -1, -1]
    client.publish([b"a", b"b", b"c"])
    client.publish([b"d", b"e"])
    wait_for(lambda: stats() == [0, 3, 3])


def test_a_stored_offset_is_overwritten_and_needs_no_subscription(client, name):
    client.publishing(name).publish([b"a"])
    for offset in 7, 2**40, 0:
        client.store_offset(name, "c", offset)
        assert client.number(wire.QUERY_OFFSET, name, "c") == (1, offset)
    assert client.number(wire.SEQUENCE, name, "unknown") == (1, 0)


@pytest.mark.parametrize("codec", range(5))
def test_a_sub_batch_is_not_unpacked_and_takes_an_offset_for_each_record(client, name, codec):
    batch = wire.sub_batch(3, b"not what its codec makes", codec)
    client.publishing(name, name="p").publish_entry(batch, 1)
    client.publish_entry(batch, 1)
    client.publish([b"after"], [2])
    client.subscribe(name)
    first, second = client.chunk(), client.chunk()
    assert (first.data, first.records, second.offset, second.bodies) == (batch, 3, 3, [b"after"])


@pytest.mark.parametrize(
    ("properties", "offsets"),
    [
        ({"filter.0": "red"}, [0, 4]),
        ({"filter.0": "red", "filter.1": "green"}, [0, 2, 4]),
        ({"filter.0": "red", "match-unfiltered": "true"}, [0, 1, 3, 4]),
        ({"match-unfiltered": "false"}, [0, 1, 2, 3, 4]),
    ],
)
def test_a_filter_skips_chunks_and_they_cost_no_credit(client, name, properties, offsets):
    client.publishing(name)
    for value in "red", None, "green", "", "red":
        client.publish_entry(sized(b"x"), value=value)
    client.subscribe(name, credit=len(offsets), properties=properties)
    assert [client.chunk().offset for _ in offsets] == offsets


def test_a_super_stream_routes_and_is_deleted_with_its_partitions(node, client, name):
    z, a, m = partitions = [f"{name}-{letter}" for letter in "zam"]
    assert client.create_super(name, partitions, ["x", "y"]) == 17
    assert [client.create_super(name, partitions, ["x", "y", "x"]) for _ in range(2)] == [1, 5]
    assert client.create_super(f"{name}2", [z], ["x"]) == 5
    assert client.call(wire.PARTITIONS, string(name)) == b"\0\1" + strings(partitions)
    assert client.call(wire.ROUTE, string("y") + string(name)) == b"\0\1" + strings([a])
    assert client.call(wire.ROUTE, string("x") + string(name))[2:] in (
        strings([z, m]),
        strings([m, z]),
    )
    assert client.call(wire.ROUTE, string("w") + string(name)) == b"\0\1" + strings([])
    assert client.locate(name).code == 2
    assert client.code(wire.DELETE, string(a)) == 1
    assert client.call(wire.PARTITIONS, string(name)) == b"\0\1" + strings([z, m])
    user = Wire(node).open()
    assert user.declare(m) == 1
    assert [client.code(wire.DELETE_SUPER, string(name)) for _ in range(2)] == [1, 2]
    assert user.expect(wire.METADATA_UPDATE) == b"\0\6" + string(m)
    assert client.call(wire.PARTITIONS, string(name)) == b"\0\2" + strings([])
    assert client.locate(z).code == 2


def test_members_of_a_group_take_over_in_order_of_arrival(node, client, name):
    client.publishing(name).publish([b"a"])
    client.publish([b"b"])
    assert client.subscribe(name, properties={"single-active-consumer": "true"}) == 17
    first, second, third = (Wire(node).open().join(name) for _ in range(3))
    role = first.role()
    assert first.has_none(wire.DELIVER)
    assert first.answer(role) and first.chunk().offset == 0
    assert Wire(node).open().join(name, "another").role().is_active
    assert second.has_none(wire.CONSUMER_UPDATE) and second.has_none(wire.DELIVER)
    first.code(wire.UNSUBSCRIBE, b"\0")
    assert second.answer(second.role(), wire.at_offset(1)) and second.chunk().offset == 1
    assert third.has_none(wire.CONSUMER_UPDATE)
    second.close()
    assert third.answer(third.role(), wire.FIRST + bytes(8)) and third.chunk().offset == 0


def test_a_partition_moves_once_its_owner_has_answered_and_credit_outlives_a_role(
    node, client, name
):
    client.create_super(name, [f"{name}-0", stream := f"{name}-1"], ["0", "1"])
    client.declare(stream)
    for body in b"a", b"b", b"c", b"d":
        client.publish([body])
    first = Wire(node).open().join(stream, credit=1, within=name)
    assert first.answer(first.role()) and first.chunk().offset == 0
    second = Wire(node).open().join(stream, within=name)
    stop = first.role()
    assert second.has_none(wire.CONSUMER_UPDATE) and not first.answer(stop)
    assert second.answer(second.role()) and second.chunk().offset == 0
    first.credit(2)
    assert first.has_none(wire.DELIVER)
    second.code(wire.UNSUBSCRIBE, b"\0")
    assert first.answer(first.role(), wire.at_offset(1))
    assert [first.chunk().offset, first.chunk().offset] == [1, 2] and first.has_none(wire.DELIVER)
