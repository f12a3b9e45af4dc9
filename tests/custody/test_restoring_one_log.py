"""`fairtail backup restore`: one queue or stream from a backup, into a running cluster."""

import json
import os

import pytest

from harness import wire
from harness.buckets import Directory
from harness.integrity import verify
from harness.logins import api
from harness.process import wait_for
from harness.segments import flip, holding
from harness.sqs import Sqs
from harness.stream_data import BODIES, fill, read
from harness.tenants import command, data
from harness.wire import Wire


@pytest.fixture
def backup(tmp_path):
    return Directory(tmp_path / "backup")


def restore(node, backup, *words, code=0):
    return command(node, "backup", "restore", f"--from={backup.url}", *words, code=code)


def messages(node, stream):
    page = api(node, None, "GET", f"/api/v1/streams/{stream}/messages?from=first&limit=5").text
    return json.loads(page)["messages"]


def test_a_stream_keeps_its_offsets_times_and_stored_offsets(cluster, backup):
    node, other, _ = cluster.grow(3).nodes
    client = fill(node)
    client.store_offset("s", "reader", 17)
    assert client.declare("s", "named", publisher=1) == 1
    client.send(wire.publish_frame([b"named"], [41], publisher=1))
    client.confirms(1)
    command(node, "streams", "truncate", "s", "--before=10", "--yes")
    before = messages(node, "s")
    command(node, "backup", "create", f"--to={backup.url}")
    fill(node, messages=[b"too late"])

    assert "restored the stream as copy" in restore(other, backup, "--stream=s", "--as=copy")
    assert messages(node, "copy") == before
    assert client.number(wire.QUERY_OFFSET, "copy", "reader") == (1, 17)
    assert client.number(wire.SEQUENCE, "copy", "named") == (1, 41)
    fill(node, "copy", [b"end"])
    assert read(node, b"end", "copy") == (10, [*BODIES[10:], b"named", b"end"])
    assert [one["name"] for one in data(node, "streams", "list")["streams"]] == ["copy", "s"]
    assert verify(backup).returncode == 0 and data(node, "trash", "list")["trash"] == []


def test_a_queue_keeps_its_messages_in_another_cluster(start, directory, backup):
    node = start(directory.flag)
    sqs = Sqs(node.sqs_address)
    attributes = {"FifoQueue": "true", "ContentBasedDeduplication": "true"}
    sqs.call("CreateQueue", QueueName="a.fifo", Attributes=attributes)
    bodies = [f"{n} {'x' * 10_000}" for n in range(300)]
    sqs.send("a.fifo", [("acme", body) for body in bodies])
    sqs.delete("a.fifo", sqs.receive("a.fifo"))
    [leased] = sqs.receive("a.fifo", 1, AttributeNames=["All"], VisibilityTimeout=600)
    sqs.call("CreateQueue", QueueName="later", tags={"fairtail:weight": "3"})
    sqs.call("SendMessage", QueueUrl="later", MessageBody="a", DelaySeconds=900)
    command(node, "backup", "create", f"--to={backup.url}")

    sqs = Sqs((other := start(name="other")).sqs_address)
    assert "FIFO" in restore(other, backup, "--queue=a.fifo", "--as=b", code=2)
    restore(other, backup, "--queue=a.fifo", "--as=b.fifo")
    restore(other, backup, "--queue=later", "--as=later")
    taken = []
    while some := sqs.receive("b.fifo", AttributeNames=["All"]):
        sqs.delete("b.fifo", some)
        taken += some
    assert [one["Body"] for one in taken] == bodies[10:]
    assert taken[0]["MessageId"] == leased["MessageId"]
    was, now = leased["Attributes"], taken[0]["Attributes"]
    assert (now["SentTimestamp"], now["ApproximateReceiveCount"]) == (was["SentTimestamp"], "2")
    counts = sqs.call("GetQueueAttributes", QueueUrl="later", AttributeNames=["All"])["Attributes"]
    assert counts["ApproximateNumberOfMessagesDelayed"] == "1"
    assert sqs.call("ListQueueTags", QueueUrl="later")["Tags"] == {"fairtail:weight": "3"}


def test_refusals_name_their_cause_and_leave_nothing(start, directory, backup):
    fill(node := start(directory.flag))
    # The snapshot then lists every fragment, so damage is found only during the copy.
    node.restart()
    command(node, "backup", "create", f"--to={backup.url}")
    assert "is taken" in restore(node, backup, "--stream=s", "--as=s", code=1)
    assert "queue in that backup" in restore(node, backup, "--queue=s", "--as=t", code=3)
    assert "holds no backup" in restore(node, directory, "--stream=s", "--as=t", code=2)
    damaged = flip(holding(backup.path, BODIES[30]), BODIES[30])
    assert damaged.name in restore(node, backup, "--stream=s", "--as=t", code=1)
    assert [one["name"] for one in data(node, "streams", "list")["streams"]] == ["s"]


def test_an_interrupted_restore_never_shows_under_its_name(start, s3, directory, backup):
    fill(node := start(directory.flag, env=s3.env))
    # The snapshot then lists every fragment, so they are read only during the copy.
    node.restart()
    for target in backup, s3:
        command(node, "backup", "create", f"--to={target.url}")
    # Nothing writes to this pipe, so the copy stops there.
    (fragment := holding(backup.path, BODIES[30])).unlink()
    os.mkfifo(fragment)
    body = {"from": backup.url, "kind": "stream", "name": "s", "as": "copy"}
    assert api(node, None, "POST", "/api/v1/backups/restore", body).status == 200
    wait_for(lambda: "amq.restoring.copy" in command(node, "streams", "list"))
    wait_for(lambda: messages(node, "amq.restoring.copy"))
    node.kill()
    assert Wire(node.start()).open().subscribe("copy") == 2
    restore(node, s3, "--stream=s", "--as=copy")
    assert read(node, stream="copy") == (0, BODIES)
    assert "restoring" not in command(node, "streams", "list")
