"""A restore splits no cluster by accident, and a cluster that it does replace says so."""

import json
import signal
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from harness import wire
from harness.clients import bodies, receive, refused, sqs_client
from harness.logins import api, cli, exchange
from harness.node import Node
from harness.process import wait_for
from harness.wire import Wire, publish_frame, string


def claims(store):
    return sorted(path.name for path in (store / "claims").iterdir())


def readiness(node):
    return exchange(node.admin_url, "GET", "/readyz")


def fill(node):
    Wire(node).open().publishing("s").publish([b"before"])
    sqs = sqs_client(node)
    sqs.create_queue(QueueName="q")
    sqs.send_message(QueueUrl="q", MessageBody="before")


def test_an_empty_node_with_restore_left_on_joins_its_running_cluster(cluster):
    wiped, other, _ = cluster.grow(3).nodes
    fill(other)
    cluster.wipe(wiped)
    wiped.flags.append("--restore")
    assert wiped.start().id == 4
    assert claims(cluster.directory / "store") == ["0000000000"]
    Wire(wiped).open().publishing("s").publish([b"after"])
    assert Wire(other).open().read_until("s", b"after") == (0, [b"before", b"after"])


def test_nodes_that_all_start_with_restore_make_one_cluster(cluster):
    fill(cluster.grow(3).nodes[0])
    assert [node.stop() for node in cluster.nodes] == [0, 0, 0]
    for node in cluster.nodes:
        cluster.wipe(node)
        node.flags.append("--restore")
    cluster.start_all()
    assert claims(cluster.directory / "store") == ["0000000000", "0000000001"]
    assert [one["state"] for one in cluster.settle()["nodes"]] == ["up"] * 3
    assert bodies(receive(sqs_client(cluster.nodes[2]), "q")) == ["before"]


def test_a_store_that_is_in_use_is_taken_only_by_naming_its_generation(start, directory, tmp_path):
    old = start(directory.flag)

    def refusal(*flags):
        return Node(tmp_path / "other", directory.flag, "--restore", *flags).fatal_error()

    assert "--take-over=0" in refusal()
    assert claims(directory.path) == ["0000000000"] and readiness(old).status == 200
    start(directory.flag, "--restore", "--take-over=0", name="new")
    assert readiness(old).status == 503
    # Left in the settings, it does not take the store a second time.
    assert "--take-over=1" in refusal("--take-over=0")


def test_a_fenced_cluster_refuses_writes_says_so_and_stays_readable(start, directory):
    old = start(directory.flag)
    fill(old)
    old.restart()
    sqs, publisher = sqs_client(old), Wire(old).open().publishing("s")
    sqs.send_message(QueueUrl="q", MessageBody="not uploaded")
    old.interrupt(signal.SIGSTOP)
    start(directory.flag, "--restore", name="new")
    old.interrupt(signal.SIGCONT)
    wait_for(lambda: readiness(old).status == 503, 10)

    assert "fenced" in readiness(old).text and old.metric("cluster_fenced") == 1
    assert json.loads(api(old, None, "GET", "/api/v1/cluster").text)["fenced"]
    assert "fenced" in cli(old, "cluster", "status", who=None)
    for write in (
        lambda: sqs.send_message(QueueUrl="q", MessageBody="lost"),
        lambda: sqs.create_queue(QueueName="another"),
        lambda: sqs.tag_queue(QueueUrl="q", Tags={"a": "b"}),
        lambda: sqs.purge_queue(QueueUrl="q"),
        lambda: sqs.delete_queue(QueueUrl="q"),
    ):
        with refused("ServiceUnavailable", 503) as caught:
            write()
        assert "fenced" in str(caught.value)
    publisher.send(publish_frame([b"lost"]))
    assert publisher.expect(wire.PUBLISH_ERROR)[-2:] == (6).to_bytes(2)
    assert Wire(old).open().code(wire.DELETE, string("s")) != 1
    assert "fenced" in cli(old, "users", "add", "ops", "--allow=admin", who=None, code=5)

    assert Wire(old).open().read_until("s", b"before") == (0, [b"before"])
    messages = receive(sqs, "q")
    assert bodies(messages) == ["before", "not uploaded"]
    sqs.delete_message(QueueUrl="q", ReceiptHandle=messages[0]["ReceiptHandle"])

    assert old.stop() == 1
    directory.path.rename(directory.path.with_name("away"))
    assert readiness(old.start()).status == 503


def test_a_node_that_starts_without_a_majority_serves_its_metrics(cluster):
    node = cluster.grow(3).nodes[0]
    for one in cluster.nodes:
        one.kill()
    node.launch()
    wait_for(lambda: node.has_logged("waiting for the other nodes"))
    assert node.metric("cluster_majority") == 0
    assert readiness(node).status == 503
    with pytest.raises(HTTPError, match="503"):
        urlopen(f"{node.admin_url}/api/v1/queues", timeout=30)


def test_a_member_whose_boot_file_is_missing_does_not_take_its_stop_for_clean(cluster):
    cluster.flags = ("--durability=os",)
    node = cluster.grow(3).nodes[1]
    fill(node)
    node.restart()
    assert not node.has_logged("writes not synced")
    node.kill()
    (node.data / "boot").unlink()
    assert node.start().has_logged("writes not synced")
    assert bodies(receive(sqs_client(node), "q")) == ["before"]
