"""`fairtail tenants usage`: what it counts, what a failure costs, and its CSV."""

import csv
import io
import json
import time
from collections import Counter

import pytest

from harness.leaders import queue_leader
from harness.logins import api
from harness.process import wait_for
from harness.sqs import Sqs
from harness.tenants import command, data


def total(node, *words):
    """Added up, since a test may run into the next hour."""
    rows = data(node, "tenants", "usage", *words)["usage"]
    sums = Counter()
    for row in rows:
        sums.update({key: n for key, n in row.items() if key not in ("tenant", "hour-ms") and n})
    return sums


def test_it_counts_messages_bytes_worker_time_and_waits(start, dial):
    node = start()
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="dead")
    arn = "arn:aws:sqs:us-east-1:000000000000:dead"
    policy = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": 1})
    sqs.call("CreateQueue", QueueName="jobs", Attributes={"RedrivePolicy": policy})
    began = time.monotonic()
    sqs.send("jobs", [("acme", "x" * 100)])
    time.sleep(1)
    taken, received = sqs.receive("jobs"), time.monotonic()
    time.sleep(0.5)
    sqs.delete("jobs", taken)
    ended = time.monotonic()
    sqs.send("jobs", [("globex", "x")])
    sqs.receive("jobs", VisibilityTimeout=0)
    wait_for(lambda: sqs.receive("jobs") or sqs.receive("dead"))
    channel = dial(node)
    channel.send(channel.declare("mail"), "x" * 50, headers={"x-tenant": "initech"})
    channel.consume("mail")
    channel.ack(channel.delivery().tag)
    wait_for(lambda: total(node, "initech")["deleted"] == 1)

    acme = total(node, "acme")
    assert [acme[key] for key in ("sent", "sent-bytes", "received", "deleted")] == [1, 100, 1, 1]
    assert 490 <= acme["worker-ms"] <= (ended - began) * 1000 - 990
    assert 870 <= acme["wait-p50-ms"] == acme["wait-p99-ms"] <= (received - began) * 1130
    globex = total(node, "globex")
    assert (globex["sent"], globex["dead-lettered"], globex["deleted"]) == (1, 1, 0)
    assert (total(node)["sent"], total(node, "--queue=m*")["sent"]) == (3, 1)
    assert not total(node, "nobody") and not total(node, "--since=3D", "--until=2D")
    assert "2026-01-31" in command(node, "tenants", "usage", "--since=yesterday", code=2)
    assert "WORKER-TIME" in command(node, "tenants", "usage", "acme")


def test_a_stop_loses_nothing_and_a_kill_only_what_was_not_stored(cluster):
    cluster.grow(3)
    Sqs(cluster.nodes[0].sqs_address).call("CreateQueue", QueueName="jobs")

    def send_at_leader():
        node = queue_leader(cluster, "jobs")
        Sqs(node.sqs_address).send("jobs", [("acme", "x")] * 10)
        return node

    assert send_at_leader().stop() == 0
    assert total(cluster.running()[0], "acme")["sent"] == 10
    cluster.start_all()
    cluster.settle()
    send_at_leader()
    assert total(cluster.nodes[0], "acme")["sent"] == 20
    cluster.lose(send_at_leader())
    Sqs(cluster.running()[0].sqs_address).send("jobs", [("acme", "x")])
    assert total(cluster.running()[0], "acme")["sent"] in (21, 31)
    assert data(cluster.running()[0], "tenants", "usage")["unreached-nodes"]


@pytest.mark.parametrize("together", [False, True])
def test_stopping_the_whole_cluster_loses_nothing(cluster, together):
    sqs = Sqs(cluster.grow(3).nodes[0].sqs_address)
    queues = [f"q{n}" for n in range(12)]
    for queue in queues:
        sqs.call("CreateQueue", QueueName=queue)
    cluster.settle()
    for queue in queues:
        sqs.send(queue, [("acme", "x")])
    for node in cluster.nodes:
        node.process.terminate()
        if not together:
            node.process.wait(60)
    assert [node.process.wait(60) for node in cluster.nodes] == [0, 0, 0]
    cluster.start_all()
    cluster.settle()
    assert total(cluster.nodes[0], "acme")["sent"] == len(queues)


def test_many_tenants_are_each_counted_and_outlive_their_queue(start):
    node = start()
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="jobs")
    # More than a queue counts at once, and more than one answer of the API could hold.
    tenants = [f"{n:05}:" + '"' * 122 for n in range(60_000)]
    sqs.send("jobs", [(tenant, "x") for tenant in tenants + tenants[::-7]])
    sqs.call("DeleteQueue", QueueUrl="jobs")
    command(node, "trash", "empty", "--yes")
    node.restart()
    rows, sent = data(node, "tenants", "usage")["usage"], Counter()
    for row in rows:
        sent[row["tenant"]] += row["sent"]
    assert sent == Counter(tenants + tenants[::-7])
    keys = [(row["hour-ms"], row["tenant"]) for row in rows]
    assert keys == sorted(set(keys))
    assert total(node, tenants[1])["sent"] == 1
    assert api(node, None, "GET", "/api/v1/usage?after=tomorrow").status == 400


def test_in_csv_a_name_stays_text(start):
    node = start()
    risky = ["=1+1", "+1", "-1", "@SUM(A1)", "007", "1e5", "TRUE", "MAR1", "'quoted"]
    plain = ["acme", "a,b", 'a"b', "a;=1", "marketing"]
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="jobs")
    sqs.send("jobs", [(tenant, "x") for tenant in risky + plain])
    rows = list(csv.DictReader(io.StringIO(command(node, "tenants", "usage", "--csv"))))
    assert {row["tenant"] for row in rows} == {*plain, *(f"'{name}" for name in risky)}
    assert {(row["sent"], row["wait-p50-ms"], row["hour"][-7:]) for row in rows} == {
        ("1", "", ":00:00Z")
    }
