"""A replica that starts from a snapshot has the same state as one that ran the whole log."""

import json
from concurrent.futures import ThreadPoolExecutor

from harness import wire
from harness.clients import bodies, counts, create_fifo, receive, sqs_client
from harness.cluster import Cluster
from harness.leaders import await_absence, await_all_up, create_led_queue
from harness.process import wait_for
from harness.relay import Relay
from harness.segments import has_locally
from harness.sqs import Sqs
from harness.wire import Wire

PROMPT_UPLOADS = ["--upload-interval=100ms", "--local-cache=0"]


def test_what_is_sent_again_after_eviction_a_move_and_a_restore_is_stored_once(tmp_path):
    def send_both(node, following):
        sqs = sqs_client(node)
        sqs.send_message(QueueUrl="jobs.fifo", MessageBody="only once", MessageGroupId="g")
        assert counts(sqs, "jobs.fifo") == (1, 0, 0)
        client = Wire(node).open().publishing("s", name="named")
        assert client.publish([b"only once", b"%d" % following], [7, following]) == [7, following]
        assert client.read_until("s", b"%d" % following)[1].count(b"only once") == 1
        return client

    def send_again(node, following):
        wait_for(lambda: not has_locally(node, b"only once"))
        assert send_both(node, following).number(wire.QUERY_OFFSET, "s", "reader") == (1, 1)

    with Cluster(tmp_path, *PROMPT_UPLOADS) as cluster:
        first = cluster.add()
        create_fifo(sqs_client(first), "jobs")
        client = send_both(first, 8)
        client.store_offset("s", "reader", 1)
        assert client.number(wire.QUERY_OFFSET, "s", "reader") == (1, 1)
        send_again(first, 9)
        second = cluster.add()
        assert "holds nothing" in cluster.command("drain", str(first.id), "--yes").stdout
        send_again(second, 10)
        assert [node.stop() for node in (first, second)] == [0, 0]
    with Cluster(tmp_path, *PROMPT_UPLOADS) as restored:
        send_again(restored.add("--restore"), 11)


def captured_state(path):
    """A snapshot's first field, after its magic and version: a position, and the state there."""
    data, at, length = path.read_bytes(), 9, 0
    while True:
        length |= (data[at] & 0x7F) << 7 * (at - 9)
        at += 1
        if data[at - 1] < 0x80:
            return data[at : at + length]


def test_replicas_reach_the_same_bytes_by_the_log_and_through_a_snapshot(tmp_path):
    def work(turn):
        names = [f"{turn}-{n}" for n in range(20)]
        for queue in "q", "q.fifo":
            sqs.send(queue, [(name, name + body) for name in names for body in "ab"])
            sqs.delete(queue, sqs.receive(queue, VisibilityTimeout=600)[:5])
        for n, name in enumerate(names):
            assert client.declare("s", name, publisher=turn * 20 + n) == 1
            client.send(wire.publish_frame([b"x"], [n + 1], publisher=turn * 20 + n))
            client.confirms(1)
            client.store_offset("s", name, n)

    def agree(nodes, name):
        for log in "0000000001", "0000000002", "0000000003":
            states = {captured_state(node.data / "logs" / log / "snapshot") for node in nodes}
            if len(states) > 1 or name not in states.pop():
                return False
        return True

    with Cluster(tmp_path, *PROMPT_UPLOADS) as cluster:
        first, second = cluster.add(), cluster.add()
        sqs, client = Sqs(first.sqs_address), Wire(first).open()
        sqs.call("CreateQueue", QueueName="q")
        create_fifo(sqs_client(first), "q")
        assert client.create("s") == 1
        cluster.settle()
        work(0)
        wait_for(lambda: agree([first, second], b"0-19"))
        # It can start only from a snapshot.
        cluster.grow(1)
        client = Wire(first).open()
        work(1)
        wait_for(lambda: agree(cluster.nodes, b"1-19"))


def test_a_snapshot_that_overtakes_leases_and_a_poll_brings_back_nothing(tmp_path):
    def drain(sqs, count):
        messages = [wait_for(lambda: sqs.receive("q", 1))[0] for _ in range(count)]
        return {message["Body"]: message for message in messages}

    with Relay() as relay, Cluster(tmp_path, *PROMPT_UPLOADS, relay=relay) as cluster:
        behind = create_led_queue(cluster.grow(3), "q")
        others = [node for node in cluster.nodes if node is not behind]
        own, sqs = Sqs(behind.sqs_address), Sqs(others[0].sqs_address)
        own.send("q", [("tenant", "held"), ("tenant", "released")])
        leased = drain(own, 3)
        own.call("SendMessage", QueueUrl="q", MessageBody="delayed", DelaySeconds=2)
        poll = json.dumps({"QueueUrl": "q", "WaitTimeSeconds": 20}).encode()
        relay.isolate(behind.address)
        with ThreadPoolExecutor() as pool:
            polled = pool.submit(own.post, "ReceiveMessage", poll)
            await_absence(cluster, behind)
            sqs.delete("q", [*leased.values(), drain(sqs, 1)["delayed"]])
            sqs.send("q", [("tenant", "last")])
            # With their records gone, only a snapshot can bring the other up to date.
            wait_for(lambda: not any(has_locally(node, b"last") for node in others))
            assert "Messages" not in polled.result()[1]
        relay.heal()
        await_all_up(cluster)
        for node in others:
            assert (
                "holds nothing" in cluster.command("drain", str(node.id), "--yes", at=behind).stdout
            )
        assert bodies(receive(sqs_client(behind), "q")) == ["last"]
        assert counts(sqs_client(behind), "q") == (0, 1, 0)
