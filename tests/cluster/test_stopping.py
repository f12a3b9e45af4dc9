"""A stop leaves everything in the store, or says what it left out and fails."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

from harness.clients import counts, sqs_client
from harness.cluster import Cluster
from harness.leaders import create_led_queue
from harness.process import wait_for
from harness.segments import has_locally
from harness.sqs import Sqs

QUEUES = int(os.environ.get("FAIRTAIL_STOP_QUEUES", "1500"))


def for_each_queue(node, action, queues=QUEUES):
    def run(part):
        sqs = Sqs(node.sqs_address)
        return [action(sqs, f"q{n}") for n in range(part, queues, 8)]

    with ThreadPoolExecutor(8) as pool:
        return [result for part in pool.map(run, range(8)) for result in part]


def fill(node, queues=QUEUES):
    for_each_queue(node, lambda sqs, name: sqs.call("CreateQueue", QueueName=name), queues)
    for_each_queue(node, lambda sqs, name: sqs.send(name, [("acme", f"<{name}>")]), queues)


def has_its_message(sqs, name):
    return [message["Body"] for message in sqs.receive(name)] == [f"<{name}>"]


def test_nodes_that_stop_together_leave_every_queue_in_the_store(tmp_path):
    with Cluster(tmp_path, "--upload-interval=1h") as cluster:
        fill(cluster.grow(3).nodes[0])
        for node in cluster.nodes:
            node.process.terminate()
        assert [node.process.wait(600) for node in cluster.nodes] == [0, 0, 0]
        assert all(node.has_logged("stopped") for node in cluster.nodes)
    with Cluster(tmp_path) as restored:
        assert for_each_queue(restored.add("--restore"), has_its_message).count(False) == 0


def test_a_node_without_a_quorum_names_what_it_cannot_upload(cluster):
    last, *others = cluster.grow(3).nodes
    fill(last, queues=12)
    # The other two may commit a message before this node has it.
    wait_for(lambda: all(has_locally(last, b"<q%d>" % n) for n in range(12)))
    for node in others:
        cluster.lose(node)
    assert last.stop() == 1
    named = {event["log"] for event in last.events() if event["message"] == "not uploaded"}
    assert named >= {f'the queue "q{n}"' for n in range(12)}
    assert "not in the object store" in last.log.read_text().splitlines()[-1]
    assert "stopped" not in [event["message"] for event in last.events()]


def test_a_stop_retries_the_store_and_fails_if_it_stays_away(start, directory):
    node = start(directory.flag)

    def stop_until_an_upload_fails():
        node.process.terminate()
        wait_for(lambda: node.has_logged("archiving failed"))

    fill(node, queues=1)
    # Only the claims go: a put that is under way would make the whole directory again.
    with directory.unclaimed():
        stop_until_an_upload_fails()
        assert node.process.wait(20) == 1
    assert 'the queue "q0"' in node.log.read_text().splitlines()[-1]

    node.start()
    with directory.unclaimed():
        stop_until_an_upload_fails()
    assert node.process.wait(20) == 0
    restored = start(directory.flag, "--restore", name="restored")
    assert has_its_message(Sqs(restored.sqs_address), "q0")


def test_a_member_that_is_stopped_before_it_has_a_majority_does_not_report_success(cluster):
    node = cluster.grow(3).nodes[0]
    for one in cluster.nodes:
        one.kill()
    node.launch()
    wait_for(lambda: node.has_logged("waiting for the other nodes"))
    assert node.stop() == 1


def test_a_receive_just_before_a_clean_stop_reaches_the_store(start, directory):
    node = start(directory.flag, "--upload-interval=100ms")
    Sqs(node.sqs_address).call("CreateQueue", QueueName="q")
    Sqs(node.sqs_address).send("q", [("tenant", "body")] * 3)
    node.restart()
    node.flags.append("--restore")
    for held in 1, 2, 3:
        assert Sqs(node.sqs_address).receive("q", 1, VisibilityTimeout=600)
        assert node.stop() == 0
        shutil.rmtree(node.data)
        assert counts(sqs_client(node.start()), "q") == (3 - held, held, 0)


def test_a_receive_just_before_a_handover_reaches_the_next_leader(cluster):
    old = create_led_queue(cluster.grow(3), "q")
    other = next(node for node in cluster.nodes if node is not old)
    assert Sqs(old.sqs_address).receive("q", VisibilityTimeout=600)
    assert old.stop() == 0
    assert counts(sqs_client(other), "q") == (0, 1, 0)
