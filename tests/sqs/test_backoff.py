"""Messages that fail: the policy's backoff, and one that a consumer sets itself."""

import time

import pytest

from harness.clients import bodies, counts, receive, redrive_to, sqs_client
from harness.process import wait_for
from harness.tenants import send, tenants_of


@pytest.fixture
def sqs(json_sqs):
    return json_sqs


def hide(sqs, queue, message, seconds):
    handle = message["ReceiptHandle"]
    sqs.change_message_visibility(QueueUrl=queue, ReceiptHandle=handle, VisibilityTimeout=seconds)


def test_each_retry_waits_twice_as_long_and_counts_toward_the_dead_letter_queue(sqs, name):
    sqs.create_queue(QueueName=f"{name}-dead")
    attributes = redrive_to(sqs, f"{name}-dead", receives=3)
    sqs.create_queue(QueueName=name, tags={"fairtail:backoff": "500ms..1h"}, Attributes=attributes)
    send(sqs, name, "a", "fails")
    failed_at = 0
    for least in [0, 0.5, 1]:
        [message] = receive(sqs, name, WaitTimeSeconds=20)
        assert time.monotonic() - failed_at >= least - 0.01
        failed_at = time.monotonic()
        hide(sqs, name, message, 0)
    wait_for(lambda: not receive(sqs, name) and counts(sqs, f"{name}-dead")[0] == 1, pause=0.1)


def test_a_backoff_holds_across_a_crash_and_only_for_its_tenant(start):
    node = start()
    sqs = sqs_client(node)
    sqs.create_queue(QueueName="jobs", tags={"fairtail:backoff:slow": "1h..2h"})
    for tenant in ["slow", "plain"]:
        send(sqs, "jobs", tenant, tenant)
    for message in receive(sqs, "jobs"):
        hide(sqs, "jobs", message, 0)
    for _ in range(2):
        assert counts(sqs, "jobs") == (1, 0, 1)
        assert tenants_of(node, "jobs", "backing-off") == {"slow": 1, "plain": 0}
        node.kill()
        sqs = sqs_client(node.start())
    assert bodies(receive(sqs, "jobs")) == ["plain"]


def test_messages_that_a_worker_has_put_off_do_not_fill_max_in_flight(node, sqs, name):
    sqs.create_queue(QueueName=name, tags={"fairtail:max-in-flight": "2"})
    for n in range(13):
        send(sqs, name, "a", str(n))
    for _ in range(12):
        [message] = receive(sqs, name, 1, WaitTimeSeconds=20)
        hide(sqs, name, message, 600)
    assert bodies(receive(sqs, name, 1, WaitTimeSeconds=20)) == ["12"]
    assert tenants_of(node, name, "backing-off") == {"a": 12}
