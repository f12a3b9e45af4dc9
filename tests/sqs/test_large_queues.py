"""Queues with more tenants or leases than one turn of the driver may touch."""

import json
import time
from urllib.request import Request, urlopen

from harness.process import wait_for
from harness.sqs import Sqs

# A turn takes 1,024 steps, and the stats look at eight tenants a step.
MANY = 9000


def api(node, method, path, body=None):
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = Request(f"{node.admin_url}/api/v1/queues/{path}", data, headers, method=method)
    with urlopen(request, timeout=60) as response:
        return json.load(response)


def counts(sqs, queue):
    names = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
    attributes = sqs.call("GetQueueAttributes", QueueUrl=queue, AttributeNames=names)["Attributes"]
    return [int(attributes[name]) for name in names]


def test_many_tenants_are_loaded_counted_and_moved_over_many_turns(start):
    node = start("--durability=os")
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="q")
    sqs.send("q", [(f"t{n}", "job") for n in range(MANY)] + [("deep", "job")] * 5)
    node.restart()

    # The first request is held while the new leader loads.
    sqs = Sqs(node.sqs_address)
    assert counts(sqs, "q") == [MANY + 5, 0]

    def scraped():
        with urlopen(f"{node.admin_url}/metrics", timeout=60) as page:
            return b'tenant="deep"' in page.read()

    wait_for(scraped)
    assert api(node, "GET", "q/tenants")["top"][0]["name"] == "deep"
    time.sleep(0.1)
    assert api(node, "PATCH", "q/policy?dry-run=true", {"max-age": "1ms"})["would-drop"] == MANY + 5

    sqs.call("TagQueue", QueueUrl="q", Tags={"fairtail:isolation": "cells"})
    wait_for(lambda: sum(counts(sqs, f"q~cell-{n}")[0] for n in range(4)) == MANY + 5)
    sqs.call("PurgeQueue", QueueUrl="q")
    sqs.send("q", [("t1", "after")])
    assert [message["Body"] for message in sqs.receive("q")] == ["after"]


def test_a_tenant_with_many_leases_is_purged_whole(start):
    node = start("--durability=os")
    sqs = Sqs(node.sqs_address)
    sqs.call("CreateQueue", QueueName="q")
    sqs.send("q", [("large", "job")] * 3000)
    for _ in range(250):
        assert len(sqs.receive("q", VisibilityTimeout=600)) == 10
    sqs.send("q", [("other", "job")])

    assert api(node, "DELETE", "q/tenant/messages?tenant=large") == {"purged": 3000}
    assert counts(sqs, "q") == [1, 0]
    node.restart()
    assert counts(Sqs(node.sqs_address), "q") == [1, 0]
