"""A tenant that is not the message group, and priority within a tenant."""

import pytest

from harness.clients import bodies, counts, create_fifo, receive, redrive_to, refused, sqs_client
from harness.logins import ADMIN, OPS, config_of, exchange, login, user
from harness.process import wait_for
from harness.sqs import Sqs
from harness.tenants import command, data, drain, send, tenants_of

SEPARATOR = {"fairtail:tenant-separator": "/"}
ATTRIBUTE = {"fairtail:tenant-attribute": "customer"}


@pytest.fixture
def sqs(json_sqs):
    return json_sqs


def fifo_with(sqs, name, tags):
    sqs.tag_queue(QueueUrl=create_fifo(sqs, name), Tags=tags)
    return f"{name}.fifo"


def test_a_small_customer_is_not_behind_50_000_groups_of_a_large_one(node, sqs, name):
    queue = fifo_with(sqs, name, SEPARATOR)
    orders = [(f"big/{n}", f"big {n}") for n in range(50_000)]
    Sqs(node.sqs_address).send(queue, [*orders, ("small/1", "small")])
    assert "small" in [receive(sqs, queue, 1)[0]["Body"] for _ in range(2)]
    assert tenants_of(node, queue, "visible") == {"big": 49_999, "small": 0}


@pytest.mark.parametrize("tags", [SEPARATOR, ATTRIBUTE])
def test_limits_metrics_peek_redrive_and_purge_follow_the_tenant(start, tags):
    node = start()
    sqs = sqs_client(node)
    sqs.create_queue(QueueName="dead")
    limit = {"fairtail:max-in-flight:big": "2"}
    sqs.create_queue(QueueName="jobs", tags=tags | limit, Attributes=redrive_to(sqs, "dead"))
    for body in ["big/1", "big/2", "big/3", "small/1"]:
        send(sqs, "jobs", body, body, customer=body.partition("/")[0])
    held = receive(sqs, "jobs")
    assert sorted(bodies(held)) == ["big/1", "big/2", "small/1"]
    peeked = data(node, "tenants", "peek", "jobs", "big")["messages"]
    assert [(m["tenant"], m["group"]) for m in peeked] == [("big", f"big/{n}") for n in (1, 2, 3)]
    wait_for(lambda: 'tenant="big"' in exchange(node.admin_url, "GET", "/metrics").text, pause=0.2)

    for message in held:
        handle = message["ReceiptHandle"]
        sqs.change_message_visibility(QueueUrl="jobs", ReceiptHandle=handle, VisibilityTimeout=0)
    wait_for(lambda: receive(sqs, "jobs") is not None and counts(sqs, "dead")[0] == 3, pause=0.1)
    assert tenants_of(node, "dead", "visible") == {"big": 2, "small": 1}
    command(node, "tenants", "redrive", "dead", "big")
    wait_for(lambda: counts(sqs, "dead") == (1, 0, 0), pause=0.1)
    assert data(node, "tenants", "purge", "jobs", "big", "--yes")["purged"] == 3


def test_a_group_keeps_its_order_when_the_separator_changes_and_across_a_crash(start):
    node = start()
    sqs = sqs_client(node)
    queue = create_fifo(sqs, "orders").rpartition("/")[2]
    send(sqs, queue, "a/1", "first")
    sqs.tag_queue(QueueUrl=queue, Tags=SEPARATOR)
    send(sqs, queue, "a/1", "second")
    send(sqs, queue, "a/2", "other")
    node.kill()
    sqs = sqs_client(node.start())
    held = receive(sqs, queue, 1) + receive(sqs, queue, 1)
    assert sorted(bodies(held)) == ["first", "other"]
    assert receive(sqs, queue) == []
    for message in held:
        sqs.delete_message(QueueUrl=queue, ReceiptHandle=message["ReceiptHandle"])
    assert drain(sqs, queue) == ["second"]


@pytest.mark.parametrize("tags", [SEPARATOR, ATTRIBUTE])
def test_a_bound_key_uses_many_groups_and_only_its_own_tenant(start, tmp_path, tags):
    node = start(config_of(tmp_path, ADMIN, user("acme", "send:*", "receive:*", tenant="acme")))
    ops, acme = sqs_client(node, login=OPS), sqs_client(node, login=login("acme"))
    queue = fifo_with(ops, "orders", tags)
    send(ops, queue, "rival/1", "theirs", customer="rival")
    for group in ["acme/1", "acme/2"]:
        send(acme, queue, group, group, customer="acme")
    with refused("AccessDenied", 403):
        send(acme, queue, "rival/1", "forged", customer="rival")
    assert bodies(receive(acme, queue, 1) + receive(acme, queue, 1)) == ["acme/1", "acme/2"]
    assert receive(acme, queue) == []
    assert drain(ops, queue) == ["theirs"]


def test_the_tenant_with_no_name_has_limits_of_its_own(node, sqs, queue, name):
    command(node, "tenants", "limit", name, "", "--max-in-flight", "1")
    for group in ["", "", "a", "a"]:
        send(sqs, queue, group, group or "none")
    assert sorted(bodies(receive(sqs, queue))) == ["a", "a", "none"]


def test_priority_orders_a_tenants_own_messages_and_survives_a_crash(start):
    node = start()
    sqs = sqs_client(node)
    sqs.create_queue(QueueName="jobs", tags={"fairtail:priority-attribute": "rank"})
    send(sqs, "jobs", "a", "a none")
    for body in ["a 1", "a 255", "a 9", "a 09"]:
        send(sqs, "jobs", "a", body, rank=body[2:])
    send(sqs, "jobs", "b", "b none")
    for wrong in ["256", "-1", "1.5", "high"]:
        with refused("InvalidParameterValue"):
            send(sqs, "jobs", "a", "wrong", rank=wrong)
    node.kill()
    sqs = sqs_client(node.start())
    taken = [receive(sqs, "jobs", 1)[0]["Body"] for _ in range(6)]
    assert "b none" in taken[:2]
    assert [body for body in taken if body[0] == "a"] == ["a 255", "a 9", "a 09", "a 1", "a none"]


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ("tenant-separator=", "punctuation"),
        ("tenant-separator=x", "punctuation"),
        ("tenant-attribute=AWS.id", "message attribute"),
        ("priority-attribute=a b", "message attribute"),
        ("backoff=5m..1s", "1s..5m"),
        ("backoff=1..5", "1s..5m"),
        ("max-in-flight:big/*=1", "*"),
        ("max-in-flight:big/1=1", "separator"),
    ],
)
def test_a_wrong_setting_is_refused_and_changes_nothing(node, sqs, name, setting, reason):
    sqs.create_queue(QueueName=name, tags=SEPARATOR)
    assert reason in command(node, "queues", "policy", "set", name, "weight=2", setting, code=2)
    assert sqs.list_queue_tags(QueueUrl=name)["Tags"] == SEPARATOR
