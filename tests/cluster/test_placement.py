"""Changing a live log's replicas, and spreading hot leaders."""

import json
from contextlib import ExitStack

from harness.admin_streams import ask, streams
from harness.load import load, report_of, start_load
from harness.logins import cli
from harness.process import wait_for
from harness.sqs import Sqs
from harness.wire import Wire


def test_a_streams_replicas_change_under_load_and_survive_a_restart(cluster):
    node = cluster.grow(5).nodes[0]
    Wire(node).open().create("s")
    publisher = start_load(node.stream_address, "s", "publish", messages=20_000, rate=5000)
    assert "--yes" in streams(node, "replicas", "s", "1", code=2)
    for count in 5, 1, 4:
        shown = json.loads(streams(node, "replicas", "s", str(count), "--yes", "--json"))
        assert (shown["replicas"], len(shown["nodes"]), shown["settled"]) == (count, count, True)
    report_of(publisher)
    # An application declares its stream as it always has.
    assert Wire(node).open().create("s") == 5
    for each in cluster.nodes:
        each.kill()
    cluster.start_all()
    assert len(ask(node, "GET", "s", "/replicas")["nodes"]) == 4
    assert load(node.stream_address, "s", "replay")["messages"] == 20_000

    assert len(json.loads(streams(node, "replicas", "s", "7", "--json"))["nodes"]) == 5
    assert len(cluster.grow(1).voters("s")) == 6
    assert "from 1 to 1000" in streams(node, "replicas", "s", "0", code=2)
    assert "no such stream" in streams(node, "replicas", "absent", "3", code=3)


def test_a_queue_with_five_replicas_survives_the_loss_of_any_two(cluster):
    node = cluster.grow(5).nodes[0]
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="jobs")
    sqs.call("SendMessage", QueueUrl="jobs", MessageBody="kept")
    before = json.loads(cli(node, "queues", "replicas", "jobs", "--json", who=None))["nodes"]
    assert "1,2,3,4,5" in cli(node, "queues", "replicas", "j*", "5", who=None)
    for lost in [each for each in cluster.nodes if each.id in before][:2]:
        cluster.lose(lost)
    [message] = Sqs(cluster.running()[0].sqs_address).receive("jobs")
    assert message["Body"] == "kept"


def test_two_hot_leaders_do_not_share_a_node(cluster):
    node = cluster.grow(3).nodes[0]
    names = [f"s{n}" for n in range(6)]
    assert {Wire(node).open().create(name) for name in names} == {1}
    cluster.settle()

    def leader(name):
        return ask(node, "GET", name)["leader"]

    hot = [name for name in names if leader(name) == node.id]
    assert len(hot) == 2
    with ExitStack() as stack:
        for name in hot:
            flags = {"messages": 10**9, "rate": 2000, "size": 1000}
            publisher = stack.enter_context(
                start_load(node.stream_address, name, "publish", **flags)
            )
            stack.callback(publisher.kill)
        wait_for(lambda: leader(hot[0]) != leader(hot[1]), 60, pause=0.2)
        assert [one["leaders"] for one in cluster.settle()["nodes"]] == [2, 2, 2]
        assert leader(hot[0]) != leader(hot[1]) and publisher.poll() is None
