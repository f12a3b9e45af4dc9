"""Each quota holds across the cluster, for both protocols, and touches nobody else."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wire
from harness.clients import refused, sqs_client
from harness.logins import ADMIN, OPS, api, cli, config_of, login, user
from harness.node import Node
from harness.process import wait_for
from harness.wire import Wire, string

ALL = "send:*", "receive:*", "manage:*"
BODY = b"x" * 50_000


def metrics(node):
    lines = api(node, OPS, "GET", "/metrics").text.splitlines()
    pairs = (line.removeprefix("fairtail_").rsplit(" ", 1) for line in lines if line[0] != "#")
    return {name: float(value) for name, value in pairs}


def seconds_for(work, nodes):
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:
        list(pool.map(work, nodes))
    return time.monotonic() - began


def test_quotas_of_bytes_and_connections_are_shared_by_all_nodes(cluster, tmp_path):
    quotas = {"publish-quota": "500kB", "read-quota": 500_000, "connection-quota": 6}
    cluster.add(config_of(tmp_path, ADMIN, user("app", *ALL, **quotas)))
    nodes = [cluster.nodes[0], cluster.add(), cluster.add()]
    clients = [Wire(node, login=login("app")).open().publishing("s") for node in nodes]

    def publish(client):
        for _ in range(20):
            client.publish([BODY])
            time.sleep(0.05)

    def read(client):
        client.subscribe("s", credit=1)
        for _ in range(20):
            client.chunk()
            time.sleep(0.05)
            client.credit()

    # Each node alone would allow its 1 MB in a second. The burst, and what the nodes have yet to
    # hear of each other, pass without waiting.
    assert seconds_for(publish, clients) > 2.5
    assert seconds_for(read, clients) > 2.5
    seen = metrics(nodes[1])
    assert seen['user_bytes_total{user="app",direction="publish"}'] == 20 * (len(BODY) + 4)
    assert seen['user_throttled_total{user="app",direction="read"}'] > 0
    assert seen['user_connections{user="app"}'] == 1

    clients += [Wire(nodes[0], login=login("app")).open() for _ in range(3)]

    def is_refused():
        client = Wire(nodes[2], login=login("app")).tune()
        code = client.code(wire.OPEN, string("/"))
        client.close()
        return code == 16

    wait_for(is_refused, pause=0.3)
    with refused("RequestThrottled", 403):
        sqs_client(nodes[1], login=login("app")).list_queues()
    Wire(nodes[2], login=OPS).open().publishing("s").publish([BODY] * 10)
    clients.pop().close()
    wait_for(lambda: not is_refused())


def test_a_queue_user_far_over_its_quota_is_throttled_until_that_is_lifted(start, tmp_path):
    node = start(config_of(tmp_path, ADMIN, user("app", *ALL)))
    cli(node, "users", "set", "app", "--publish-quota=1kB", "--read-quota=1KB")
    assert "publish=1000,read=1000" in cli(node, "users", "list")
    sqs = sqs_client(node, login=login("app"))
    sqs.create_queue(QueueName="q")
    sqs.send_message(QueueUrl="q", MessageBody=BODY.decode())
    assert len(sqs.receive_message(QueueUrl="q")["Messages"]) == 1
    for quota, call, members in (
        ("publish-quota", sqs.send_message, {"MessageBody": "b"}),
        ("read-quota", sqs.receive_message, {}),
    ):
        with refused("RequestThrottled", 403) as caught:
            call(QueueUrl="q", **members)
        assert quota in str(caught.value)
        cli(node, "users", "set", "app", f"--{quota}=none")
        call(QueueUrl="q", **members)
    [app, _] = json.loads(cli(node, "users", "list", "--json"))["users"]
    assert app["publish-quota"] is app["read-quota"] is None


def test_a_virtual_host_over_its_storage_quota_takes_nothing_until_it_has_room(cluster):
    cluster.flags = ["--virtual-hosts=/,eu", "--storage-quotas=eu=1MB"]
    first, _, other = cluster.grow(3).nodes
    Wire(first).open("eu").publishing("large").publish([BODY] * 15)
    client, sent = Wire(other).open("eu").publishing("small", name="named"), []

    def is_accepted():
        client.send(wire.publish_frame([b"%d" % len(sent) + BODY], [len(sent)]))
        key, content = client.read()
        if key == wire.CONFIRM:
            sent.append(b"%d" % len(sent) + BODY)
        else:
            assert (key, content[-2:]) == (wire.PUBLISH_ERROR, bytes([0, 17]))
        return key == wire.CONFIRM

    wait_for(lambda: not is_accepted(), pause=0.3)
    assert len(sent) >= 5 and other.metric('virtual_host_bytes{virtual_host="eu"}') > 1e6
    Wire(other).open().publishing("large").publish([BODY] * 15)
    assert Wire(first).open("eu").code(wire.DELETE, string("large")) == 1
    wait_for(is_accepted, pause=0.1)
    assert client.read_until("small", sent[-1]) == (0, sent)


@pytest.mark.parametrize(
    "flag, words",
    [
        ("--storage-quotas=eu=1GB", "add it to --virtual-hosts"),
        ("--storage-quotas=/=1GB,/=2GB", "twice"),
        ("--storage-quotas=1GB", "such as eu=500GB"),
    ],
)
def test_a_wrong_storage_quota_is_refused(tmp_path, flag, words):
    assert words in Node(tmp_path, flag).refusal()


@pytest.mark.parametrize(
    "fields", [{"publish-quota": "fast"}, {"read-quota": 0}, {"connection-quota": -1}]
)
def test_a_wrong_quota_is_refused_by_its_name(tmp_path, fields):
    refusal = Node(tmp_path, config_of(tmp_path, user("app", "admin", **fields))).refusal()
    assert next(iter(fields)) in refusal
