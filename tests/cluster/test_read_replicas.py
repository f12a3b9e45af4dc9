"""A node with no voting replica serves a stream's consumers from a copy of its own."""

import json

import pytest

from harness import wire
from harness.admin_streams import streams
from harness.cluster import Cluster
from harness.load import load, report_of, start_bench, start_load
from harness.logins import api
from harness.process import bytes_under, wait_for
from harness.relay import Relay
from harness.stream_data import BODIES, fill
from harness.wire import Wire


def traffic(node):
    shown = json.loads(api(node, None, "GET", "/api/v1/cluster/traffic").text)
    return {one["id"]: one for one in shown["nodes"]}


def tailing(node, publisher, **properties):
    """A consumer at the end of the stream, once its node's read replica has caught up."""
    reader = Wire(node).open()
    assert reader.subscribe("s", wire.NEXT, credit=1000, properties=properties) == 1
    wait_for(lambda: node.metric("read_replicas") == 1, pause=0.05)
    for _ in range(3):
        publisher.publish_entry(wire.sized(b"live"), value="wanted")
        assert reader.chunk().bodies == [b"live"]
    return reader


def test_new_nodes_are_offered_at_once_and_serve_history_and_the_tail(cluster):
    publisher = fill(cluster.grow(3).nodes[0])
    for _ in range(2):
        new = cluster.add()
        wait_for(lambda port=new.stream_port: port in publisher.locate("s").replicas)
    cluster.settle()
    others = [node for node in cluster.nodes if node not in cluster.voters("s")]
    assert len(others) == 2 and not any(one["read-replicas"] for one in traffic(new).values())
    readers = [Wire(node).open() for node in others * 3]
    for reader in readers:
        assert reader.subscribe("s", credit=1000) == 1
        assert [reader.chunk().bodies[0] for _ in BODIES] == BODIES
    # It is larger than a piece of the tail, and ends a segment.
    for body in b"small", bytes(range(256)) * 12_000, b"after":
        publisher.publish([body])
        assert all(reader.chunk().bodies == [body] for reader in readers)
    for node in others:
        shown = traffic(new)[node.id]
        assert (shown["consumers"], shown["read-replicas"]) == (3, 1)
        assert shown["delivered-bytes"] > 3 * 5_000_000

    for reader in readers:
        reader.close()
    wait_for(lambda: not any(bytes_under(node.data / "read-replicas") for node in others))
    assert not any(one["read-replicas"] for one in traffic(new).values())


def test_history_is_read_from_the_store_and_not_from_other_nodes(tmp_path):
    with Relay() as relay, Cluster(tmp_path, "--upload-interval=200ms", relay=relay) as cluster:
        publisher = fill(cluster.grow(4).nodes[0])
        cluster.settle()
        [other] = [node for node in cluster.nodes if node not in cluster.voters("s")]
        wait_for(lambda: bytes_under(tmp_path / "store") > 2_000_000)
        keeper = tailing(other, publisher)
        reader = Wire(other).open()
        assert reader.subscribe("s", credit=0) == 1
        relay.isolate(other.address)
        reader.credit(1000)
        assert [reader.chunk().bodies[0] for _ in BODIES] == BODIES
        keeper.close()


def test_one_that_is_cut_off_sees_nothing_uncommitted_and_delays_no_commit(tmp_path):
    with Relay() as relay, Cluster(tmp_path, relay=relay) as cluster:
        Wire(cluster.grow(5).nodes[0]).open().create("s")
        cluster.settle()
        leader, *followers = cluster.voters("s")
        other = next(node for node in cluster.nodes if node not in [leader, *followers])
        old = Wire(leader).open().publishing("s")
        reader = tailing(other, old)

        # The read replica can reach only a leader that cannot commit.
        relay.isolate(leader.address, other.address)
        old.send(wire.publish_frame([b"never committed"]))
        assert old.expect(wire.PUBLISH_ERROR)
        new = Wire(followers[0]).open().publishing("s", name="retried")
        wait_for(lambda: new.locate("s").leader not in (None, leader.stream_port))
        for n in range(1, 21):
            new.publish([b"%d" % n], [n])
        assert reader.has_none(wire.DELIVER)
        relay.heal()
        assert [reader.chunk().bodies for _ in range(20)] == [[b"%d" % n] for n in range(1, 21)]


def test_it_goes_on_when_any_node_that_feeds_it_dies(cluster):
    Wire(cluster.grow(5).nodes[0]).open().create("s")
    cluster.settle()
    voters = cluster.voters("s")
    parent, child = (node for node in cluster.nodes if node not in voters)
    publisher = Wire(child).open().publishing("s")
    keeper, reader = tailing(parent, publisher), tailing(child, publisher, **{"filter.0": "wanted"})
    for lost in parent, *voters:
        cluster.lose(lost)
        publisher = Wire(child).open().publishing("s")
        publisher.publish_entry(wire.sized(b"filtered out"), value="other")
        publisher.publish_entry(wire.sized(b"%d" % lost.id), value="wanted")
        assert reader.chunk().bodies == [b"%d" % lost.id]
        lost.start()
        cluster.settle()
    keeper.close()


def test_consumers_go_through_the_leader_while_their_node_has_no_room(cluster):
    publisher = Wire(cluster.grow(3).nodes[0]).open().publishing("s")
    full = cluster.add("--min-free-disk=1000TB")
    reader = Wire(full).open()
    assert reader.subscribe("s", credit=100) == 1
    for body in BODIES:
        publisher.publish([body])
        assert reader.chunk().bodies == [body]
    wait_for(lambda: full.has_logged("a read replica has failed"))


@pytest.mark.parametrize("history", [["--history"], []], ids=["history", "tail"])
def test_scaling_out_and_in_skips_and_repeats_nothing(cluster, history):
    first = cluster.grow(3).nodes[0]
    arguments = {"stream-max-segment-size-bytes": "300000"}
    assert Wire(first).open().create("s", arguments) == 1
    publisher = start_load(first.stream_address, "s", "publish", messages=40_000, rate=5000)
    flags = {"server": first.stream_address, "time": "9s", "session": "700ms"}
    consumers = start_bench("consume", "s", "--numbered", *history, **flags)
    new = [cluster.add(), cluster.add()]
    wait_for(lambda: all(traffic(first)[node.id]["delivered-bytes"] for node in new), pause=0.1)
    # The consumers at these nodes change between a read replica and a voting one.
    streams(first, "replicas", "s", "5")
    streams(first, "replicas", "s", "3")
    for node in new:
        assert cluster.command("drain", str(node.id)).returncode == 0
    report_of(publisher)
    assert report_of(consumers)["messages"] > 0
    for node in new:
        assert cluster.command("remove", str(node.id)).returncode == 0
    assert load(first.stream_address, "s", "replay")["messages"] == 40_000
