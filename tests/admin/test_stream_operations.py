"""Stored offsets, truncation, export and super streams, through the commands."""

import base64
import json
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from harness import wire
from harness.admin_streams import ask, streams
from harness.logins import ADMIN, OPS, cli, config_of, login, user
from harness.process import bytes_under, wait_for
from harness.stream_data import BODIES, SMALL_SEGMENTS, fill
from harness.wire import QUERY_OFFSET, Wire

ODD_NAME = "a/b?c=%2F&d é"


def moment(zone=UTC):
    """A time that is after all that has been published, and before all that will be."""
    time.sleep(1.1)
    now = datetime.now(zone).isoformat()
    time.sleep(1.1)
    return now


def listed(node, name):
    rows = json.loads(streams(node, "offsets", "list", name, "--json"))["offsets"]
    return {row["name"]: (row["offset"], row["lag"], row["dropped"]) for row in rows}


def exported(node, name, *flags):
    return [json.loads(line) for line in streams(node, "export", name, *flags).splitlines()]


def test_offsets_are_listed_set_reset_and_deleted(node, name):
    client = Wire(node).open().publishing(name)
    client.publish([b"early"] * 3)
    between = moment(timezone(timedelta(hours=-5)))
    client.publish([b"late"] * 4)

    streams(node, "offsets", "set", name, ODD_NAME, "1")
    assert listed(node, name) == {ODD_NAME: (1, 5, 0)}
    assert client.number(QUERY_OFFSET, name, ODD_NAME) == (1, 1)
    for place, stored in (between, 2), ("next", 6), ("5", 4), ("2999-01-01", 6), ("1", 0):
        streams(node, "offsets", "reset", name, ODD_NAME, f"--to={place}")
        assert client.number(QUERY_OFFSET, name, ODD_NAME) == (1, stored)
    streams(node, "offsets", "reset", name, ODD_NAME, "--to=1h")
    assert client.number(QUERY_OFFSET, name, ODD_NAME)[0] == 19

    assert "the next gets 7" in streams(node, "offsets", "set", name, "c", "7", code=2)
    for unclear in "yesterday", "2026-01-31T09:00:00":
        assert "write first" in streams(
            node, "offsets", "reset", name, "c", f"--to={unclear}", code=2
        )
    streams(node, "offsets", "set", name, ODD_NAME, "3")
    streams(node, "offsets", "delete", name, ODD_NAME, "--yes")
    assert listed(node, name) == {}
    assert "no such stored offset" in streams(node, "offsets", "delete", name, "c", "--yes", code=3)
    lines = streams(node, "tail", name, f"--from={between}").splitlines()
    assert [line.split()[0] for line in lines] == ["3", "4", "5", "6"]


def test_every_offset_is_listed_and_a_deletion_survives_a_kill(start):
    node = start()
    client = Wire(node).open().publishing("s")
    client.publish([b"m"])
    for n in range(2500):
        client.store_offset("s", f"c{n}", 0)
    assert client.number(QUERY_OFFSET, "s", "c2499") == (1, 0)
    streams(node, "offsets", "delete", "s", "c7", "--yes")
    node.kill()
    assert set(listed(node.start(), "s")) == {f"c{n}" for n in range(2500)} - {"c7"}


def test_a_user_can_be_kept_to_its_own_consumer_names(start, tmp_path):
    node = start(
        config_of(
            tmp_path, ADMIN, user("app", "receive:s", "consumer:app-*"), user("any", "receive:s")
        )
    )
    admin = Wire(node, login=OPS).open().publishing("s")
    admin.publish([b"m"] * 5)
    admin.store_offset("s", "billing", 1)
    assert admin.number(QUERY_OFFSET, "s", "billing") == (1, 1)
    app = Wire(node, login=login("app")).open()
    for consumer, stored in ("billing", 1), ("app-1", 4):
        app.store_offset("s", consumer, 4)
        assert app.number(QUERY_OFFSET, "s", consumer) == (1, stored)
    group = {"single-active-consumer": "true"}
    assert app.subscribe("s", properties=group | {"name": "billing"}) == 16
    assert app.subscribe("s", properties=group | {"name": "app-1"}) == 1
    # It gives no sight of a stream of that name.
    assert app.locate("app-1").code == 16

    unlimited = Wire(node, login=login("any")).open()
    cli(node, "users", "set", "any", "--allow=receive:s,consumer:any")
    assert unlimited.expect(wire.CLOSE)[4:6] == b"\0\x10"


def test_truncation_is_exact_frees_the_store_and_survives_a_restore(start, directory):
    flags = directory.flag, "--upload-interval=100ms"
    node = start(*flags)
    client = fill(node)
    client.publish([b"%d" % n for n in range(40, 50)])
    client.store_offset("s", "slow", 4)
    wait_for(lambda: bytes_under(directory.path) > 2_000_000)
    assert "45 messages" in streams(node, "truncate", "s", "--before=45", code=2)
    assert "ends at offset 50" in streams(node, "truncate", "s", "--before=450", "--yes", code=2)
    assert streams(node, "truncate", "s", "--before=45", "--yes").startswith("dropped 45 messages")
    assert streams(node, "truncate", "s", "--before=3", "--yes").startswith("dropped 0 messages")
    left = (45, [b"%d" % n for n in range(45, 50)])
    for place in wire.FIRST, wire.LAST, wire.at_offset(41), wire.at_time(0):
        assert Wire(node).open().read_until("s", b"49", place) == left
        assert client.resolve("s", place) == (1, 45)
    assert client.stats("s")["first_chunk_id"] == client.stats("s")["last_chunk_id"] == 45
    assert listed(node, "s") == {"slow": (4, 5, 40)}
    wait_for(lambda: bytes_under(directory.path) < 200_000)

    node.kill()
    assert Wire(node.start()).open().read_until("s", b"49") == left
    assert node.stop() == 0
    restored = start(*flags, "--restore", name="restored")
    assert Wire(restored).open().read_until("s", b"49") == left
    streams(restored, "truncate", "s", "--before=next", "--yes")
    client = Wire(restored).open().publishing("s", SMALL_SEGMENTS)
    assert client.stats("s")["first_chunk_id"] == -1
    client.publish([b"new"])
    assert client.read_until("s", b"new") == (50, [b"new"])


def test_a_restore_that_ends_before_a_truncation_hides_no_new_message(start, directory):
    node = start(directory.flag, "--upload-interval=60s")
    client = fill(node, "truncated")
    for n in range(40, 140):
        client.publish([b"%d" % n])
    wait_for(lambda: bytes_under(directory.path) > 2_000_000)
    streams(node, "truncate", "truncated", "--before=100", "--yes")
    wait_for(lambda: bytes_under(directory.path) < 200_000 and directory.catalogue_has("truncated"))
    node.kill()
    restored = start(directory.flag, "--restore", name="restored")
    client = Wire(restored).open().publishing("truncated", SMALL_SEGMENTS)
    client.publish([b"new"])
    offset, bodies = client.read_until("truncated", b"new")
    assert len(BODIES) <= offset < 100
    assert bodies == [b"new"]


def test_truncation_by_time_reaches_every_replica(cluster):
    client = Wire(cluster.grow(4).nodes[0]).open().publishing("s")
    client.publish([b"old"] * 3)
    between = moment()
    client.publish([b"new"])
    streams(cluster.nodes[0], "truncate", "s", f"--before={between}", "--yes")
    for node in cluster.nodes:
        assert Wire(node).open().read_until("s", b"new") == (3, [b"new"])


def test_an_export_is_whole_and_the_same_from_a_node_and_from_the_store(start, directory):
    node = start(directory.flag)
    client = fill(node, ODD_NAME)
    between = moment()
    large, annotated = (
        b"\xff" * 1_500_000,
        b"\0\x53\x74\xc1\x07\x02\xa1\x01k\xa1\x01v\0\x53\x75\xa0\x02hi",
    )
    client.publish([large, annotated, b"\x1b[2J\n"])
    client.publish_entry(wire.sub_batch(3, b"packed", codec=1))
    client.publish([b"%d" % n for n in range(3000)])

    whole = exported(node, ODD_NAME)
    assert [one["offset"] for one in whole] == [*range(44), *range(46, 3046)]
    assert [one["body"].encode() for one in whole[:40]] == BODIES
    assert base64.b64decode(whole[40]["body"]) == large
    assert (whole[41]["body"], base64.b64decode(whole[41]["encoded"])) == ("hi", annotated)
    assert whole[42]["body"] == "\x1b[2J\n"
    assert (whole[43]["compression"], base64.b64decode(whole[43]["encoded"])) == ("gzip", b"packed")
    ranges = {
        (): whole,
        ("--from=7", "--before=42"): whole[7:42],
        (f"--before={between}",): whole[:40],
        (f"--from={between}", "--before=99999"): whole[40:],
        ("--from=next",): [],
    }
    for flags, expected in ranges.items():
        assert exported(node, ODD_NAME, *flags) == expected
    assert node.stop() == 0
    before = bytes_under(directory.path)
    store = f"--from-store=file://{directory.path}"
    for flags, expected in ranges.items():
        assert exported(node, ODD_NAME, store, *flags) == expected
    assert "does not have" in streams(node, "export", "absent", store, code=3)
    assert bytes_under(directory.path) == before


def test_an_export_from_the_store_has_slow_streams_whose_node_was_killed(start, bucket):
    node = start(bucket.flag, "--upload-interval=500ms", env=bucket.env)
    names = [f"s{n}" for n in range(40)]
    for name in names:
        Wire(node).open().publishing(name).publish([name.encode()])

    def bodies(name):
        flag = bucket.flag.replace("--object-store", "--from-store")
        lines = cli(node, "streams", "export", name, flag, who=None, env=bucket.env).splitlines()
        return [json.loads(line)["body"] for line in lines]

    time.sleep(1.5)
    wait_for(lambda: bodies(names[-1]))
    node.kill()
    assert all(bodies(name) == [name] for name in names[::4])


def test_resolve_offset_spec_names_the_chunk_that_a_subscription_starts_with(node, name):
    client = Wire(node).open().publishing(name)
    assert client.resolve(name, wire.FIRST) == client.resolve(name, wire.LAST) == (1, 0)
    for _ in range(3):
        client.publish([b"m"] * 10)
    places = (
        wire.FIRST,
        wire.LAST,
        wire.NEXT,
        wire.at_offset(15),
        wire.at_offset(99),
        wire.at_time(2**50),
    )
    assert [client.resolve(name, place)[1] for place in places] == [0, 20, 30, 10, 30, 30]
    assert client.resolve(f"{name}-absent", wire.FIRST) == (2, 0)


@pytest.mark.parametrize("first", [1000, 2**62 - 1])
def test_a_stream_can_start_at_any_offset(cluster, first):
    node, arguments = cluster.grow(1).nodes[0], {"stream-initial-offset": str(first)}
    client = Wire(node).open().publishing("s", arguments)
    assert client.resolve("s", wire.NEXT) == (1, first)
    assert (client.create("s", arguments), client.create("s")) == (5, 17)
    for bad in "-1", str(2**62), "x":
        assert client.create("bad", {"stream-initial-offset": bad}) == 17
    client.publish([b"a", b"b"])
    node.kill()
    node.start()
    for each in cluster.grow(3).nodes:
        assert Wire(each).open().read_until("s", b"b") == (first, [b"a", b"b"])
    assert ask(node, "GET", "s")["messages"] == 2


def test_a_super_stream_grows_loses_a_partition_and_gets_it_back(cluster):
    node, other = cluster.grow(2).nodes

    def run(*words, **options):
        return cli(node, "super-streams", *words, who=None, **options)

    client = Wire(other).open()
    run("create", "orders", "--partitions=3", "--max-age=7D")
    assert client.routes("orders") == ["orders-0", "orders-1", "orders-2"]
    assert "exists" in run("create", "orders", "--binding-keys=eu", code=1)
    assert "same name" in run("create", "twice", "--binding-keys=eu,eu", code=2)

    refusal = run("add-partitions", "orders", "--partitions=1", code=2)
    assert "about 75% of the keys" in refusal and len(client.routes("orders")) == 3
    run("add-partitions", "orders", "--partitions=1", "--yes")
    everything = [f"orders-{n}" for n in range(4)]
    assert client.routes("orders") == everything and client.routes("orders", "3") == ["orders-3"]
    assert client.create("orders-3", {"max-age": "7D"}) == 5
    assert "already" in run("add-partitions", "orders", "--binding-keys=3", "--yes", code=1)

    assert 'partition of the super stream "orders"' in streams(node, "delete", "orders-1", code=2)
    assert ask(node, "GET", "orders-1")["super-stream"] == "orders"
    assert ask(node, "DELETE", "orders-1") == {"super-stream": "orders"}
    assert "(deleted)" in run("show", "orders") and len(client.routes("orders")) == 3
    assert run("list").splitlines()[1].split() == ["orders", "/", "3", "1"]
    assert "no partition" in run("restore", "orders", "2", code=3)
    run("restore", "orders", "1")
    assert client.routes("orders") == everything
    client.publishing("orders-1", {"max-age": "7D"}).publish([b"m"])

    run("delete", "orders", "--yes")
    assert ask(node, "GET")["total"] == 0 and "no such super" in run("show", "orders", code=3)
